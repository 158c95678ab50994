"""The description of a flow."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ingot import _native
from ingot._errors import InvalidArgument
from ingot._model import Model
from ingot._workers import Function


@dataclass(frozen=True, eq=False)
class Edge:
    """The items of an input or a stage."""

    name: str


@dataclass(frozen=True, eq=False)
class Input(Edge):
    dtype: str | None
    dims: list[int] | None


@dataclass(frozen=True, eq=False)
class Gather(Edge):
    source: Edge


@dataclass(frozen=True, eq=False)
class Stage(Edge):
    target: "Model | Graph | Function" = field(repr=False)
    sources: tuple[Edge, ...] = field(repr=False)
    options: _native.StageOptions = field(repr=False)
    replicas: int
    batch: int | None
    keyed: bool
    processes: bool
    emits: bool


def _unwrapped(function: Any) -> Any:
    return _unwrapped(function.func) if isinstance(function, partial) else function


def is_class(function: Any) -> bool:
    """Of callable objects, unlike `int`."""
    kind = _unwrapped(function)
    return isinstance(kind, type) and any("__call__" in vars(base) for base in kind.__mro__)


def _is_generator(function: Any) -> bool:
    function = _unwrapped(function)
    kind = function if is_class(function) else type(function)
    return any(map(inspect.isgeneratorfunction, (function, kind.__call__)))


class Graph:
    """Inputs, stages and outputs. Any number of flows may be started from one."""

    def __init__(self) -> None:
        self._edges: list[Edge] = []
        self._outputs: list[tuple[str, Edge]] = []

    def input(
        self,
        name: str = "input",
        dtype: DTypeLike | None = None,
        shape: Sequence[int | None] | None = None,
    ) -> Edge:
        """With a dtype it is one array, which is checked against the models that read it."""
        if dtype is None and shape is not None:
            raise InvalidArgument(f'input "{name}": a shape needs a dtype')
        try:
            dims = None if shape is None else [-1 if dim is None else int(dim) for dim in shape]
            return self._note(Input(name, None if dtype is None else np.dtype(dtype).name, dims))
        except (TypeError, ValueError) as error:
            raise InvalidArgument(f'input "{name}": {error}') from error

    def add(
        self,
        target: "Model | Graph | Function",
        *edges: Edge,
        name: str | None = None,
        replicas: int = 1,
        processes: bool = False,
        queue: int = 64,
        drop_oldest: bool = False,
        batch: int | None = None,
        wait: float = 0,
        keyed: bool = False,
        emits: bool = False,
        retries: int = 2,
    ) -> Edge:
        """Adds a stage that reads the edges, joined by request. docs/flows.md has the options."""
        name = name or self._name_for(target)
        is_function = not isinstance(target, Model | Graph)
        emits = emits or (is_function and _is_generator(target))
        problems = {
            "expected a model, a graph or a function": is_function and not callable(target),
            "expected an edge to read": not edges,
            "only a function can emit": emits and not is_function,
            "a batch cannot emit or be keyed": batch is not None and (emits or keyed),
            "state needs a class to hold it": keyed and is_function and not is_class(target),
            "give processes to the inner flow's stages": processes and isinstance(target, Graph),
        }
        for problem, applies in problems.items():
            if applies:
                raise InvalidArgument(f'stage "{name}": {problem}')
        try:
            most = 1 if batch is None else batch
            nanoseconds = round(wait * 1e9)
            options = _native.StageOptions(
                replicas, queue, bool(drop_oldest), most, nanoseconds, bool(keyed), retries
            )
        except (OverflowError, TypeError, ValueError) as error:
            raise InvalidArgument(f'stage "{name}": an option is not a fitting number') from error
        stage = Stage(name, target, edges, options, replicas, batch, keyed, processes, emits)
        return self._note(stage, *edges)

    def gather(self, edge: Edge) -> Edge:
        """After a stage that emits: one list of all the items of a request, in order."""
        return self._note(Gather("gather", edge), edge)

    def output(self, edge: Edge, name: str = "output") -> None:
        self._require_own(edge)
        self._outputs.append((name, edge))

    def _require_own(self, edge: Edge) -> None:
        if not isinstance(edge, Edge) or edge not in self._edges:
            raise InvalidArgument(f"expected an edge of this graph, got {edge!r}")

    def _note(self, edge: Edge, *sources: Edge) -> Edge:
        for source in sources:
            self._require_own(source)
        self._edges.append(edge)
        return edge

    def _name_for(self, target: Any) -> str:
        plain = _unwrapped(target)
        stem = getattr(plain, "__name__", type(plain).__name__.lower()).strip("<>")
        taken = {edge.name for edge in self._edges if isinstance(edge, Stage)}
        names = (stem, *(f"{stem}{number}" for number in range(2, len(taken) + 2)))
        return next(name for name in names if name not in taken)
