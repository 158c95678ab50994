"""Which network and exporter each exported model of the zoo comes from."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from bench.export import pretrained, untrained, whisper
from bench.export.network import Network
from bench.tensors import Tensors
from bench.zoo import CNNS, OTHER, Model

_NETWORKS: dict[str, Callable[[], Network]] = {
    **{name: partial(pretrained.cnn, name) for name in CNNS},
    "resnet50-batch16": partial(pretrained.cnn, "resnet50", batch=16),
    "vit-b16": pretrained.vit,
    "bert-base": pretrained.bert,
    "whisper-encoder": whisper.encoder,
    "whisper-decoder": whisper.decoder,
    "yolo": untrained.detector,
    "unet": untrained.unet,
    "ranker": untrained.ranker,
    "mlp": untrained.mlp,
}


def export_variant(model: Model, destination: Path) -> dict[str, Tensors]:
    """Exports `NETWORK[.EXPORTER.SHAPES]`, by default through dynamo, and returns its samples."""
    name, *variant = model.name.split(".")
    torch.manual_seed(0)
    network = _NETWORKS[name]()
    network.export(destination, dynamo="script" not in variant, dynamic=OTHER in model.samples)
    return network.samples
