"""Maps safetensors files. The format's own library copies each tensor that it gives to numpy."""

import json
import os
from math import prod

import numpy as np

from ingot._arrays import Array, numpy_dtype
from ingot._errors import InvalidFile, IoError

_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def map_safetensors(path: str | os.PathLike[str]) -> dict[str, Array]:
    """The file's tensors as read-only views, whose pages all processes share."""
    try:
        file = np.asarray(np.memmap(path, np.uint8, "r"))
        start = 8 + int.from_bytes(file[:8].tobytes(), "little")
        entries = json.loads(file[8:start].tobytes())
        entries.pop("__metadata__", None)
        tensors = {}
        for name, entry in entries.items():
            dtype = numpy_dtype(_DTYPES[entry["dtype"]])
            first, last = entry["data_offsets"]
            if first < 0 or last - first != prod(entry["shape"]) * dtype.itemsize:
                raise ValueError(f"{name} does not fit its data")
            tensors[name] = file[start + first : start + last].view(dtype).reshape(entry["shape"])
        return tensors
    except OSError as error:
        raise IoError(f"cannot map {path}: {error.strerror}") from error
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InvalidFile(f"{path} is not a safetensors file: {error!r}") from error
