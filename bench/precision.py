"""The speed and the error of `fast`, and of quantised models, beside the peers."""

import math
import sys
from collections.abc import Callable, Sequence
from statistics import geometric_mean

from bench.engines import INGOT, INGOT_FAST, OPENVINO_BF16, PEERS
from bench.report import table, threads_title
from bench.results import RowResult
from bench.rows import ROWS, Row
from bench.speed import measure_row
from bench.zoo import QUANTISED

# Those with trained weights that are bound by matrix products.
_FLOAT_ROWS = (
    "resnet18",
    "resnet50",
    "convnext-t",
    "minilm-1x128",
    "minilm-16x256",
    "bert-base",
    "whisper-encoder",
    "vit-b16",
    "gpt2",
)
PRECISION_ROWS = {
    **{name: ROWS[name] for name in _FLOAT_ROWS},
    **{model.name: Row(model.name, model) for model in QUANTISED},
}


def _speedup(ours: str, rivals: Sequence[str]) -> Callable[[RowResult], float]:
    def speedup(result: RowResult) -> float:
        times = [result.measured[rival].seconds for rival in rivals if rival in result.measured]
        return min(times, default=math.nan) / result.measured[ours].seconds

    return speedup


def _error(result: RowResult, engine: str) -> str:
    found = result.measured.get(engine)
    return f"{found.relative_error:.1e}" if found else "fails"


def _markdown(
    rows: list[list[RowResult]], ours: str, rivals: dict[str, Sequence[str]], inexact: list[str]
) -> str:
    speedups = [_speedup(ours, engines) for engines in rivals.values()]
    header, means = ["Row"], ["**Mean**"]
    lines = [[results[0].row] for results in rows]
    for column in zip(*rows, strict=True):
        header += [f"{threads_title(column[0].threads)}, ms", *rivals]
        means += ["", *(f"**{geometric_mean(map(ratio, column)):.2f}**" for ratio in speedups)]
        for line, result in zip(lines, column, strict=True):
            line.append(f"{result.measured[ours].seconds * 1e3:.1f}")
            line += (f"{ratio(result):.2f}" for ratio in speedups)
    for line, results in zip(lines, rows, strict=True):
        line += (_error(results[0], engine) for engine in inexact)
    header += (f"Error, {engine}" for engine in inexact)
    return table([header, *lines, means + [""] * len(inexact)])


def measure_precision(rows: list[Row], thread_counts: list[int], seconds: float) -> bool:
    """Prints a table for each kind of row, and returns whether Ingot ran them all."""
    fast: dict[str, Sequence[str]] = {"f32": [INGOT], "f32 peer": PEERS, "OV bf16": [OPENVINO_BF16]}
    quantised: dict[str, Sequence[str]] = {"ORT": PEERS[:1], "OV": PEERS[1:]}
    for is_quantised, ours, rivals, inexact in (
        (False, INGOT_FAST, fast, [INGOT_FAST, OPENVINO_BF16]),
        (True, INGOT, quantised, [INGOT, *PEERS]),
    ):
        engines = [ours, *(engine for group in rivals.values() for engine in group)]
        measured = []
        for row in (row for row in rows if (row.model in QUANTISED) == is_quantised):
            print(row.name, file=sys.stderr, flush=True)
            measured.append(measure_row(row, engines, thread_counts, seconds, math.inf))
            for result in measured[-1]:
                for engine, reason in result.failures.items():
                    print(f"{engine} fails: {reason}", file=sys.stderr)
                if ours in result.failures:
                    return False
        if measured:
            print(_markdown(measured, ours, rivals, inexact), end="\n\n", flush=True)
    return True
