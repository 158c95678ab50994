"""Tensors in a GPU's memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ingot import _native
from ingot._arrays import Array, adopt, numpy_dtype
from ingot._errors import InvalidArgument

_DLPACK_CUDA = (2, 13)  # plain and managed memory
_DLPACK_KINDS = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 6: "bool"}
_LEGACY_STREAM = 1


@dataclass(frozen=True)
class DeviceTensor:
    """Dense, row-major memory on the GPU, which `owner` keeps alive."""

    address: int
    dtype: DTypeLike
    shape: Sequence[int]
    owner: Any = field(default=None, repr=False)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * np.dtype(self.dtype).itemsize


def is_on_device(value: Any) -> bool:
    if isinstance(value, DeviceTensor):
        return True
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _DLPACK_CUDA


def adopt_anywhere(name: str, value: Any, stream: int | None = None) -> Array | DeviceTensor:
    """A view of memory on the host or the GPU. Its producer makes `stream` wait for the data."""
    if not is_on_device(value):
        return adopt(name, value)
    try:
        if isinstance(value, DeviceTensor):
            return replace(value, dtype=np.dtype(value.dtype), shape=tuple(value.shape))
        capsule = value.__dlpack__(stream=stream or _LEGACY_STREAM)
        address, kind, bits, shape = _native.read_dlpack(capsule)
        return DeviceTensor(address, numpy_dtype(_DLPACK_KINDS[kind].format(bits)), shape, value)
    except (BufferError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidArgument(
            f'"{name}": expected a contiguous tensor of a dtype that Ingot has, '
            f"got this {type(value).__name__}: {error}"
        ) from error
