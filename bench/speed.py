"""Times the engines side by side, taking turns so that noise from the machine hits all alike."""

import platform
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count, product
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from time import perf_counter

from bench.engines import ENGINES, INGOT_SAVED, PEERS, Engine, Ingot, reference_outputs
from bench.flops import count_flops
from bench.isolation import EngineError, Isolated
from bench.results import Measurement, Results, RowResult
from bench.rows import Row
from bench.tensors import TOLERANCE, MismatchError, Tensors, require_close
from bench.trial import Trial
from bench.zoo import CACHE, QUANTISED, ExportError

_ROUND_SECONDS = 0.08
_MIN_ROUNDS = 5


@dataclass
class _Contender:
    """An engine that has loaded the model and given the right answer."""

    engine: str
    result: RowResult
    trial: Isolated[Trial]
    load_seconds: float
    first_run_seconds: float
    relative_error: float
    rounds: list[float] = field(default_factory=list)

    def measurement(self, row: Row) -> Measurement:
        # The rounds of a stream differ in their work, so the middle one would say little.
        seconds = fmean(self.rounds) if row.stream else median(self.rounds)
        tries_new_shapes = row.stream and self.engine not in PEERS
        return Measurement(
            seconds,
            self.load_seconds,
            self.first_run_seconds,
            self.trial.call(Trial.private_bytes),
            self.relative_error,
            self.trial.call(Trial.new_shape_ratio) if tries_new_shapes else None,
        )


@contextmanager
def _noting_failure(result: RowResult, engine: str) -> Iterator[None]:
    try:
        yield
    except (EngineError, MismatchError) as error:
        result.failures[engine] = str(error)


def _file_to_load(engine: str, row: Row, folder: Path) -> Path:
    if engine != INGOT_SAVED:
        return row.model.path
    saved = folder / "model.ingot"
    if not saved.exists():
        with Isolated(Ingot) as compiler:
            compiler.call(Ingot.compile, row.model.path, saved)
    return saved


def _qualify(
    engine: str,
    result: RowResult,
    trial: Isolated[Trial],
    path: Path,
    expected: Tensors,
    tolerance: float,
) -> _Contender:
    load_seconds = trial.call(Trial.load, path, result.threads)
    first_run_seconds, outputs = trial.call(Trial.first_run)
    error = require_close(outputs, expected, tolerance=tolerance)
    return _Contender(engine, result, trial, load_seconds, first_run_seconds, error)


def _race(row: Row, contenders: list[_Contender], seconds: float) -> None:
    deadline = perf_counter() + seconds
    for index in count():
        running = [each for each in contenders if each.engine not in each.result.failures]
        if not running or (index >= _MIN_ROUNDS and perf_counter() > deadline):
            break
        for each in running:
            with _noting_failure(each.result, each.engine):
                each.rounds.append(each.trial.call(Trial.time_round, index, _ROUND_SECONDS))
    for each in running:
        with _noting_failure(each.result, each.engine):
            each.result.measured[each.engine] = each.measurement(row)


def measure_row(
    row: Row,
    engines: list[str],
    thread_counts: list[int],
    seconds: float,
    tolerance: float = TOLERANCE,
) -> list[RowResult]:
    """Errors are against ONNX Runtime in float32, on the model before any quantisation."""
    results = [RowResult(row.name, threads) for threads in thread_counts]
    try:
        row.model.ensure_cached()
    except ExportError as error:
        for result in results:
            result.failures = dict.fromkeys(engines, str(error))
        return results
    original = QUANTISED.get(row.model, row.model)
    (expected,) = reference_outputs(original.path, [row.first_request(row.sample())])
    # Not in the system's temporary folder: where that is a tmpfs, mapped weights count as private.
    with TemporaryDirectory(dir=CACHE) as folder, ExitStack() as processes:
        contenders = []
        for result, engine in product(results, engines):
            with _noting_failure(result, engine):
                path = _file_to_load(engine, row, Path(folder))
                trial = processes.enter_context(Isolated(partial(Trial, engine, row)))
                contenders.append(_qualify(engine, result, trial, path, expected, tolerance))
        # The thread counts share a race, because they are compared with each other too.
        _race(row, contenders, seconds * len(results))
    return results


def _processor() -> str:
    match = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return match[1] if match else platform.machine()


def _versions(engines: list[str]) -> dict[str, str]:
    versions = {}
    for kind in dict.fromkeys(ENGINES[engine] for engine in engines):
        # An engine that cannot be imported shows up as a failure of each row.
        with suppress(EngineError), Isolated(kind) as process:
            versions[kind.package] = process.call(Engine.version)
    return versions


def measure(
    rows: list[Row], engines: list[str], thread_counts: list[int], seconds: float
) -> Results:
    with Isolated(Ingot) as ingot:
        instruction_set = ingot.call(Ingot.instruction_set)
        peaks = dict.fromkeys(thread_counts, 0.0)
        results = Results(_processor(), instruction_set, engines, _versions(engines), peaks, [])
        for number, row in enumerate(rows, 1):
            print(f"[{number}/{len(rows)}] {row.name}", file=sys.stderr, flush=True)
            # A peak from one slow moment of the machine would flatter every engine.
            for threads, peak in peaks.items():
                peaks[threads] = max(peak, ingot.call(Ingot.peak_gflops, threads))
            for result in measure_row(row, engines, thread_counts, seconds):
                result.flops = count_flops(row) if result.measured and not row.stream else None
                results.rows.append(result)
    return results
