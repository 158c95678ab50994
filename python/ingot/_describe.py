"""What a model tells about its tensors and its memory."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from ingot._arrays import numpy_dtype


class Part(IntEnum):
    """A sequence or an optional travels as several tensors."""

    TENSOR = 0
    ELEMENTS = 1
    SHAPES = 2
    PRESENT = 3


class Port(NamedTuple):
    """An input or output as the model declares it."""

    name: str
    part: int
    dtype: str
    type: str
    shape: list[int | str | None] | None
    has_default: bool


@dataclass(frozen=True)
class TensorDesc:
    """`shape` has a size, or a name or formula, for each dim, and `range` its least and greatest
    size. `nbytes` is the most that the tensor can take. Where there is no bound it is None, and
    `unbounded` names the dims to blame. A sequence or an optional has no shape."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None
    range: tuple[tuple[int, int | None], ...] | None
    nbytes: int | None
    unbounded: tuple[str, ...]
    type: str
    layout: str = "row-major"


@dataclass(frozen=True)
class Region:
    """`movable` says whether the address may change between runs."""

    name: str
    nbytes: int | None
    unbounded: tuple[str, ...]
    alignment: int
    movable: bool
    device: str = "cpu"


@dataclass(frozen=True)
class Memory:
    """`lower_bound` is the most of the workspace that is live at once, and `without_reuse` the sum
    of all its buffers. For a GPU, `on_cpu` has the nodes that run on the CPU instead."""

    inputs: list[TensorDesc]
    outputs: list[TensorDesc]
    unbound_weights: list[TensorDesc]
    states: list[TensorDesc]
    weights: Region
    state: Region
    workspace: Region
    growable: Region
    lower_bound: int | None
    without_reuse: int | None
    on_cpu: list[str]

    @property
    def regions(self) -> list[Region]:
        return [self.weights, self.state, self.workspace, self.growable]


def _tensor(port: Port, dims: Any, size: Any) -> TensorDesc:
    shape, ranges = None, None
    if dims is not None and port.part == Part.TENSOR:
        shape = tuple(name or low for name, low, _ in dims)
        ranges = tuple((low, high) for _, low, high in dims)
    nbytes, unbounded = size
    dtype = numpy_dtype(port.dtype)
    return TensorDesc(port.name, dtype, shape, ranges, nbytes, tuple(unbounded), port.type)


def _tensors(items: Any) -> list[TensorDesc]:
    ports = ((Port(*port), dims, size) for port, dims, size in items)
    return [_tensor(*item) for item in ports if item[0].part <= Part.ELEMENTS]


def memory_from(report: Any) -> Memory:
    tensors, regions, lower_bound, without_reuse, on_cpu = report
    inputs, outputs, unbound_weights, states = map(_tensors, tensors)
    weights, state, workspace, growable = (
        Region(name, nbytes, tuple(unbounded), alignment, movable, device)
        for name, movable, alignment, (nbytes, unbounded), device in regions
    )
    return Memory(
        *(inputs, outputs, unbound_weights, states),
        *(weights, state, workspace, growable),
        *(lower_bound, without_reuse, on_cpu),
    )
