"""Named arrays: reading them, and comparing two sets of them."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]

TOLERANCE = 1e-4


class MismatchError(Exception):
    """Outputs differ from the reference."""


def read_tensors(path: Path) -> Tensors:
    with np.load(path) as archive:
        return dict(archive)


def relative_error(actual: Array, expected: Array) -> float:
    """The relative L2 error. It is infinite where either side holds a NaN."""
    reference = expected.astype(np.float64)
    distance = float(np.linalg.norm(actual - reference))
    error = distance / (float(np.linalg.norm(reference)) or 1.0)
    return math.inf if math.isnan(error) else error


def require_close(actual: Tensors, expected: Tensors, *, tolerance: float = TOLERANCE) -> float:
    """Returns the largest error of any output, or raises if one is beyond the tolerance."""
    if actual.keys() != expected.keys():
        raise MismatchError(f"outputs are {list(actual)}, expected {list(expected)}")
    worst = 0.0
    for name, want in expected.items():
        got = actual[name]
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            raise MismatchError(
                f"{name} is {got.dtype}{list(got.shape)}, expected {want.dtype}{list(want.shape)}"
            )
        error = relative_error(got, want)
        if error > tolerance:
            raise MismatchError(f"{name} has a relative error of {error:.1e}")
        worst = max(worst, error)
    return worst
