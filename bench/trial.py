"""One engine on one row. This is the part of the benchmark that runs in the engine's process."""

import gc
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean, median
from time import perf_counter

from bench.engines import ENGINES
from bench.rows import Row, cut, stream_shapes
from bench.tensors import Tensors

_LONG_CALL_SECONDS = 0.1
_SHAPES_PER_ROUND = 4
_SHAPES_HELD_BACK = 41  # from the rounds of a stream, so that they are new afterwards


def private_bytes() -> int:
    """Resident memory that no file backs, and that other processes therefore cannot share."""
    lines = Path("/proc/self/status").read_text().splitlines()
    fields = [line.split() for line in lines if line.startswith(("RssAnon:", "RssShmem:"))]
    return 1024 * sum(int(kilobytes) for _, kilobytes, _ in fields)


class Trial:
    def __init__(self, engine: str, row: Row) -> None:
        self._engine = ENGINES[engine]()
        self._row = row
        self._sample = row.sample()
        gc.collect()
        gc.disable()  # a collection would be charged to whichever call it interrupted
        self._bytes_after_import = private_bytes()

    def load(self, path: Path, threads: int) -> float:
        shapes = {name: array.shape for name, array in self._sample.items()}
        start = perf_counter()
        self._engine.load(path, threads, None if self._row.stream else shapes)
        return perf_counter() - start

    def first_run(self) -> tuple[float, Tensors]:
        inputs = self._row.first_request(self._sample)
        start = perf_counter()
        outputs = self._engine.outputs(inputs)
        self._latest_seconds = perf_counter() - start
        return self._latest_seconds, outputs

    def time_round(self, index: int, seconds: float) -> float:
        """Seconds a call: the median over about `seconds`, or the mean over new shapes."""
        if self._row.stream:
            shapes = cycle(stream_shapes(self._sample)[1:-_SHAPES_HELD_BACK])
            turn = islice(shapes, index * _SHAPES_PER_ROUND, (index + 1) * _SHAPES_PER_ROUND)
            return fmean(self._time(cut(self._sample, *shape)) for shape in turn)
        deadline = perf_counter() + seconds
        # The other engines have emptied the caches, which only a long call fails to notice.
        if self._latest_seconds < _LONG_CALL_SECONDS:
            self._time(self._sample)
        durations = [self._time(self._sample)]
        while perf_counter() + durations[-1] < deadline:
            durations.append(self._time(self._sample))
        return median(durations)

    def new_shape_ratio(self) -> float:
        """The time of the first run in a shape over that of the second, as a median over shapes."""
        shapes = stream_shapes(self._sample)[-_SHAPES_HELD_BACK:]
        requests = (cut(self._sample, *shape) for shape in shapes)
        return median(self._time(request) / self._time(request) for request in requests)

    def private_bytes(self) -> int:
        gc.collect()
        return private_bytes() - self._bytes_after_import

    def _time(self, inputs: Tensors) -> float:
        run = self._engine.run
        start = perf_counter()
        run(inputs)
        self._latest_seconds = perf_counter() - start
        return self._latest_seconds
