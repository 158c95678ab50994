"""Compile options, from Python values."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import index
from typing import Any, TypedDict, Unpack

import numpy as np

from ingot import _native
from ingot._arrays import convert
from ingot._custom import Operator
from ingot._errors import InvalidArgument

Range = tuple[int, int | None]

_UNBOUNDED = 2**63 - 1


@dataclass(frozen=True)
class Image:
    """The model gets (pixel * scale - mean) / std, with `mean` and `std` in its order of channels.
    With `swap` the pixels come in the opposite order, such as BGR for a model that wants RGB."""

    mean: float | Sequence[float] = 0
    std: float | Sequence[float] = 1
    scale: float = 1 / 255
    swap: bool = False


class Options(TypedDict, total=False):
    """docs/python.md explains each."""

    dims: Mapping[str, int | Range] | None
    shapes: Mapping[str, Sequence[int | str | Range]] | None
    precision: str
    weights: str | Mapping[str, Any] | None  # a mapping only for `load` to bind
    device: str
    opt: str
    disable: Iterable[str] | None
    plugins: Iterable[str | os.PathLike[str] | Operator] | None
    images: Mapping[str, Image] | None
    independent_dims: bool
    overridable: Iterable[str] | None
    values: Mapping[str, Any] | None
    unbound: Iterable[str] | None
    keep: Iterable[str] | None
    states: Mapping[str, str] | None
    max_workspace: int | str | None


def size(value: Any) -> int:
    if not 0 <= index(value) <= _UNBOUNDED:
        raise ValueError(f"expected a size of 0 or more, got {value}")
    return index(value)


def size_range(value: Any) -> tuple[int, int]:
    low, high = value if isinstance(value, list | tuple) else (value, value)
    low, high = size(low), _UNBOUNDED if high is None else size(high)
    if low > high:
        raise ValueError(f"the range {low}..{high} is empty")
    return low, high


def _dim(value: Any) -> int | str | tuple[int, int]:
    if isinstance(value, list | tuple):
        return size_range(value)
    return value if isinstance(value, str) else size(value)


def _image(name: str, image: Image) -> str:
    numbers = {"mean": image.mean, "std": image.std, "scale": image.scale}
    fields = [f"{key}={','.join(str(float(x)) for x in np.ravel(v))}" for key, v in numbers.items()]
    return ":".join([name, *fields, *["swap"] * bool(image.swap)])


def _apply(native: _native.Options, key: str, value: Any) -> None:
    match key:
        case "dims":
            for name, dim in value.items():
                native.set("dim", "{}={}..{}".format(name, *size_range(dim)))
        case "shapes":
            for name, dims in value.items():
                native.set_shape(name, [_dim(dim) for dim in dims])
        case "values":
            native.set_values({n: convert(n, v).copy() for n, v in value.items()}, convert)
        case "states":
            for input_name, output_name in value.items():
                native.add_state(input_name, output_name)
        case "images":
            for name, image in value.items():
                native.set("image", _image(name, image))
        case "plugins":
            for plugin in [value] if isinstance(value, str | os.PathLike | Operator) else value:
                if isinstance(plugin, Operator):
                    plugin.add_to(native)
                else:
                    native.set("plugin", os.fspath(plugin))
        case "disable" | "overridable" | "unbound" | "keep":
            for name in [value] if isinstance(value, str) else value:
                native.set(key, name)
        case "independent_dims":
            if value:
                native.set("independent-dims", "")
        case _:
            native.set(key.replace("_", "-"), str(value))


def native_options(options: Options) -> _native.Options:
    native = _native.Options()
    for key, value in options.items():
        if key not in Options.__annotations__:
            known = ", ".join(Options.__annotations__)
            raise InvalidArgument(f"there is no option {key}: the options are {known}")
        try:
            if value is not None:
                _apply(native, key, value)
        except InvalidArgument:
            raise
        except (AttributeError, TypeError, ValueError) as error:
            raise InvalidArgument(f"option {key}={value!r}: {error}") from error
    return native


def rewrites(**options: Unpack[Options]) -> dict[str, str]:
    """The name and summary of each rewrite, those of `plugins` too, in the order that they run."""
    return dict(_native.rewrites(native_options(options)))
