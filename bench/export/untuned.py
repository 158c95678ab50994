"""Networks that show whether Ingot's speed carries over to other architectures and input sizes."""

import timm
import torch

from bench.export.network import Network
from bench.export.untrained import calibrated, responsive
from bench.export.varied import Encoder


def dla() -> Network:
    return calibrated(timm.create_model("dla34"), ["logits"], 288)


def rexnet() -> Network:
    return calibrated(timm.create_model("rexnet_130"), ["logits"], 208)


def vovnet() -> Network:
    return calibrated(timm.create_model("ese_vovnet39b"), ["logits"], 176)


def pit() -> Network:
    return calibrated(timm.create_model("pit_xs_224"), ["logits"], 224, batch=2)


def distilbert() -> Network:
    ids, other = torch.randint(1000, 30000, (2, 5, 70)).numpy()
    module = Encoder("distilbert/distilbert-base-uncased")
    return responsive(module, ["last_hidden_state"], {"input_ids": ids}, {"input_ids": other})
