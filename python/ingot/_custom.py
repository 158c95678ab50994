"""Custom operators that are Python functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import index
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ingot import _native
from ingot._arrays import Array, numpy_dtype
from ingot._native import Dim

Size = int | Dim


def as_size(value: Any) -> Size:
    if isinstance(value, Dim):
        return value
    if not -(2**63) <= index(value) < 2**63:
        raise ValueError(f"the size {value} does not fit in 64 bits")
    return index(value)


@dataclass(frozen=True)
class AtMost:
    """In the shape of an operator's output: a size that the data decides."""

    bound: Size


@dataclass(frozen=True)
class Type:
    """A tensor as the compiler knows it. Sizes that are not fixed are `Dim`s."""

    dtype: DTypeLike
    shape: Sequence[Any]


def type_from(dtype: str, shape: list[Size]) -> Type:
    return Type(numpy_dtype(dtype), tuple(shape))


def _several(results: Any) -> Sequence[Any]:
    return results if isinstance(results, tuple | list) else [results]


@dataclass(frozen=True)
class Operator:
    """For the option `plugins`. `operator` makes one."""

    name: str
    function: Callable[..., Any]
    types: Callable[..., Type | Sequence[Type]]
    version: int

    def __call__(self, *inputs: Any, **attributes: Any) -> Any:
        return self.function(*inputs, **attributes)

    def add_to(self, options: _native.Options) -> None:
        _native.add_operator(options, self.name, self.version, self._infer, self._compute)

    def _infer(self, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
        return [
            (
                np.dtype(output.dtype).name,
                [as_size(dim.bound if isinstance(dim, AtMost) else dim) for dim in output.shape],
                [axis for axis, dim in enumerate(output.shape) if isinstance(dim, AtMost)],
            )
            for output in _several(self.types(*(type_from(*x) for x in inputs), **attributes))
        ]

    def _compute(self, inputs: list[Array], attributes: dict[str, Any]) -> list[Array]:
        return [np.asarray(result) for result in _several(self.function(*inputs, **attributes))]


def _like_first(first: Type, /, *_inputs: Type, **_attributes: Any) -> Type:
    return first


def operator(
    name: str, *, types: Callable[..., Type | Sequence[Type]] = _like_first, version: int = 1
) -> Callable[[Callable[..., Any]], Operator]:
    """Makes a custom operator of a function of arrays and attributes.

    `name` has the domain in front, as in "com.example.Swirl". `types` is called like the function,
    with a `Type` in the place of each array. By default one output has the first input's type.
    """
    return lambda function: Operator(name, function, types, version)
