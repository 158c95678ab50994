"""Times a call from C++, through `ingot bench`, beside the same call from Python."""

from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from bench.check import input_arguments, run_command
from bench.engines import INGOT
from bench.isolation import Isolated
from bench.report import table
from bench.rows import ROWS, Row
from bench.trial import Trial

# On larger rows, the cost of a call is lost in the noise.
SMALLEST = {name: ROWS[name] for name in ("mlp", "silero-vad", "mobilenetv3-small")}

_ROUNDS = 9


def _cpp_round(row: Row, threads: int, seconds: float) -> float:
    with TemporaryDirectory() as folder:
        inputs = input_arguments(row.sample(), Path(folder))
        options = f"--threads={threads}", f"--seconds={seconds}"
        report = run_command("bench", row.model.path, *inputs, *options)
    return float(report.rpartition("\nmedian")[2].split()[0]) / 1e3


def _cells(row: Row, threads: int, seconds: float) -> list[str]:
    row.model.ensure_cached()
    turn = seconds / (2 * _ROUNDS)
    with Isolated(partial(Trial, INGOT, row)) as trial:
        trial.call(Trial.load, row.model.path, threads)
        trial.call(Trial.first_run)
        rounds = [
            (_cpp_round(row, threads, turn), trial.call(Trial.time_round, index, turn))
            for index in range(_ROUNDS)
        ]
    times = map(median, zip(*rounds, strict=True))
    return [row.name, str(threads), *(f"{time * 1e6:.1f}" for time in times)]


def time_entry_points(rows: list[Row], thread_counts: list[int], seconds: float) -> None:
    lines = (_cells(row, threads, seconds) for row, threads in product(rows, thread_counts))
    print(table([["Row", "Threads", "C++, µs", "Python, µs"], *lines]))
