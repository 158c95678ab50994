"""Networks that show whether Ingot's speed carries over to other architectures and input sizes."""

import timm
import torch
from torch import Tensor, nn
from transformers import AutoModel

from bench.export.network import Network
from bench.export.photos import photos
from bench.export.untrained import calibrated, responsive


def inception() -> Network:
    return calibrated(timm.create_model("inception_v3"), ["logits"], 299)


def efficientnet() -> Network:
    return calibrated(timm.create_model("tf_efficientnetv2_b1"), ["logits"], 240)


def hrnet() -> Network:
    return calibrated(timm.create_model("hrnet_w18_small"), ["logits"], 256)


class _Encoder(nn.Module):
    def __init__(self, repository: str) -> None:
        super().__init__()
        self.model = AutoModel.from_pretrained(repository)

    def forward(self, x: Tensor) -> Tensor:
        hidden: Tensor = self.model(x).last_hidden_state
        return hidden


def dino() -> Network:
    image, other = photos(2, 336, 336)[:, None]
    module = _Encoder("facebook/dinov2-small")
    return responsive(module, ["last_hidden_state"], {"image": image}, {"image": other})


def mpnet() -> Network:
    ids, other = torch.randint(5, 30000, (2, 3, 90)).numpy()
    module = _Encoder("sentence-transformers/all-mpnet-base-v2")
    return responsive(module, ["last_hidden_state"], {"input_ids": ids}, {"input_ids": other})
