"""Runs packages that were written for onnxruntime on it and on Ingot, and compares the answers."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from statistics import median
from textwrap import shorten
from time import perf_counter
from typing import Any

import numpy as np

from bench.dropin.jobs import JOBS, Answer
from bench.isolation import EngineError, Isolated
from bench.report import table
from bench.tensors import MismatchError, require_close

_ROUNDS = 5


class _Worker:
    def __init__(self, job: str, material: Any, *, on_ingot: bool) -> None:
        if on_ingot:
            import_module("ingot.ort").install()
        self._work: Callable[[], Answer] = JOBS[job].start(material)

    def run(self) -> tuple[Answer, float]:
        start = perf_counter()
        answer = self._work()
        return answer, perf_counter() - start


def _compare(job: str) -> list[str]:
    material = JOBS[job].prepare()
    with ExitStack() as stack:
        workers = [
            stack.enter_context(Isolated(partial(_Worker, job, material, on_ingot=on_ingot)))
            for on_ingot in (True, False)
        ]
        ours, theirs = (worker.call(_Worker.run)[0] for worker in workers)
        if not theirs.verdict or ours.verdict != theirs.verdict:
            raise MismatchError(f"answered {ours.verdict!r}, and onnxruntime {theirs.verdict!r}")
        error = require_close(*({"numbers": np.asarray(a.numbers)} for a in (ours, theirs)))
        rounds = [[worker.call(_Worker.run)[1] for worker in workers] for _ in range(_ROUNDS)]
    our_time, their_time = map(median, zip(*rounds, strict=True))
    return [
        f"{job}: {shorten(ours.verdict, 60)}",
        f"{error:.1e}",
        f"{our_time * 1e3:.1f}",
        f"{their_time * 1e3:.1f}",
        f"{their_time / our_time:.2f}x",
    ]


def compare(jobs: list[str]) -> bool:
    """Prints a table, and returns whether every answer was the same."""
    lines = [["Job and answer", "error", "ingot ms", "onnxruntime ms", "vs onnxruntime"]]
    failures = []
    for job in jobs:
        try:
            lines.append(_compare(job))
        except (EngineError, MismatchError) as error:
            failures.append(f"- {job} fails: {error}")
    print("Times are of the whole job, with the package's own code and its choice of threads.\n")
    print(table(lines), *failures, sep="\n")
    return not failures
