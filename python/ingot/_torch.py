"""The two ways in from PyTorch. Nothing imports this until one of them is used."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ingot._errors import InvalidArgument
from ingot._model import Model
from ingot._torch_program import Argument, Function, name_for


def backend(
    graph: torch.fx.GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """For `torch.compile`. Dynamo passes parameters and buffers as arguments of each call."""
    traced = [node.meta["example_value"] for node in graph.graph.find_nodes(op="placeholder")]
    axes = {
        str(size): (i, axis)
        for i, x in enumerate(traced)
        if isinstance(x, Tensor)
        for axis, size in enumerate(x.shape)
    }
    # An integer that is the size of a tensor is taken from it, so that it stays a symbolic dim.
    derived = {
        i: axes[str(x)]
        for i, x in enumerate(traced)
        if not isinstance(x, Tensor) and str(x) in axes
    }
    passed = [i for i in range(len(traced)) if i not in derived]
    arguments = [_argument(i, traced[i], examples[i]) for i in passed]

    def function(*values: Any) -> Any:
        known = dict(zip(passed, values, strict=True))
        known |= {i: known[source].shape[axis] for i, (source, axis) in derived.items()}
        return graph(*(known[i] for i in range(len(known))))

    # The exporter cannot run within Dynamo's own tracing, so it waits for the first call.
    compiled = Function(function, arguments, dict(options or {}))
    return lambda *given: compiled([given[i] for i in passed])


def _argument(index: int, traced: Any, example: Any) -> Argument:
    shape = traced.shape if isinstance(traced, Tensor) else ()
    free_axes = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
    is_static = isinstance(example, nn.Parameter) or hasattr(example, "_dynamo_static_input_type")
    return Argument(f"input.{index}", is_static and not free_axes, free_axes)


def _contents(module: nn.Module) -> tuple[dict[str, Tensor], list[object]]:
    """Its tensors by name, and all else about it that an export depends on and a call checks."""
    tensors: dict[int, tuple[str, Tensor]] = {}
    layout: list[object] = []
    for path, part in module.named_modules():
        layout.append((part, part.training))
        for table in part._parameters, part._buffers, vars(part):
            for name, x in table.items():
                if isinstance(x, Tensor):
                    first, _ = tensors.setdefault(id(x), (f"{path}.{name}" if path else name, x))
                    layout.append((name, first, x.dtype, x.shape))
    return dict(tensors.values()), layout


class CompiledModule:
    """Called like the module, and otherwise a `Model`, which follows the module's parameters."""

    def __init__(self, module: nn.Module, example_inputs: Any, options: dict[str, Any]) -> None:
        self._module = module
        self._options = options
        self._signature = inspect.signature(module.forward)
        if isinstance(example_inputs, Mapping):
            self._call = self._bind((), example_inputs)
        else:
            is_several = isinstance(example_inputs, tuple | list)
            self._call = self._bind(example_inputs if is_several else [example_inputs], {})
        self._examples, self._form = self._split(self._call)
        self._exported: tuple[list[object], Function] | None = None
        self.model  # noqa: B018 (compiles now)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        inputs, form = self._split(self._bind(args, kwargs))
        if form != self._form:
            raise InvalidArgument("apart from tensors, the arguments must be like the examples")
        for (name, x), example in zip(inputs.items(), self._examples.values(), strict=True):
            if x.ndim != example.ndim:
                raise InvalidArgument(f'input "{name}": expected rank {example.ndim}, got {x.ndim}')
        function, weights = self._current()
        return function([*inputs.values(), *weights])

    @property
    def model(self) -> Model:
        """For the parameters as they are now. It keeps them if they change."""
        function, weights = self._current()
        values = [*self._examples.values(), *weights]
        program = function.program(values)
        program.sizes.require_free()
        return program.model(values)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "model":
            raise AttributeError(name)
        return getattr(self.model, name)

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> inspect.BoundArguments:
        try:
            return self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise InvalidArgument(f"{type(self._module).__name__}.forward: {error}") from error

    @staticmethod
    def _split(call: inspect.BoundArguments) -> tuple[dict[str, Tensor], object]:
        """The tensors by name, and the rest."""
        leaves, tree = pytree.tree_flatten_with_path(dict(call.arguments))
        tensors = {name_for(path): x for path, x in leaves if isinstance(x, Tensor)}
        return tensors, (tree, [Tensor if isinstance(x, Tensor) else x for _, x in leaves])

    def _current(self) -> tuple[Function, list[Tensor]]:
        weights, layout = _contents(self._module)
        exported = self._exported
        if exported is None or exported[0] != layout:
            exported = self._exported = layout, self._function(weights)
        return exported[1], list(weights.values())

    def _function(self, weights: dict[str, Tensor]) -> Function:
        def function(*values: Tensor) -> Any:
            rest = iter(values)
            given = pytree.tree_map_only(Tensor, lambda _: next(rest), dict(self._call.arguments))
            call = inspect.BoundArguments(self._signature, given)
            swapped = dict(zip(weights, rest, strict=True))
            return torch.func.functional_call(self._module, swapped, call.args, call.kwargs)

        def free_axes(name: str) -> list[int]:
            shape = (self._options.get("shapes") or {}).get(name, ())
            if shape and len(shape) != self._examples[name].ndim:
                raise InvalidArgument(f'the shape of "{name}" must have the rank of its example')
            return [axis for axis, dim in enumerate(shape) if not isinstance(dim, int)]

        arguments = [Argument(name, free_axes=free_axes(name)) for name in self._examples]
        arguments += [Argument(name, is_weight=True) for name in weights]
        return Function(function, arguments, self._options)
