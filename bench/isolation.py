"""An object in a process of its own, so that its crashes, memory and threads stay apart."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

Subject = TypeVar("Subject")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

TIMEOUT_SECONDS = 300


class EngineError(Exception):
    """An engine raised an error, crashed or hung."""


def _serve(connection: Connection, create: Callable[[], object]) -> None:
    subject = None
    while True:
        method, args, kwargs = connection.recv()
        try:
            subject = subject or create()
            connection.send((True, method(subject, *args, **kwargs)))
        except Exception as error:
            connection.send((False, f"{type(error).__name__}: {error}"))


class Isolated(Generic[Subject]):
    """The process is stopped between calls: a pool that spins would slow the next engine."""

    def __init__(self, create: Callable[[], Subject]) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, remote = context.Pipe()
        self._process = context.Process(target=_serve, args=(remote, create))
        self._process.start()
        remote.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()
        self._connection.close()

    def call(
        self,
        method: Callable[Concatenate[Subject, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        self._signal(signal.SIGCONT)
        succeeded, answer = self._exchange((method, args, kwargs))
        self._signal(signal.SIGSTOP)
        if not succeeded:
            raise EngineError(answer)
        result: Result = answer
        return result

    def _exchange(self, request: object) -> Any:
        try:
            self._connection.send(request)
            if self._connection.poll(TIMEOUT_SECONDS):
                return self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise EngineError(f"crashed with exit status {self._process.exitcode}") from None
        self._process.kill()
        raise EngineError(f"no answer in {TIMEOUT_SECONDS} s")

    def _signal(self, number: signal.Signals) -> None:
        if self._process.pid and self._process.is_alive():
            os.kill(self._process.pid, number)
