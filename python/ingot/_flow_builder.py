"""Makes a native flow of a description."""

import os
import pickle
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any

from ingot import _native
from ingot._arrays import Array, convert
from ingot._errors import InvalidArgument
from ingot._flow_graph import Edge, Gather, Graph, Input, Stage, is_class
from ingot._model import Model, load
from ingot._workers import Function, Link, ProcessLink, RayLink, Recipe, Threads, Workers


def _lone_array(item: Any) -> Any:
    return next(iter(item.values())) if isinstance(item, Mapping) and len(item) == 1 else item


class _ModelInputs:
    """Makes a model's inputs of an item."""

    def __init__(self, model: Model) -> None:
        ports = model._native.ports()[0]
        self._required = [desc.name for desc in model.inputs]
        for name, *_, has_default in ports:
            if has_default and name in self._required:
                self._required.remove(name)
        self._convert = model._convert

    def named(self, *items: Any) -> Any:
        """One item for each input in turn, or a mapping of them all."""
        if len(items) == len(self._required):
            return dict(zip(self._required, map(_lone_array, items), strict=True))
        if len(items) == 1 and isinstance(items[0], Mapping):
            return items[0]
        raise InvalidArgument(f"expected the inputs {self._required}, got {len(items)} unnamed")

    def by_name(self, item: Any) -> Any:
        return item if isinstance(item, Mapping) and len(item) != 1 else self.named(item)

    def arrays(self, item: Any) -> dict[str, Array]:
        return {name: self._convert(name, value) for name, value in self.by_name(item).items()}


def _any_arrays(item: Any) -> dict[str, Array]:
    """For an item that several models read. Each gives a lone array the name that it needs."""
    item = _lone_array(item)
    named = item if isinstance(item, Mapping) else {"": item}
    return {name: convert(name, value) for name, value in named.items()}


def _has_containers(model: Model) -> bool:
    return bool(model._input_containers or model._output_containers)


@dataclass
class _SavedModel:
    source: str | bytes
    threads: int

    @cached_property
    def model(self) -> Model:
        return load(self.source, self.threads)


class _ModelCalls:
    """A model as a batched function, with a state of its own."""

    def __init__(self, source: Model | _SavedModel) -> None:
        model = source if isinstance(source, Model) else source.model
        self._inputs = _ModelInputs(model)
        self._context = model.context() if _has_containers(model) else None
        self._runner = _native.ModelRunner(model._native)

    def __call__(self, items: list[Any]) -> list[Any]:
        if self._context:
            return [self._context.run(self._inputs.by_name(item)) for item in items]
        return self._runner.run([self._inputs.arrays(item) for item in items])


class Builder:
    """Makes native graphs, and keeps what their stages need while they run."""

    def __init__(self, ray_options: dict[str, Any] | None) -> None:
        self._ray_options = ray_options
        self._workers: list[Workers] = []
        self._files: list[IO[bytes]] = []

    def start(self) -> None:
        for workers in self._workers:
            workers.start()

    def close(self, *, at_once: bool) -> None:
        for workers in self._workers:
            workers.close(at_once=at_once)
        for file in self._files:
            file.close()

    def build(self, graph: Graph, outer: tuple[Graph, ...] = ()) -> _native.FlowGraph:
        if graph in outer:
            raise InvalidArgument("a graph cannot be a stage of itself")
        native = _native.FlowGraph()
        nodes: dict[Edge, int] = {}
        for edge in graph._edges:
            prepare = self._preparer(graph, edge)
            if isinstance(edge, Input):
                nodes[edge] = native.input(edge.name, prepare, edge.dtype, edge.dims)
            elif isinstance(edge, Gather):
                nodes[edge] = native.gather(nodes[edge.source])
            elif isinstance(edge, Stage):
                sources = [nodes[source] for source in edge.sources]
                if isinstance(edge.target, Graph):
                    inner = self.build(edge.target, (*outer, graph))
                    source = self._inner_input(native, edge, edge.target, sources)
                    nodes[edge] = native.add_flow(edge.name, inner, source, edge.options)
                    continue
                source = sources[0] if len(sources) == 1 else native.join(sources, [])
                if isinstance(edge.target, Model):
                    source = self._model_input(native, edge, edge.target, source, bool(outer))
                    stage = self._model_stage(edge, edge.target, prepare)
                else:
                    stage = self._function_stage(edge, edge.target, prepare)
                nodes[edge] = native.add(edge.name, stage, source, edge.options)
        for name, edge in graph._outputs:
            native.output(name, nodes[edge])
        return native

    @staticmethod
    def _preparer(graph: Graph, edge: Edge) -> Function | None:
        """Whoever makes an item also makes its arrays, so that a model never takes the GIL."""
        stages = (stage for stage in graph._edges if isinstance(stage, Stage))
        readers = [stage.target for stage in stages if stage.sources == (edge,)]
        models = [reader for reader in readers if isinstance(reader, Model)]
        if len(models) == 1:
            return _ModelInputs(models[0]).arrays
        return _any_arrays if models else None

    @staticmethod
    def _inner_input(
        native: _native.FlowGraph, stage: Stage, inner: Graph, nodes: list[int]
    ) -> int:
        names = [edge.name for edge in inner._edges if isinstance(edge, Input)]
        if len(names) != len(nodes):
            raise InvalidArgument(f'stage "{stage.name}": expected an edge for each of {names}')
        return nodes[0] if len(nodes) == 1 else native.join(nodes, names)

    @staticmethod
    def _model_input(
        native: _native.FlowGraph, stage: Stage, model: Model, node: int, is_inner: bool
    ) -> int:
        """Adds a stage that makes the arrays, where what comes before cannot."""
        source, *others = stage.sources
        if isinstance(source, Stage):
            prepares = not isinstance(source.target, Graph)
        else:
            prepares = isinstance(source, Input) and not is_inner
        if prepares and not others:
            return node
        inputs = _ModelInputs(model)
        function = inputs.named if others else inputs.by_name
        adapter = _native.Stage(False, 1)
        recipe = Recipe(function, spreads=bool(others))
        adapter.run_in(Threads(recipe, 1), inputs.arrays, False)
        options = _native.StageOptions(1, 1, False, 1, 0, False, 0)
        return native.add(f"{stage.name}:inputs", adapter, node, options)

    def _model_stage(self, stage: Stage, model: Model, prepare: Function | None) -> _native.Stage:
        is_plain = not _has_containers(model)
        native = _native.Stage.of_model(model._native, is_plain)
        is_remote = self._connector(stage) is not None
        if is_remote or not is_plain:
            calls = partial(_ModelCalls, self._saved(model) if is_remote else model)
            recipe = Recipe(calls, is_class=True, keyed=bool(model.states), batches=True)
            native.run_in(self._pool(stage, recipe), prepare, True)
        return native

    def _function_stage(
        self, stage: Stage, function: Function, prepare: Function | None
    ) -> _native.Stage:
        batches = stage.batch is not None
        spreads = len(stage.sources) > 1 and not batches
        recipe = Recipe(function, is_class(function), stage.keyed, spreads, stage.emits, batches)
        native = _native.Stage(stage.emits, stage.batch or 1)
        native.run_in(self._pool(stage, recipe), prepare, batches)
        return native

    def _connector(self, stage: Stage) -> Callable[[], Link] | None:
        if self._ray_options is not None and (stage.processes or stage.replicas > 1):
            return partial(RayLink, self._ray_options)
        return ProcessLink if stage.processes else None

    def _pool(self, stage: Stage, recipe: Recipe) -> Threads | Workers:
        connect = self._connector(stage)
        if connect is None:
            return Threads(recipe, stage.replicas)
        try:
            self._workers.append(Workers(recipe, stage.replicas, connect))
        except (pickle.PicklingError, TypeError) as error:
            raise InvalidArgument(
                f'stage "{stage.name}" cannot be sent to a worker: {error}'
            ) from error
        return self._workers[-1]

    def _saved(self, model: Model) -> _SavedModel:
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := Path(folder, "model.ingot"))
            if self._ray_options is not None:
                return _SavedModel(path.read_bytes(), model.threads)
            # Workers share the pages of a file that has no name, and so cannot be left behind.
            self._files.append(path.open("rb"))
        return _SavedModel(f"/proc/{os.getpid()}/fd/{self._files[-1].fileno()}", model.threads)
