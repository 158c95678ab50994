"""Turns what callers pass into numpy arrays."""

from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ingot._errors import InvalidArgument, Unsupported

Array = NDArray[Any]

_DLPACK_CPU = 1


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name in np.sctypeDict:
        return np.dtype(name)
    try:
        scalar: type[np.generic] = getattr(import_module("ml_dtypes"), name)
        return np.dtype(scalar)
    except ImportError as error:
        raise Unsupported(f"arrays of {name} need the package ml_dtypes") from error


def adopt(name: str, value: Any) -> Array:
    """A view of the memory of an array, a DLPack tensor or a buffer."""
    try:
        if isinstance(value, np.ndarray):
            return value
        if not hasattr(value, "__dlpack__"):
            return np.asarray(memoryview(value))
        device, _ = value.__dlpack_device__()
        if device == _DLPACK_CPU:
            return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidArgument(
            f'"{name}": cannot use the memory of this {type(value).__name__}: {error}'
        ) from error
    raise InvalidArgument(f'"{name}": expected a tensor on the CPU, got one on device {device}')


def convert(name: str, value: Any, dtype: str | None = None) -> Array:
    """Python numbers and lists take `dtype`. What has a dtype of its own keeps it."""
    if isinstance(value, np.generic):
        array = np.asarray(value)
    elif isinstance(value, list | tuple | range | int | float):
        array = _from_numbers(name, value, dtype)
    else:
        array = adopt(name, value)
    if dtype is not None and array.dtype.name != dtype:
        raise InvalidArgument(f'input "{name}": expected {dtype}, got {array.dtype}')
    return array


def _from_numbers(name: str, value: Any, dtype: str | None) -> Array:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f'input "{name}" is not an array of {dtype}: {error}') from error
    if dtype is None or array.dtype.kind not in "biuf":
        return array
    with np.errstate(all="ignore"):
        result = array.astype(numpy_dtype(dtype))
    loses_values = "float" not in dtype and not np.array_equal(result, array)
    return array if loses_values else result
