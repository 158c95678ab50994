"""Worker processes: what crosses to them, and what happens when they or their parent die."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from test_flow import one_stage

import ingot
from ingot.flow import Flow, RequestFailed


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def await_end(pid):
    deadline = time.monotonic() + 20
    while is_running(pid):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_values_cross_unchanged():
    large = np.arange(300_000.0).reshape(300, -1)
    arrays = [large, large.T, large[::7], np.zeros((0, 3), bool), np.array(7, np.int8)]
    arrays += [np.ones(3, ml_dtypes.bfloat16), np.array(["a", None]), np.ones(2, np.complex64)]
    with Flow(one_stage(lambda x: x, processes=True)) as flow:
        kept = [flow.run({"arrays": arrays, "n": n}) for n in range(20)]
        with pytest.raises(RequestFailed, match="rank 17 is past the limit of 16"):
            flow.run(np.zeros([1] * 17))
        with pytest.raises(RequestFailed, match="cannot pickle"):
            flow.run(threading.Lock())
        assert flow.run(None) is None
    for n, result in enumerate(kept):
        assert result["n"] == n
        for actual, expected in zip(result["arrays"], arrays, strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_function_that_cannot_cross_is_refused():
    lock = threading.Lock()
    with pytest.raises(ingot.InvalidArgument, match='stage "only" cannot be sent'):
        Flow(one_stage(lambda x: lock, processes=True))


def test_a_killed_workers_batch_is_retried_and_the_culprit_named(tmp_path):
    def fragile(batch):
        if "always" in batch:
            os._exit(7)
        if "once" in batch and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return [os.getpid()] * len(batch)

    with Flow(one_stage(fragile, processes=True, batch=3, wait=3600, retries=1)) as flow:
        once, always, never = flow.map(["once", "always", "never"], errors=True)
    assert str(always) == 'request 1: stage "only": its worker process exited with status 7'
    assert flow.stats()["only"].restarts == 4
    assert not Path(f"/proc/{once}").exists()
    assert not Path(f"/proc/{never}").exists()


def test_state_that_died_is_not_silently_replaced():
    class Counter:
        count = 0

        def __call__(self, _):
            self.count += 1
            return self.count, os.getpid()

    with Flow(one_stage(Counter, processes=True, keyed=True, retries=0)) as flow:
        _, pid = flow.run(None, key="old")
        os.kill(pid, signal.SIGKILL)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        assert flow.run(None, key="new")[0] == 1
        with pytest.raises(RequestFailed, match='the state of stream "old" died'):
            flow.run(None, key="old")
        flow.end_stream("old")
        assert flow.run(None, key="old")[0] == 1


def test_a_worker_that_dies_after_emitting_repeats_nothing():
    def half(_):
        yield 1
        os._exit(1)

    with Flow(one_stage(half, processes=True)) as flow:
        assert "exited with status 1" in str(flow.submit(0).result().error)
    assert flow.stats()["only"].restarts == 1


STUCK = """
import os, subprocess, time
from ingot.flow import Flow, Graph

def stuck(_):
    print(os.getpid(), subprocess.Popen(["sleep", "600"]).pid, flush=True)
    time.sleep(600)

def busy(_):
    while True:
        time.sleep(0.001)

graph = Graph()
x = graph.input()
graph.output(graph.add(stuck, x, processes=True), "far")
graph.output(graph.add(busy, x), "near")
with Flow(graph) as flow:
    flow.run(0)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_the_parent(number):
    def heed_interrupts():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", STUCK], preexec_fn=heed_interrupts, **pipes) as p:
        descendants = list(map(int, p.stdout.readline().split()))
        assert len(descendants) == 2
        p.send_signal(number)
        assert p.wait(20) == -number
        for pid in descendants:
            await_end(pid)
        assert p.stderr.read().count("KeyboardInterrupt") == (number == signal.SIGINT)
