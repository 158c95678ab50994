"""Times PyTorch modules in eager mode, on Inductor and on Ingot, all called as a module is."""

import os
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any

from bench.isolation import Isolated
from bench.report import table
from bench.tensors import Tensors, require_close
from bench.zoo import CACHE

MODULES = {"resnet50": "ResNet-50, 224x224", "bert-base": "BERT-base, 128 tokens"}

_EAGER, _INDUCTOR, _BACKEND, _WHOLE = _WAYS = "eager", "Inductor", "torch.compile", "ingot.compile"
_ROUNDS = 5


class _Trial:
    """One way to run one module, in a process of its own."""

    def __init__(self, name: str, way: str, threads: int) -> None:
        import torch

        import ingot
        from bench.export import pretrained
        from bench.export.network import as_arguments

        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        network = pretrained.bert() if name == "bert-base" else pretrained.cnn(name)
        module, arguments = network.module.eval(), as_arguments(network.samples[""])
        if way in (_EAGER, _INDUCTOR) and arguments[0].ndim == 4:
            module = module.to(memory_format=torch.channels_last)
            arguments = (arguments[0].contiguous(memory_format=torch.channels_last),)
        ways: dict[str, Any] = {
            _EAGER: lambda: module,
            _INDUCTOR: lambda: torch.compile(module),
            _BACKEND: lambda: torch.compile(module, backend="ingot"),
            _WHOLE: lambda: ingot.compile(module, arguments),
        }
        self._call = partial(ways[way](), *arguments)
        self._names = network.outputs

    def outputs(self) -> Tensors:
        results = self._call()
        tensors = results if len(self._names) > 1 else [results]
        return {name: x.numpy() for name, x in zip(self._names, tensors, strict=True)}

    def time(self, seconds: float) -> float:
        self._call()  # the others have emptied the caches
        deadline = perf_counter() + seconds
        durations: list[float] = []
        while not durations or perf_counter() < deadline:
            start = perf_counter()
            self._call()
            durations.append(perf_counter() - start)
        return median(durations)


def _race(name: str, threads: int, seconds: float) -> dict[str, float]:
    with ExitStack() as processes:
        trials = {
            way: processes.enter_context(Isolated(partial(_Trial, name, way, threads)))
            for way in _WAYS
        }
        expected = trials[_EAGER].call(_Trial.outputs)
        for way, trial in trials.items():
            print(f"{name}: {way}", file=sys.stderr)
            require_close(trial.call(_Trial.outputs), expected)
        share = seconds / _ROUNDS / len(trials)
        rounds = [[t.call(_Trial.time, share) for t in trials.values()] for _ in range(_ROUNDS)]
    return dict(zip(trials, map(median, zip(*rounds, strict=True)), strict=True))


def time_modules(names: Iterable[str], threads: int, seconds: float) -> None:
    # Freezing lets Inductor fold and pack weights, at the price of missing changes to them.
    os.environ["TORCHINDUCTOR_FREEZING"] = "1"
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(CACHE.resolve() / "inductor")
    lines = [[f"{threads} threads", *(f"{way} ms" for way in _WAYS), "vs eager", "vs Inductor"]]
    for name in names:
        times = _race(name, threads, seconds)
        speedups = [f"{times[peer] / times[_BACKEND]:.2f}x" for peer in (_EAGER, _INDUCTOR)]
        lines.append([MODULES[name], *(f"{times[way] * 1e3:.1f}" for way in _WAYS), *speedups])
    print(table(lines))
