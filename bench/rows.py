"""The rows of the benchmark: a model, and the requests to time it on."""

from dataclasses import dataclass
from itertools import product
from random import Random

from bench.tensors import Tensors, read_tensors
from bench.zoo import CNNS, EXTRAS, MAIN, MODELS, SHIPPED, UNTUNED, VARIED, Model


@dataclass(frozen=True)
class Row:
    name: str
    model: Model
    label: str = MAIN  # which of the model's samples
    stream: bool = False  # every request is a cut of the sample with a random batch and length

    def sample(self) -> Tensors:
        return read_tensors(self.model.sample_path(self.label))

    def first_request(self, sample: Tensors) -> Tensors:
        """The inputs on which the outputs are checked."""
        return cut(sample, *stream_shapes(sample)[0]) if self.stream else sample


def stream_shapes(sample: Tensors) -> list[tuple[int, int]]:
    """Each batch of 1 to 4 with each length from 4 up to the sample's, in a seeded random order."""
    longest = next(iter(sample.values())).shape[1]
    shapes = list(product(range(1, 5), range(4, longest + 1)))
    Random(0).shuffle(shapes)
    return shapes


def cut(sample: Tensors, batch: int, length: int) -> Tensors:
    return {name: tokens[:batch, :length].copy() for name, tokens in sample.items()}


def _exported(network: str) -> Row:
    return Row(network, MODELS[f"{network}.dynamo.fixed"])


_CORE = (
    *map(_exported, CNNS),
    Row("minilm-1x16", MODELS["minilm"], "1x16"),
    Row("minilm-1x128", MODELS["minilm"]),
    Row("minilm-16x256", MODELS["minilm"], "16x256"),
    _exported("bert-base"),
    _exported("whisper-encoder"),
)
_OTHER = (
    _exported("vit-b16"),
    Row("minilm-stream", MODELS["minilm"], "16x256", stream=True),
    *(Row(name, MODELS[name]) for name in EXTRAS + SHIPPED + VARIED),
)
_UNTUNED = tuple(Row(name, MODELS[name]) for name in UNTUNED)

ROWS = {row.name: row for row in _CORE + _OTHER + _UNTUNED}

# The headline means cover the core rows, so that overhead-bound models do not inflate them.
GROUPS = {
    group: [row.name for row in rows]
    for group, rows in (("core", _CORE), ("other", _OTHER), ("untuned", _UNTUNED))
}
