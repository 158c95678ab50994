"""Which network and exporter each exported model of the zoo comes from."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from bench.export import pretrained, untrained, untuned, varied, whisper
from bench.export.network import Network
from bench.tensors import Tensors
from bench.zoo import CNNS, OTHER, Model

_NETWORKS: dict[str, Callable[[], Network]] = {
    **{name: partial(pretrained.cnn, name) for name in CNNS},
    "resnet50-batch16": partial(pretrained.cnn, "resnet50", batch=16),
    "vit-b16": pretrained.vit,
    "bert-base": pretrained.bert,
    "gpt2": pretrained.gpt2,
    "minilm": pretrained.minilm,
    "whisper-encoder": whisper.encoder,
    "whisper-decoder": whisper.decoder,
    "yolo": untrained.detector,
    "unet": untrained.unet,
    "ranker": untrained.ranker,
    "mlp": untrained.mlp,
    "swin-t": varied.swin,
    "resnext50": varied.resnext,
    "shufflenetv2": varied.shufflenet,
    "densenet121": varied.densenet,
    "llama": varied.llama,
    "inception-v3": varied.inception,
    "efficientnetv2-b1": varied.efficientnet,
    "hrnet": varied.hrnet,
    "dinov2-small": varied.dino,
    "mpnet": varied.mpnet,
    "dla34": untuned.dla,
    "rexnet": untuned.rexnet,
    "vovnet": untuned.vovnet,
    "pit-xs": untuned.pit,
    "distilbert": untuned.distilbert,
}


def network_of(model: Model) -> Network:
    torch.manual_seed(0)
    return _NETWORKS[model.name.partition(".")[0]]()


def export_variant(model: Model, destination: Path) -> dict[str, Tensors]:
    """Exports `NETWORK[.EXPORTER.SHAPES]`, by default through dynamo, and returns its samples."""
    network = network_of(model)
    network.export(destination, dynamo=".script." not in model.name, dynamic=OTHER in model.samples)
    return network.samples
