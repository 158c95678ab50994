"""Measures how the cost of compiling grows with the nodes and the weights of a model."""

import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from bench.report import table
from bench.zoo import CACHE

_NODE_COUNTS = (5_000, 50_000)
_GIGABYTES = (0.3, 3)
_SIDE = 4096  # of a matrix of weights

# Takes a count n, and gives n copies of some nodes that lead from v0 to y.
Nodes = Callable[[int], str]


def _repeated(text: str) -> Nodes:
    return lambda n: " ".join(text.format(i=i, next=i + 1, back=n - 1 - i) for i in range(n))


def _chain(text: str) -> Nodes:
    return lambda n: f"{_repeated(text)(n)} y = Identity(v{n})"


def _skips(n: int) -> str:
    down = _repeated("v{next} = Softmax(v{i})")(n)
    up = _repeated("s{i} = Add(u{i}, v{back})  u{next} = Softmax(s{i})")(n)
    return f"{down} u0 = Neg(v{n}) {up} y = Identity(u{n})"


def _wide(n: int) -> str:
    parts = _repeated("c{i} = Constant <value_float = {i}.0> ()  a{i} = Add(v0, c{i})")(n)
    return f"{parts} y = Concat <axis = 1> ({', '.join(f'a{i}' for i in range(n))})"


def _sequence(n: int) -> str:
    inserts = _repeated("s{next} = SequenceInsert(s{i}, v0)")(n)
    return f"s0 = SequenceEmpty() {inserts} y = ConcatFromSequence <axis = 0> (s{n})"


# Each with the nodes of one copy. None stands for the model with large weights.
GRAPHS: dict[str, tuple[Nodes, int] | None] = {
    "elementwise": (_chain("a{i} = Add(v{i}, w1)  v{next} = Tanh(a{i})"), 2),
    "layers": (
        _chain(
            "p{i} = MatMul(v{i}, w2)  s{i} = Add(p{i}, v{i})  "
            "n{i} = LayerNormalization(s{i}, w1)  v{next} = Relu(n{i})"
        ),
        4,
    ),
    "nested-skips": (_skips, 3),
    "one-wide-concat": (_wide, 2),
    "branches": (
        _chain(
            "v{next} = If <then_branch = a () => (t{i}) {{ t{i} = Neg(v{i}) }},"
            "else_branch = b () => (e{i}) {{ e{i} = Abs(v{i}) }}> (flag)"
        ),
        3,
    ),
    "one-long-sequence": (_sequence, 1),
    "weights": None,
}


def _parsed(width: int, nodes: str) -> onnx.ModelProto:
    head = (
        f'<ir_version: 10, opset_import: ["": 21]> g (float[batch, {width}] v0, bool flag) => (y)'
    )
    return onnx.parser.parse_model(f"{head} {{ {nodes} }}")


def _write_graph(nodes: str, path: Path) -> None:
    model, random = _parsed(16, nodes), np.random.default_rng(0)
    for name, shape in (("w1", (16,)), ("w2", (16, 16))):
        weights = random.standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, path)


def _write_weights(gigabytes: float, path: Path) -> None:
    matrix = np.random.default_rng(0).standard_normal((_SIDE, _SIDE), np.float32)
    layers = round(gigabytes * 1e9 / matrix.nbytes)
    model = _parsed(_SIDE, _chain("p{i} = MatMul(v{i}, w{i})  v{next} = Relu(p{i})")(layers))
    with (path.parent / "data").open("wb") as data:
        for layer in range(layers):
            tensor = model.graph.initializer.add(name=f"w{layer}", dims=matrix.shape)
            tensor.data_type, tensor.data_location = tensor.FLOAT, tensor.EXTERNAL
            tensor.external_data.add(key="location", value="data")
            tensor.external_data.add(key="offset", value=str(data.tell()))
            matrix[0, 0] = layer  # or equal weights would be stored once
            matrix.tofile(data)
    path.write_bytes(model.SerializeToString())


# A child's peak memory starts at its parent's, so a small process stands between.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(f"{used.ru_utime + used.ru_stime:.2f} s, {used.ru_maxrss * 1024 / 1e6:,.0f} MB")
"""


def _cost(path: Path) -> str:
    command = ["ingot", "compile", str(path), "-o", str(path.with_suffix(".ingot"))]
    return subprocess.check_output([sys.executable, "-c", _MEASURE, *command], text=True).strip()


def measure_scale(graphs: Mapping[str, tuple[Nodes, int] | None]) -> None:
    """Prints the CPU time and the peak resident memory of `ingot compile`."""
    lines = [["Model", "5,000 nodes, or 0.3 GB", "50,000 nodes, or 3 GB"]]
    for name, graph in graphs.items():
        lines.append([name])
        for nodes, gigabytes in zip(_NODE_COUNTS, _GIGABYTES, strict=True):
            with TemporaryDirectory(dir=CACHE) as folder:
                path = Path(folder) / "model.onnx"
                if graph is None:
                    _write_weights(gigabytes, path)
                else:
                    _write_graph(graph[0](nodes // graph[1]), path)
                lines[-1].append(_cost(path))
    print(table(lines))
