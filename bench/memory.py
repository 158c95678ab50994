"""Measures Ingot's memory and start-up, from a compiled file, beside its peers."""

import subprocess
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from time import perf_counter
from timeit import timeit

import numpy as np
import onnx

from bench.engines import Engine, Ingot, OnnxRuntime, OpenVino
from bench.isolation import Isolated
from bench.live_tensors import peak_live_bytes
from bench.report import table
from bench.rows import ROWS, Row
from bench.trial import Trial, private_bytes
from bench.zoo import CACHE

_STARTS = 3
_BOUND = ("resnet18", "resnet50", "mobilenetv2", "minilm-1x128")


@dataclass(frozen=True)
class _Footprint:
    start_up: float  # seconds to load and run once, less those of a steady run
    private: int


def _footprint(engine: Engine, row: Row, path: Path, threads: int) -> _Footprint:
    sample = row.sample()
    before, marks = private_bytes(), [perf_counter()]
    engine.load(path, threads, {name: array.shape for name, array in sample.items()})
    marks.append(perf_counter())
    for _ in range(3):
        engine.run(sample)
        marks.append(perf_counter())
    load, first, *steady = np.diff(marks)
    # On a long run, noise can make the first the fastest.
    return _Footprint(load + max(first - min(steady), 0), private_bytes() - before)


def _footprint_of(create: Callable[[], Engine], row: Row, path: Path, threads: int) -> _Footprint:
    """The best of a few new processes. The first fills the caches for the others."""
    found = []
    for _ in range(_STARTS):
        with Isolated(create) as process:
            found.append(process.call(_footprint, row, path, threads))
    return _Footprint(min(f.start_up for f in found), found[-1].private)


def _compiled(row: Row, folder: Path) -> Path:
    row.model.ensure_cached()
    with Isolated(Ingot) as compiler:
        compiler.call(Ingot.compile, row.model.path, folder / "model.ingot")
    return folder / "model.ingot"


def _workspace(engine: Engine, row: Row, path: Path, threads: int) -> int:
    model, sample = engine.library.load(path, threads), row.sample()
    context = model.context()
    context.run(sample)
    planned = model.memory({name: array.shape for name, array in sample.items()}).workspace
    return int(planned.nbytes + context.growable_nbytes)


def _measure_row(row: Row, threads: int, folder: Path) -> dict[str, tuple[float, float]]:
    """Ingot's figure and the one that it is compared with, in MB or ms."""
    path = _compiled(row, folder)
    ours = _footprint_of(Ingot, row, path, threads)
    peers = {
        name: _footprint_of(partial(kind, cache=cache), row, row.model.path, threads)
        for name, kind, cache in (
            ("onnxruntime", OnnxRuntime, None),
            ("openvino", OpenVino, None),
            ("onnxruntime's cache", OnnxRuntime, folder),
            ("openvino's cache", OpenVino, folder),
        )
    }
    figures = {}
    if peak := peak_live_bytes(row):
        with Isolated(Ingot) as process:
            workspace = process.call(_workspace, row, path, threads)
        figures["workspace MB : live tensors"] = workspace / 1e6, peak / 1e6
    for name in ("onnxruntime", "openvino"):
        figures[f"private MB : {name}"] = ours.private / 1e6, peers[name].private / 1e6
    for name in ("onnxruntime", "onnxruntime's cache", "openvino's cache"):
        figures[f"start-up ms : {name}"] = ours.start_up * 1e3, peers[name].start_up * 1e3
    return figures


def _rows_table(rows: Iterable[Row], threads: int) -> str:
    measured = {}
    for row in rows:
        print(row.name, file=sys.stderr, flush=True)
        with TemporaryDirectory(dir=CACHE) as folder:
            measured[row.name] = _measure_row(row, threads, Path(folder))
    if not measured:
        return ""
    titles = max(map(list, measured.values()), key=len)
    lines = [["Row", *titles]]
    for name, figures in measured.items():
        cells = ("{:.2f} : {:.1f}".format(*figures[t]) if t in figures else "-" for t in titles)
        lines.append([name, *cells])
    pairs = [[figures[t] for figures in measured.values() if t in figures] for t in titles]
    ratios = [[max(ours, 0.001) / theirs for ours, theirs in column] for column in pairs]
    lines.append(["Ratio, geometric mean", *(f"{geometric_mean(r):.3f}" for r in ratios)])
    lines.append(["Ratio, worst", *(f"{max(r):.3f}" for r in ratios)])
    return table(lines)


def _random_shapes(engine: Engine, path: Path, threads: int, part: int) -> int:
    """Private bytes after a hundred more shapes up to 16x512. Part 0 only loads."""
    if part == 0:
        before = private_bytes()
        engine.load(path, threads)
        return before
    sample = ROWS["minilm-16x256"].sample()
    for batch, length in np.random.default_rng(part).integers(1, (17, 513), (100, 2)):
        engine.run({name: np.tile(ids, 2)[:batch, :length] for name, ids in sample.items()})
    return private_bytes()


def _stream(path: Path, threads: int) -> str:
    with Isolated(Ingot) as process:
        before, *later = (process.call(_random_shapes, path, threads, part) for part in range(11))
    sizes = ", ".join(f"{(size - before) / 1e6:.1f}" for size in later)
    return f"MiniLM, private MB after each 100 of 1,000 random shapes up to 16x512: {sizes}."


def _share_of_file(_: Trial, path: Path) -> int:
    """The bytes of the file in this process, where a page that n processes map counts as 1/n."""
    mapping = Path("/proc/self/smaps").read_text().partition(str(path.resolve()))[2]
    return 1024 * int(mapping.partition("\nPss:")[2].split()[0])


def _four_processes(path: Path, threads: int) -> str:
    with ExitStack() as stack:
        create = partial(Trial, "ingot", ROWS["minilm-1x128"])
        processes = [stack.enter_context(Isolated(create)) for _ in range(4)]
        for process in processes:
            process.call(Trial.load, path, threads)
            process.call(Trial.first_run)
        # First, since the other call makes each process import this module and all that it needs.
        private = sum(process.call(Trial.private_bytes) for process in processes)
        shared = sum(process.call(_share_of_file, path) for process in processes)
    return (
        f"Four processes with MiniLM, whose file has {path.stat().st_size / 1e6:.1f} MB, together "
        f"hold {shared / 1e6:.1f} MB of the file and {private / 1e6:.1f} MB of private memory."
    )


def _bound_speed(engine: Engine, row: Row, threads: int) -> float:
    """The speed on weights that are read in place, over that on packed ones."""
    path, sample = row.model.path, row.sample()
    bound = engine.library.compile(path, unbound=["*"], threads=threads)
    arrays = {w.name: onnx.numpy_helper.to_array(w) for w in onnx.load(path).graph.initializer}
    bound.bind({weight.name: arrays[weight.name] for weight in bound.unbound_weights})
    runs = [partial(model.run, sample) for model in (bound, engine.library.load(path, threads))]
    in_place, packed = np.min([[timeit(run, number=1) for run in runs] for _ in range(10)], axis=0)
    return float(packed / in_place)


def _bound_weights(rows: Iterable[Row], threads: int) -> str:
    speeds = []
    for row in rows:
        with Isolated(Ingot) as process:
            speeds.append(f"{row.name} {process.call(_bound_speed, row, threads):.2f}")
    return f"The speed with all weights bound and unpacked, over compiled in: {', '.join(speeds)}."


def _library_size(folder: Path) -> str:
    build = Path(import_module("ingot").__path__[0]).parents[1]
    subprocess.run(["ninja", "-C", build, "--quiet", "ingot_shared_runtime"], check=True)
    stripped = folder / "stripped.so"
    subprocess.run(["strip", "-o", stripped, build / "lib/libingot-runtime.so"], check=True)
    return f"The runtime-only library, stripped, has {stripped.stat().st_size / 1e6:.2f} MB."


def measure_memory(rows: list[Row], threads: int) -> None:
    print(f"With {threads} threads. Each cell has Ingot's figure, then the other.\n")
    print(_rows_table((row for row in rows if not row.stream), threads), end="\n\n", flush=True)
    if bound := [row for row in rows if row.name in _BOUND]:
        print(_bound_weights(bound, threads))
    with TemporaryDirectory(dir=CACHE) as name:
        print(_library_size(Path(name)))
        if ROWS["minilm-stream"] in rows:
            path = _compiled(ROWS["minilm-stream"], Path(name))
            print(_four_processes(path, threads), _stream(path, threads), sep="\n")
