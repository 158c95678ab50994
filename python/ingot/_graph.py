"""Builds models by hand, from ONNX's operators."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, NoReturn, Unpack, overload

import numpy as np
from numpy.typing import DTypeLike

from ingot import _native
from ingot._arrays import convert, numpy_dtype
from ingot._custom import Size, as_size
from ingot._errors import Error, InvalidArgument
from ingot._model import Model, thread_count
from ingot._native import Dim
from ingot._options import Options, Range, native_options, size_range


@contextmanager
def _checking(what: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"{what}: {error}") from error


def _callers_line() -> str:
    frame = sys._getframe(1)
    while frame.f_globals is globals() and frame.f_back:
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def _plain(attribute: Any) -> Any:
    if isinstance(attribute, list | tuple):
        return [_plain(item) for item in attribute]
    attribute = attribute.item() if isinstance(attribute, np.generic) else attribute
    return int(attribute) if isinstance(attribute, bool) else attribute


def _binary(op: str, *, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        operands = [self, self.graph._value(other, self.dtype.name)]
        return self.graph.op(op, *(reversed(operands) if reflected else operands))

    return apply


def _both_ways(op: str) -> tuple[Callable[["Value", Any], "Value"], ...]:
    return _binary(op), _binary(op, reflected=True)


class Value:
    """A tensor in a graph. Arithmetic is ONNX's, and a Python number takes the tensor's dtype."""

    __array_ufunc__ = None  # so that `array * value` comes here

    def __init__(self, graph: "Graph", index: int) -> None:
        dtype, shape = graph._native.type(index)
        self.graph = graph
        self.dtype = numpy_dtype(dtype)
        self.shape: tuple[Size, ...] = tuple(shape)
        self._index = index

    def __repr__(self) -> str:
        return f"Value({self.dtype}{list(self.shape)})"

    def __bool__(self) -> NoReturn:
        raise InvalidArgument("a graph's value is not known until a run: use Where to choose")

    def astype(self, dtype: DTypeLike) -> "Value":
        return self.graph.op("CastLike", self, np.zeros((), dtype))

    def reshape(self, *shape: Size) -> "Value":
        return self.graph.op("Reshape", self, shape, allowzero=-1 not in shape)

    def transpose(self, *axes: int) -> "Value":
        return self.graph.op("Transpose", self, perm=axes or None)

    def __neg__(self) -> "Value":
        return self.graph.op("Neg", self)

    def __abs__(self) -> "Value":
        return self.graph.op("Abs", self)

    def __ne__(self, other: Any) -> "Value":  # type: ignore[override]
        return self.graph.op("Not", self == other)

    __add__, __radd__ = _both_ways("Add")
    __sub__, __rsub__ = _both_ways("Sub")
    __mul__, __rmul__ = _both_ways("Mul")
    __truediv__, __rtruediv__ = _both_ways("Div")
    __pow__, __rpow__ = _both_ways("Pow")
    __matmul__, __rmatmul__ = _both_ways("MatMul")
    __lt__, __gt__ = _both_ways("Less")
    __le__, __ge__ = _both_ways("LessOrEqual")
    __eq__ = _binary("Equal")  # type: ignore[assignment]


class Graph:
    """A model under construction, for one thread at a time. `g.Relu(x)` is `g.op("Relu", x)`."""

    def __init__(self, **options: Unpack[Options]) -> None:
        self._native = _native.Graph(native_options(options))

    def dim(self, name: str, range: int | Range = (0, None)) -> Size:
        """A size that an input will set."""
        with _checking(f"dim {name!r}"):
            return self._native.dim(name, *size_range(range))

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[Size]) -> Value:
        with _checking(f"input {name!r}"):
            index = self._native.input(name, np.dtype(dtype).name, list(map(as_size, shape)))
        return Value(self, index)

    def output(self, name: str, value: Any) -> None:
        with _checking(f"output {name!r}"):
            self._native.output(name, self._value(value)._index)

    def constant(self, value: Any) -> Value:
        """Copies an array. Python's integers and dims become int64, and its floats float32."""
        return self._value(value)

    @overload
    def op(self, name: str, /, *inputs: Any, outputs: Literal[1] = 1, **attrs: Any) -> Value: ...
    @overload
    def op(self, name: str, /, *inputs: Any, outputs: int, **attrs: Any) -> tuple[Value, ...]: ...

    def op(self, name: str, /, *inputs: Any, outputs: int = 1, **attrs: Any) -> Any:
        """An operator of ONNX's newest opset, or a custom one. None leaves an input out."""
        with _checking(name):
            indices = [None if x is None else self._value(x)._index for x in inputs]
            attributes = {key: _plain(value) for key, value in attrs.items() if value is not None}
            made = self._native.add(name, _callers_line(), indices, attributes, outputs)
        results = tuple(Value(self, index) for index in made)
        return results[0] if outputs == 1 else results

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if not name[:1].isupper():
            raise AttributeError(f"Graph has no attribute {name!r}")
        return partial(self.op, name)

    def compile(self, threads: int | None = None) -> Model:
        return Model(_native.compile_graph(self._native, thread_count(threads)))

    def _value(self, value: Any, dtype: str | None = None) -> Value:
        """Python's numbers and dims take `dtype`, if there is one."""
        if isinstance(value, Value):
            if value.graph is not self:
                raise InvalidArgument(f"{value} belongs to another graph")
            return value
        if not isinstance(value, list | tuple | int | float | Dim):
            return Value(self, self._native.constant(convert("constant", value)))
        items = np.array(value, object)
        if any(isinstance(item, Dim) for item in items.flat):
            sizes = Value(self, self._native.sizes(list(map(as_size, items.flat)), items.shape))
            return sizes.astype(numpy_dtype(dtype)) if dtype else sizes
        if dtype is None:
            kind = np.asarray(value).dtype.kind if items.size else "i"
            dtype = {"b": "bool", "i": "int64"}.get(kind, "float32")
        return Value(self, self._native.constant(convert("constant", value, dtype)))
