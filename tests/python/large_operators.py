"""Checks the benchmark's single operators against ONNX Runtime, in a process of their own."""

import sys
from pathlib import Path

import numpy as np
import onnx
from oracles import compiled, reference, unoptimised_onnxruntime

sys.path.insert(0, str(Path(__file__).parents[2]))
from bench.operators_cases import CASES

# Images are then wider than a signed byte counts, and no side fills whole vectors.
SIZE = 67
SMALLER = {"Det": 13}  # or it overflows


def agrees(actual, expected):
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    actual, expected = np.float64(actual), np.float64(expected)
    if not np.array_equal(np.isnan(actual), np.isnan(expected)):
        return False
    return np.nansum((actual - expected) ** 2) <= 1e-8 * np.nansum(expected**2)


def is_right(name):
    case = CASES[name](SMALLER.get(name, SIZE))
    model = onnx.load_from_string(case.model)
    actual = compiled(model).run(case.inputs).values()
    oracle = reference if name.endswith(".float64") else unoptimised_onnxruntime
    return all(map(agrees, actual, oracle(model, case.inputs)))


wrong = [name for name in CASES if not name.startswith("Random") and not is_right(name)]
sys.exit(f"these differ: {wrong}" if wrong else 0)
