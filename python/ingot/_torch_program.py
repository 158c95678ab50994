"""A function of tensors, exported to ONNX once and compiled for each set of weights."""

import os
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import lru_cache, partial
from tempfile import TemporaryDirectory
from typing import Any, NoReturn

import numpy as np
import onnx_ir
import torch
from onnx_ir.passes.common import NameFixPass
from sympy import false, sympify
from torch import Tensor
from torch.utils import _pytree as pytree

from ingot._errors import Unsupported
from ingot._model import Model, compile
from ingot._torch_tensors import stamp, to_numpy, to_torch

_exporting = threading.Lock()  # the exporter changes PyTorch's global state


@dataclass(frozen=True)
class Argument:
    """A tensor or an integer that the function takes."""

    name: str
    is_weight: bool = False
    free_axes: Collection[int] = ()


@dataclass(frozen=True)
class _Result:
    """The structure of what the function returns. A reader makes one leaf, from an iterator over
    the model's outputs and from the arguments."""

    tree: Any
    names: list[str]
    readers: list[Callable[[Iterator[Tensor], Sequence[Any]], Any]]


class _Traced(torch.nn.Module):
    """Returns tensors alone: the function's results, and then the arguments that it changes."""

    def __init__(
        self, function: Callable[..., Any], changed: list[int], report: Callable[[_Result], None]
    ) -> None:
        super().__init__()
        self.function, self.changed, self.report = function, changed, report

    def forward(self, *given: Any) -> tuple[Tensor, ...]:
        arguments = [x.clone() if i in self.changed else x for i, x in enumerate(given)]
        places = {id(arguments[i]): i for i in self.changed}
        leaves, tree = pytree.tree_flatten_with_path(self.function(*arguments))
        outputs: list[tuple[str, Tensor]] = []
        readers: list[Callable[..., Any]] = []
        for path, leaf in leaves:
            if (place := places.get(id(leaf))) is not None:
                readers.append(lambda _, values, i=place: values[i])
            elif isinstance(leaf, Tensor):
                outputs.append((name_for(path), leaf))
                readers.append(lambda results, _: next(results))
            elif isinstance(leaf, torch.SymInt):
                outputs.append((name_for(path), torch.full((), leaf, dtype=torch.int64)))
                readers.append(lambda results, _: int(next(results)))
            elif leaf is None or isinstance(leaf, int | float | str):
                readers.append(lambda *_, constant=leaf: constant)
            else:
                raise Unsupported(f"a module cannot return a {type(leaf).__name__}")
        outputs += [(f"changed.{i}", arguments[i]) for i in self.changed]
        self.report(_Result(tree, [name for name, _ in outputs], readers))
        return tuple(tensor for _, tensor in outputs)


def name_for(path: Sequence[Any]) -> str:
    """Such as "logits" for a key, "output" for a lone tensor and "output.0" for a tuple's."""
    parts = [str(astuple(key)[0]) for key in path]
    is_named = bool(parts) and not parts[0].isdecimal()
    return ".".join(parts if is_named else ["output", *parts])


class _WithoutGradients(torch.autograd.Function):
    @staticmethod
    def forward(_context: Any, run: Callable[[], list[Tensor]], *_sources: Any) -> Any:
        return tuple(run())

    @staticmethod
    def backward(_context: Any, *_gradients: Any) -> NoReturn:
        raise Unsupported("Ingot is for inference, and computes no gradients")


class _Sizes:
    """What an export took for granted about the free sizes, and then left out of the ONNX model."""

    def __init__(self, exported: Any, arguments: Sequence[Argument]) -> None:
        self._arguments = arguments
        traced = [node.meta["val"] for node in exported.graph.find_nodes(op="placeholder")]
        sizes = self._of(traced[len(traced) - len(arguments) :])
        self._formulas = [x.node.expr if isinstance(x, torch.SymInt) else x for x in sizes]
        self._ranges = exported.range_constraints
        environments = {x.node.shape_env for x in sizes if isinstance(x, torch.SymInt)}
        self._conditions = [
            assertion.expr
            for environment in environments
            for assertions in environment.deferred_runtime_asserts.values()
            for assertion in assertions
        ]
        self._hold = lru_cache(256)(self._evaluate)

    def fit(self, values: Sequence[Any]) -> bool:
        return not self._formulas or self._hold(self._of(values))

    def require_free(self) -> None:
        axes = [(x.name, axis) for x in self._arguments for axis in x.free_axes]
        for (name, axis), formula in zip(axes, self._formulas, strict=True):
            bounds = self._ranges.get(formula)
            if sympify(formula).is_number or (bounds is not None and bounds.is_singleton()):
                raise Unsupported(f'the module fixes the size along axis {axis} of "{name}"')

    def _of(self, values: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(
            size
            for argument, x in zip(self._arguments, values, strict=True)
            if not argument.is_weight
            for size in ([x.shape[a] for a in argument.free_axes] if isinstance(x, Tensor) else [x])
        )

    def _evaluate(self, sizes: tuple[int, ...]) -> bool:
        pairs = list(zip(map(sympify, self._formulas), sizes, strict=True))
        known = {formula: size for formula, size in pairs if formula.is_symbol}
        return (
            all(formula.subs(known) == size for formula, size in pairs)
            and all(size in self._ranges[x] for x, size in pairs if x in self._ranges)
            and all(condition.subs(known) is not false for condition in self._conditions)
        )


class Function:
    """Exports again for sizes at which the function may take another path."""

    def __init__(
        self, function: Callable[..., Any], arguments: Sequence[Argument], options: dict[str, Any]
    ) -> None:
        self._export = partial(Program, function, arguments, options)
        self._programs: list[Program] = []

    def program(self, values: Sequence[Any]) -> "Program":
        for program in self._programs:
            if program.sizes.fit(values):
                return program
        with _exporting:
            self._programs.append(program := self._export(values))
        return program

    def __call__(self, values: Sequence[Any]) -> Any:
        return self.program(values)(values)


class Program:
    """One export, and its model for each set of weights."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Argument],
        options: dict[str, Any],
        examples: Sequence[Any],
    ) -> None:
        self._arguments = arguments
        self._options = {**options, "threads": options.get("threads") or torch.get_num_threads()}
        self._models: dict[tuple[int, ...], tuple[object, Model]] = {}
        self._lock = threading.Lock()
        self._changed: list[int] = []
        exported = self._export(function, examples)
        # The exporter drops what is done to an argument in place, so that has to become a result.
        signature = exported.exported_program.graph_signature
        if changed := signature.user_inputs_to_mutate.values():
            self._changed = [i for i, name in enumerate(signature.user_inputs) if name in changed]
            exported = self._export(function, examples)
        self.sizes = _Sizes(exported.exported_program, arguments)
        self._adopt(exported.model)

    def _export(self, function: Callable[..., Any], examples: Sequence[Any]) -> Any:
        def report(result: _Result) -> None:  # the exporter undoes changes to a module
            self._result = result

        traced = _Traced(function, self._changed, report).eval()
        free = tuple(
            dict.fromkeys(argument.free_axes, torch.export.Dim.AUTO) or None
            if isinstance(example, Tensor)
            else torch.export.Dim.DYNAMIC
            for argument, example in zip(self._arguments, examples, strict=True)
        )
        try:
            with torch.no_grad():
                return torch.onnx.export(
                    traced,
                    tuple(x.detach() if isinstance(x, Tensor) else x for x in examples),
                    dynamic_shapes=(free,) if any(free) else None,
                    optimize=False,
                    verbose=False,
                )
        except torch.onnx.OnnxExporterError as error:
            raise Unsupported(f"PyTorch cannot export this to ONNX: {error.__cause__}") from error

    def _adopt(self, model: Any) -> None:
        graph = model.graph
        values = list(graph.inputs)
        for value, argument in zip(values, self._arguments, strict=True):
            value.name = argument.name
        for i, name in enumerate(self._result.names):  # one value may be several outputs
            graph.append(node := onnx_ir.node("Identity", [graph.outputs[i]]))
            output = node.outputs[0]
            output.name, output.type = name, graph.outputs[i].type
            graph.outputs[i] = output
        NameFixPass()(model)
        self._onnx = model
        self._weights = {
            i: value
            for i, value in enumerate(values)
            if self._arguments[i].is_weight and i not in self._changed
        }
        self._inputs = {i: value for i, value in enumerate(values) if i not in self._weights}
        graph.inputs[:] = self._inputs.values()

    def model(self, values: Sequence[Any]) -> Model:
        """Compiled for the weights as they are now."""
        weights = [values[i] for i in self._weights]
        # Instances of one class share a program, and each has a model for as long as it lives.
        key = tuple(map(id, weights))
        now = stamp(weights)
        with self._lock:
            known = self._models.get(key)
            if known and known[0] == now:
                return known[1]
            model = self._compile(weights)
            self._models[key] = now, model
            for weight in [] if known else weights:
                weakref.finalize(weight, _forget, weakref.ref(self), key)
            return model

    def _compile(self, weights: Sequence[Tensor]) -> Model:
        # Through a file, as protobuf holds 2 GB at most. The model maps what it keeps of it.
        with TemporaryDirectory(prefix="ingot-") as folder:
            path = os.path.join(folder, "model.onnx")
            try:
                for value, weight in zip(self._weights.values(), weights, strict=True):
                    value.const_value = onnx_ir.Tensor(to_numpy(value.name, weight))
                    self._onnx.graph.register_initializer(value)
                onnx_ir.save(self._onnx, path, external_data="weights")
            finally:
                for value in self._weights.values():
                    value.const_value = None
            model: Model = compile(path, **self._options)
        return model

    def __call__(self, values: Sequence[Any]) -> Any:
        def run() -> list[Tensor]:
            inputs = {
                port.name: to_numpy(port.name, x)
                if isinstance(x := values[i], Tensor)
                else np.full(tuple(port.shape), x, np.int64)
                for i, port in self._inputs.items()
            }
            return [to_torch(array) for array in self.model(values).run(inputs).values()]

        learns = torch.is_grad_enabled() and any(getattr(x, "requires_grad", 0) for x in values)
        results = iter(_WithoutGradients.apply(run, *values) if learns else run())
        leaves = [read(results, values) for read in self._result.readers]
        for i in self._changed:
            values[i].detach().copy_(next(results).detach())
        return pytree.tree_unflatten(leaves, self._result.tree)


def _forget(program: weakref.ref[Program], key: tuple[int, ...]) -> None:
    if alive := program():
        alive._models.pop(key, None)
