"""Where the Python stages of a flow run: on its own threads, in processes, or in Ray's actors."""

import io
import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ingot import _native
from ingot._arrays import Array
from ingot._errors import InvalidArgument, RunError, WorkerLost, describe

Function = Callable[..., Any]


@dataclass(frozen=True)
class Recipe:
    """All that a replica needs to know of its stage."""

    function: Function
    is_class: bool = False
    keyed: bool = False
    spreads: bool = False  # an item is a tuple of arguments
    emits: bool = False
    batches: bool = False


class Replica:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._instances: dict[str, Function] = {}

    def call(self, key: str, item: Any) -> Any:
        recipe = self._recipe
        function = recipe.function
        if recipe.is_class:
            key = key if recipe.keyed else ""
            if key not in self._instances:
                self._instances[key] = function()
            function = self._instances[key]
        result = function(*item) if recipe.spreads else function(item)
        if recipe.emits:
            return iter(result)
        return list(result) if recipe.batches else result

    def forget(self, key: str) -> None:
        self._instances.pop(key, None)


class Threads:
    def __init__(self, recipe: Recipe, replicas: int) -> None:
        self._replicas = [Replica(recipe) for _ in range(replicas)]

    def run(self, replica: int, request: int, key: str, item: Any) -> Any:
        return self._replicas[replica].call(key, item)

    def forget(self, replica: int, key: str) -> None:
        self._replicas[replica].forget(key)


def _dumps(value: Any) -> bytes:
    import cloudpickle

    return bytes(cloudpickle.dumps(value))


def _portable(error: Exception) -> Exception:
    """One that survives pickling, with its traceback as a note."""
    note = "".join(["In the worker:\n", *traceback.format_tb(error.__traceback__)]).rstrip()
    try:
        error = pickle.loads(_dumps(error))
    except Exception:
        error = RunError(describe(error))
    error.add_note(note)
    return error


class Worker:
    """A replica at the far end of a link."""

    def answer(self, method: str, *arguments: Any) -> tuple[Any, Exception | None]:
        try:
            return getattr(self, method)(*arguments), None
        except Exception as error:
            return None, _portable(error)

    def set_up(self, pickled: bytes) -> None:
        self._recipe: Recipe = pickle.loads(pickled)
        self._replica = Replica(self._recipe)

    def call(self, key: str, item: Any) -> Any:
        result = self._replica.call(key, item)
        if not self._recipe.emits:
            return result
        self._items = result
        return self.advance()

    def advance(self) -> list[Any]:
        """The next item, or none after the last."""
        for item in self._items:
            return [item]
        return []

    def forget(self, key: str) -> None:
        self._replica.forget(key)


class Link(Protocol):
    def ask(self, request: int, *message: Any) -> tuple[Any, Exception | None]:
        """What `Worker.answer` gives for the message. Raises WorkerLost."""

    def close(self, *, at_once: bool) -> None: ...


def _shared_array(name: str) -> Array:
    """Stands in a pickle for an array that travels beside it."""
    raise pickle.UnpicklingError(f"{name} is missing")


class _Packer:
    """Turns any value into a dict of arrays: its own, and a pickle of the rest."""

    def __init__(self) -> None:
        import cloudpickle

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def reducer_override(self, value: Any) -> Any:
                if type(value) is not np.ndarray or not _native.is_tensor(value):
                    return super().reducer_override(value)
                name = f"array {len(self.arrays)}"
                self.arrays[name] = value
                return _shared_array, (name,)

        self._pickler = Pickler

    def pack(self, value: Any) -> dict[str, Array]:
        pickler = self._pickler(file := io.BytesIO())
        arrays = pickler.arrays = dict[str, Array]()
        pickler.dump(value)
        return {**arrays, "pickle": np.frombuffer(file.getvalue(), np.uint8)}


class _Unpacker(pickle.Unpickler):
    def __init__(self, arrays: dict[str, Array]) -> None:
        super().__init__(io.BytesIO(arrays["pickle"].data))
        self._arrays = arrays

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _shared_array.__name__):
            return self._arrays.__getitem__
        return super().find_class(module, name)


_START = "import sys; sys.path[:] = sys.argv[1:]; from ingot._workers import serve; serve()"


def serve() -> None:
    worker, packer = Worker(), _Packer()
    _native.serve_parent(lambda arrays: packer.pack(worker.answer(*_Unpacker(arrays).load())))


class ProcessLink:
    def __init__(self) -> None:
        self._packer = _Packer()
        command = [sys.executable, "-u", "-c", _START, *map(str, sys.path)]
        self._process: _native.WorkerProcess | None = _native.WorkerProcess(command)

    def ask(self, request: int, *message: Any) -> Any:
        if self._process is None:
            raise WorkerLost("its worker process was ended", True)
        return _Unpacker(self._process.call(request, self._packer.pack(message))).load()

    def close(self, *, at_once: bool) -> None:
        process, self._process = self._process, None
        if process and at_once:
            process.kill()


class RayLink:
    def __init__(self, options: dict[str, Any]) -> None:
        import ray

        if not ray.is_initialized():
            raise InvalidArgument("call ray.init() before starting a flow on Ray")
        options = {"scheduling_strategy": "SPREAD", **options}
        self._actor: Any = ray.remote(Worker).options(**options).remote()

    def ask(self, request: int, *message: Any) -> Any:
        import ray

        try:
            return ray.get(self._actor.answer.remote(*message))
        except (ray.exceptions.RayActorError, ray.exceptions.ObjectLostError) as error:
            raise WorkerLost(f"its actor was lost: {error}", False) from None

    def close(self, *, at_once: bool) -> None:
        import ray

        if ray.is_initialized():
            ray.kill(self._actor)


class Workers:
    """Keeps a worker for each replica. The flow decides what becomes of a lost one's items."""

    def __init__(self, recipe: Recipe, replicas: int, connect: Callable[[], Link]) -> None:
        self._emits = recipe.emits
        self._pickled = _dumps(recipe)
        self._connect = connect
        self._replicas = replicas
        self._links: list[Link] = []
        self._is_set_up = [False] * replicas
        self._lock = threading.Lock()
        self._is_closed = False

    def start(self) -> None:
        self._links.extend(self._connect() for _ in range(self._replicas))

    def close(self, *, at_once: bool) -> None:
        with self._lock:
            self._is_closed = True
        for link in self._links:
            link.close(at_once=at_once)

    def run(self, replica: int, request: int, key: str, item: Any) -> Any:
        if not self._is_set_up[replica]:
            self._ask(replica, request, "set_up", self._pickled)
            self._is_set_up[replica] = True
        result = self._ask(replica, request, "call", key, item)
        return self._items(replica, request, result) if self._emits else result

    def forget(self, replica: int, key: str) -> None:
        if self._is_set_up[replica]:
            self._ask(replica, 0, "forget", key)

    def _items(self, replica: int, request: int, ready: list[Any]) -> Iterator[Any]:
        while ready:
            yield ready[0]
            ready = self._ask(replica, request, "advance")

    def _ask(self, replica: int, request: int, *message: Any) -> Any:
        try:
            result, error = self._links[replica].ask(request, *message)
        except WorkerLost:
            self._links[replica].close(at_once=True)
            self._is_set_up[replica] = False
            with self._lock:
                if not self._is_closed:
                    self._links[replica] = self._connect()
            raise
        if error:
            raise error
        return result
