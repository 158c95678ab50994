"""Times single operators beside ONNX Runtime, on one thread."""

import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from bench.engines import Engine, Ingot, OnnxRuntime
from bench.operators_cases import SIZES, Array, Case
from bench.tensors import Tensors

SLOW = 1.5
_ROUNDS = 15
_ROUND_SECONDS = 0.004


def _fastest(engine: Engine, inputs: Tensors) -> float:
    best = float("inf")
    end = time.perf_counter() + _ROUND_SECONDS
    while (start := time.perf_counter()) < end:
        engine.run(inputs)
        best = min(best, time.perf_counter() - start)
    return best


def _norm(x: Array) -> float:
    return float(np.sqrt(np.nansum(np.square(x, dtype=np.float64))))


def _agree(ours: Tensors, theirs: Tensors) -> bool:
    return all(
        ours[name].shape == expected.shape
        and np.array_equal(np.isnan(ours[name]), np.isnan(expected))
        and _norm(ours[name].astype(np.float64) - expected) <= 1e-3 * _norm(expected)
        for name, expected in theirs.items()
    )


def _measure(case: Case, folder: Path) -> tuple[float, float, bool]:
    """The least seconds of Ingot and of ONNX Runtime, which take turns, and whether they agree."""
    path = folder / "operator.onnx"
    path.write_bytes(case.model)
    engines = [Ingot(), OnnxRuntime()]
    for engine in engines:
        engine.load(path, threads=1)
    agree = _agree(*(engine.outputs(case.inputs) for engine in engines))
    rounds = [[_fastest(engine, case.inputs) for engine in engines] for _ in range(_ROUNDS)]
    ours, theirs = np.min(rounds, axis=0)
    return float(ours), float(theirs), agree


def time_operators(cases: Mapping[str, Callable[[int], Case]]) -> bool:
    """Prints a Markdown table. False if any result differs from ONNX Runtime's."""
    print("| Operator | Size | Ingot, µs | ONNX Runtime, µs | Time ratio | |")
    print("|---|---|--:|--:|--:|---|")
    all_agree = True
    with tempfile.TemporaryDirectory() as folder:
        for name, make in cases.items():
            for size, n in SIZES.items():
                ours, theirs, agree = _measure(make(n), Path(folder))
                agree = agree or name.startswith("Random")
                all_agree = all_agree and agree
                note = "differs" if not agree else "slow" if ours > SLOW * theirs else ""
                figures = f"{ours * 1e6:.1f} | {theirs * 1e6:.1f} | {ours / theirs:.2f}"
                print(f"| {name} | {size} | {figures} | {note} |", flush=True)
    return all_agree
