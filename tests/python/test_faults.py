"""What befalls a process: kills, full disks, forks, signals and a lack of memory."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from textwrap import dedent

import pytest
from small_models import HEAD, assert_close, build, mlp, mlp_answer, normal

import ingot

PRELUDE = """
import os, resource, signal, threading, time
import numpy as np
import ingot
from small_models import assert_close, mlp, mlp_answer, normal

def check(model, rows=600):
    assert_close(model.run({"x": normal(rows, 24)})["y"], mlp_answer(normal(rows, 24)))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")


def python(script, status=0, **variables):
    command = [sys.executable, "-B", "-c", PRELUDE + dedent(script)]
    done = subprocess.run(command, env=os.environ | variables, timeout=120, capture_output=True)
    assert done.returncode == status, done.stderr.decode()


# Past this size a write fails, as on a full disk. Unless the signal is ignored, the process dies.
def after_4_kib(fault, action):
    handler = {"kill": "SIG_DFL", "full": "SIG_IGN"}[fault]
    return (
        f"signal.signal(signal.SIGXFSZ, signal.{handler})\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))\n" + action
    )


def test_a_kill_while_saving_leaves_the_old_file_whole():
    ingot.compile(mlp(head=-HEAD)).save("m.ingot")
    python(after_4_kib("kill", "ingot.compile(mlp()).save('m.ingot')"), -signal.SIGXFSZ)
    x = normal(2, 24)
    assert_close(ingot.load("m.ingot").run({"x": x})["y"], mlp_answer(x, head=-HEAD))


@pytest.mark.parametrize(("fault", "status"), [("kill", -signal.SIGXFSZ), ("full", 0)])
def test_a_failed_write_leaves_no_entry_in_the_cache(fault, status):
    cache = {"INGOT_CACHE_DIR": "cache", "INGOT_CACHE_SIZE": "1GiB"}
    python(after_4_kib(fault, "check(ingot.load(mlp()))"), status, **cache)
    assert not list(Path("cache").glob("*.ingot"))
    for partial in Path("cache").iterdir():
        os.utime(partial, (0, time.time() - 7200))
    python("check(ingot.load(mlp()))", **cache)
    assert [path.suffix for path in Path("cache").iterdir()] == [".ingot"]


def test_a_child_of_fork_runs_its_parents_model():
    python("""
        model = ingot.load(mlp(), threads=2)
        check(model)
        if (child := os.fork()) == 0:
            check(model)
            assert len(os.listdir("/proc/self/task")) == 2
        else:
            check(model)
            assert os.waitpid(child, 0)[1] == 0
    """)


def test_an_idle_model_uses_no_cpu():
    python("""
        model = ingot.load(mlp(), threads=4)
        check(model)
        def states():
            others = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
            return [open(f"/proc/self/task/{task}/schedstat").read() for task in others]
        before = None
        while before != (before := states()):  # until no worker has run for a while
            time.sleep(0.3)
        assert len(before) == 3
    """)


def test_a_model_works_on_after_an_allocation_fails():
    Path("m.onnx").write_bytes(
        build("""g (float[n, 1] x) => (y) {
            t = Transpose(x)  square = Add(x, t)  s = Softmax(square)  y = ReduceMax(s)
        }""")
    )
    python("""
        model = ingot.load("m.onnx", threads=2)
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        try:
            model.run({"x": np.zeros((50_000, 1), np.float32)})
            raise SystemExit("it ran")
        except ingot.Error as error:
            assert "out of memory" in str(error)
        assert model.run({"x": np.zeros((4, 1), np.float32)})["y"] == 0.25
    """)


COUNT = build("""g (int64 trips, float x) => (y) {
    y = Loop <body = body (int64 i, bool go, float sum) => (bool on, float more) {
        on = Identity(go)  more = Add(sum, x)
    }> (trips, , x)
}""")


@pytest.mark.parametrize("runner", ["model", "model.context()"])
def test_ctrl_c_ends_an_endless_loop(runner):
    Path("m.onnx").write_bytes(COUNT)
    python(f"""
        model = ingot.load("m.onnx")
        runner = {runner}
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            runner.run({{"trips": np.array(1 << 62), "x": np.float32(1)}})
        except KeyboardInterrupt:
            assert runner.run({{"trips": np.array(3), "x": np.float32(1)}})["y"] == 4
        else:
            raise SystemExit("it ended")
    """)
