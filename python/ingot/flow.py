"""Pipelines of models and functions, across threads, processes and machines."""

import atexit
import os
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from ingot import _native
from ingot._errors import Error, InvalidArgument
from ingot._flow_builder import Builder
from ingot._flow_graph import Edge, Graph

__all__ = [
    "Dropped",
    "Edge",
    "Flow",
    "Future",
    "Graph",
    "RequestFailed",
    "Result",
    "StageStats",
    "Timeout",
]

atexit.register(_native.prepare_for_exit)


class Timeout(Error, TimeoutError):
    """There was no room or no result in time. Nothing has changed."""


class RequestFailed(Error):
    """`stage` failed the request, or is empty if the flow was stopped. An exception of a Python
    function is the `__cause__`."""

    request: int
    stage: str


class Dropped(RequestFailed):
    """The request was the oldest in a full queue."""


@dataclass(frozen=True, slots=True)
class Result:
    id: int
    value: Any
    error: RequestFailed | None

    def get(self) -> Any:
        """The value, or else raises the error."""
        if self.error:
            raise self.error
        return self.value


@dataclass(frozen=True)
class StageStats:
    """docs/flows.md explains each. Times are in seconds."""

    name: str
    items: int
    batches: int
    failed: int
    dropped: int
    restarts: int
    queued: int
    most_queued: int
    throughput: float
    busy_seconds: float
    latency_mean: float
    latency_p50: float
    latency_p99: float


def _result(request: int, value: Any, failure: Any) -> Result:
    if failure is None:
        return Result(request, value, None)
    message, stage, cause, was_dropped = failure
    error = (Dropped if was_dropped else RequestFailed)(message)
    error.request, error.stage, error.__cause__ = request, stage, cause
    return Result(request, None, error)


class Future:
    """The result of one `Flow.submit`."""

    def __init__(self, native: _native.Future, flow: "Flow") -> None:
        self._native = native
        self._flow = flow  # which would stop if nothing held it

    def result(self, timeout: float | None = None) -> Result:
        answer = self._native.result(timeout)
        if answer is None:
            raise Timeout(f"no result within {timeout} s")
        return _result(*answer)


def _stop(native: _native.Flow, builder: Builder, owner: int) -> None:
    if os.getpid() == owner:  # a forked child has none of the threads and workers
        was_idle = native.drain(0)
        native.stop()
        builder.close(at_once=not was_idle)


class Flow:
    """A running graph. Every method is thread-safe, and each time-out is in seconds.

    Leaving a `with` block drains the flow, or on an exception stops it at once."""

    def __init__(
        self,
        graph: Graph,
        *,
        capacity: int = 1024,
        ordered: bool = True,
        ray: bool | Mapping[str, Any] = False,
    ) -> None:
        if not isinstance(graph, Graph) or not isinstance(capacity, int):
            raise InvalidArgument("expected a Graph, and a whole number as the capacity")
        builder = Builder(dict(ray) if isinstance(ray, Mapping) else {} if ray else None)
        self._capacity = capacity
        self._native = _native.Flow(builder.build(graph), capacity, bool(ordered))
        self._stop = weakref.finalize(self, _stop, self._native, builder, os.getpid())
        builder.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            if kind is None:
                self.close()
                self.drain()
        finally:
            self.stop()

    def feed(self, item: Any, *, key: str = "", timeout: float | None = None) -> int:
        """Waits for room, and returns the id of the request. Its result comes from `fetch`."""
        request = self._native.feed(item, str(key), timeout)
        if request is None:
            raise Timeout(f"no room within {timeout} s")
        return request

    def fetch(self, timeout: float | None = None) -> Result | None:
        """The next result, or None once the flow is closed and has no more."""
        answer = self._native.fetch(timeout)
        if answer is None and not self._native.is_finished():
            raise Timeout(f"no result within {timeout} s")
        return None if answer is None else _result(*answer)

    def __iter__(self) -> Iterator[Result]:
        return iter(self.fetch, None)

    def submit(self, item: Any, *, key: str = "", timeout: float | None = None) -> Future:
        """Like `feed`, for a caller that waits for its own result."""
        future = self._native.submit(item, str(key), timeout)
        if future is None:
            raise Timeout(f"no room within {timeout} s")
        return Future(future, self)

    def run(self, item: Any, *, key: str = "") -> Any:
        """The value for one request."""
        return self.submit(item, key=key).result().get()

    def map(self, items: Iterable[Any], *, key: str = "", errors: bool = False) -> Iterator[Any]:
        """The values in order. A failure is raised, or with `errors` given in its value's place."""
        pending: deque[_native.Future] = deque()

        def ready(keep: int) -> Iterator[Any]:
            while pending and (answer := pending[0].result(None if len(pending) > keep else 0)):
                pending.popleft()
                result = _result(*answer)
                if not isinstance(result.error, Dropped):
                    yield result.error if errors and result.error else result.get()

        for item in items:
            pending.append(self.submit(item, key=key)._native)
            yield from ready(self._capacity - 1)
        yield from ready(0)

    def end_stream(self, key: str) -> None:
        """Frees the stream's state once its earlier requests have passed."""
        self._native.end_stream(str(key))

    def close(self) -> None:
        """Takes no more input, and flushes partial batches."""
        self._native.close()

    def drain(self, timeout: float | None = None) -> None:
        """Waits until no request is under way."""
        if not self._native.drain(timeout):
            raise Timeout(f"requests are still under way after {timeout} s")

    def stop(self) -> None:
        """Fails all that is under way, and ends the workers."""
        self._stop()

    def stats(self) -> dict[str, StageStats]:
        return {fields[0]: StageStats(*fields) for fields in self._native.stats()}
