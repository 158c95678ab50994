"""Quantised models, made by onnxruntime.quantization with its default integer types."""

from pathlib import Path

from onnxruntime import quantization

from bench.export.photos import photos
from bench.tensors import Tensors, read_tensors
from bench.zoo import Model


class _Photos:
    def __init__(self) -> None:
        self._photos = iter(photos(8, 224, 224))

    def get_next(self) -> Tensors | None:
        photo = next(self._photos, None)
        return None if photo is None else {"image": photo[None]}


def quantise(model: Model, original: Model, destination: Path) -> Tensors:
    """Returns the sample inputs."""
    original.ensure_cached()
    if model.name.endswith("-qdq"):
        quantization.quantize_static(original.path, destination, _Photos(), per_channel=True)
    else:
        quantization.quantize_dynamic(original.path, destination, per_channel=True)
    return read_tensors(original.sample_path())
