"""Measures flows against their targets."""

import multiprocessing
import os
import random
import re
import signal
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median
from threading import Thread
from time import perf_counter
from typing import Any

import numpy as np

from bench.dropin.jobs import scanned_pages
from bench.isolation import Isolated
from bench.report import table
from bench.tensors import MismatchError
from ingot.flow import Flow, Graph

# What was measured, the figure, the target, and whether it is met.
Line = tuple[str, str, str, bool]

_ROUNDS = 3


def _in_processes(function: Callable[[Any], Any], replicas: int = 1) -> Flow:
    graph = Graph()
    graph.output(graph.add(function, graph.input(), name="work", processes=True, replicas=replicas))
    return Flow(graph)


def _messages() -> Iterator[Line]:
    def millions(*queue: str) -> float:
        runs = (subprocess.check_output(["ingot_flow_messages", *queue]) for _ in range(5))
        return median(map(float, runs)) / 1e6

    rate = millions("256")
    figure = f"{rate:.1f} million a second, and {millions():.1f} with default queues"
    yield "Small messages through three C++ stages, `queue=256`", figure, "1 million", rate >= 1


def _echo(inbox: Any, outbox: Any) -> None:
    while (array := inbox.get()) is not None:
        outbox.put(array)


def _round_trip() -> Iterator[Line]:
    array = np.random.default_rng(0).random(1 << 20, np.float32)

    def seconds(trip: Callable[[Any], Any]) -> float:
        start = perf_counter()
        result = trip(array)
        elapsed = perf_counter() - start
        if not np.array_equal(result, array):
            raise MismatchError("the array came back changed")
        return elapsed

    def through_queues(array: Any) -> Any:
        there.put(array)
        return back.get()

    context = multiprocessing.get_context("spawn")
    there, back = context.Queue(), context.Queue()
    (process := context.Process(target=_echo, args=(there, back), daemon=True)).start()
    with _in_processes(lambda array: array) as flow:
        rounds = [
            [median(seconds(trip) for _ in range(40)) for trip in (flow.run, through_queues)]
            for _ in range(_ROUNDS)
        ]
    there.put(None)
    process.join()
    ours, theirs = map(median, zip(*rounds, strict=True))
    figure = f"{theirs / ours:.1f}x: {ours * 1e3:.2f} ms against {theirs * 1e3:.1f}"
    what = "4 MB to a worker process and back, against `multiprocessing.Queue`"
    yield what, figure, "10x", theirs / ours >= 10


def _resident_megabytes() -> float:
    (kilobytes,) = re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) / 1e3


def _kills() -> Iterator[Line]:
    requests = 100_000
    answers = np.zeros(requests, np.int8)
    answers[:] = 0  # so that its pages do not count as growth
    counts = Counter[str]()
    memory = []
    chance = random.Random(0)

    def feed() -> None:
        for number in range(requests):
            flow.feed(np.full(256, number))
        flow.close()

    with _in_processes(lambda array: (os.getpid(), array + 1), replicas=2) as flow:
        Thread(target=feed).start()
        for result in flow:
            answers[result.id] += 1
            if result.error:
                counts["failed"] += 1
                continue
            worker, array = result.value
            counts["wrong"] += int((array != result.id + 1).any())
            if chance.random() < 1 / 2000 and _is_child(worker):
                os.kill(worker, signal.SIGKILL)
            if result.id % 1000 == 0:
                memory.append(_resident_megabytes())
    once = int((answers == 1).sum()) - counts["wrong"]
    kills = flow.stats()["work"].restarts
    figure = f"{once:,} answered once, {counts['failed']} of them as failures; {kills} kills"
    yield f"{requests:,} requests with workers killed at random", figure, "all", once == requests
    growth = max(memory[10:]) - max(memory[:10])
    yield "Growth of memory after the first tenth of those", f"{growth:.1f} MB", "flat", growth < 2


def _is_child(pid: int) -> bool:
    with suppress(ChildProcessError):
        return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None
    return False


class _Reader:
    def __init__(self, kind: str) -> None:
        self._read: Callable[[list[Any]], Iterator[list[str]]]
        if kind == "flow":
            graph = import_module("examples.ocr.read_pages").reader()
            self._read = Flow(graph, capacity=16).map
            return
        if kind == "Ingot":
            import_module("ingot.ort").install()
        reader = import_module("rapidocr").RapidOCR(params={"Global.log_level": "error"})
        self._read = partial(map, lambda page: list(reader(page).txts or ()))

    def read(self, pages: list[Any]) -> tuple[list[list[str]], float]:
        start = perf_counter()
        text = list(self._read(pages))
        return text, perf_counter() - start


def _ocr() -> Iterator[Line]:
    pages = [*scanned_pages(), np.full((64, 64, 3), 255, np.uint8)]
    kinds = ["flow", "onnxruntime", "Ingot"]
    with ExitStack() as stack:
        readers = [stack.enter_context(Isolated(partial(_Reader, kind))) for kind in kinds]
        texts = [reader.call(partial(_Reader.read, pages=pages))[0] for reader in readers]
        work = partial(_Reader.read, pages=pages * 3)
        rounds = [[reader.call(work)[1] for reader in readers] for _ in range(_ROUNDS)]
    ours, *others = (len(pages) * 3 / median(times) for times in zip(*rounds, strict=True))
    for kind, theirs, text in zip(kinds[1:], others, texts[1:], strict=True):
        is_same = any(text) and text == texts[0]
        figure = f"{ours / theirs:.2f}x: {ours:.1f} pages a second against {theirs:.1f}"
        figure += ", same text" if is_same else ", other text"
        what = f"OCR, against RapidOCR's loop on {kind}"
        if kind == "onnxruntime":
            yield what, figure, "faster", is_same and ours > theirs
        else:  # which tells the flow's share of the gain from the engine's
            yield what, figure, "same text", is_same


MEASURES = {"messages": _messages, "round-trip": _round_trip, "kills": _kills, "ocr": _ocr}


def measure_flows(names: list[str]) -> bool:
    """Prints a table, and returns whether every target is met."""
    lines = [line for name in names for line in MEASURES[name]()]
    cells = [[*line[:3], "yes" if line[3] else "no"] for line in lines]
    print(table([["Measure", "Result", "Target", "Met"], *cells]))
    return all(line[3] for line in lines)
