"""The peak of live tensors in a model's unfused graph, with shapes from ONNX Runtime's profile."""

from math import prod

import numpy as np
import onnx

from bench.flops import profile
from bench.rows import Row


def _nbytes(typed_shape: dict[str, list[int]]) -> int:
    ((name, shape),) = typed_shape.items()
    return prod(shape) * np.dtype("float32" if name == "float" else name).itemsize


def peak_live_bytes(row: Row) -> int | None:
    """In the file's order, without inputs, outputs and constants. None if there are subgraphs."""
    graph = onnx.load(row.model.path, load_external_data=False).graph
    if any(node.op_type in ("If", "Loop", "Scan") for node in graph.node):
        return None
    results = {name: record["output_type_shape"] for name, record in profile(row)}
    last_reader = {name: index for index, node in enumerate(graph.node) for name in node.input}
    outputs = {output.name for output in graph.output}
    varying = {value.name for value in graph.input} - {value.name for value in graph.initializer}
    live: dict[str, int] = {}
    peak = 0
    for index, node in enumerate(graph.node):
        if varying.isdisjoint(node.input):
            continue
        varying.update(node.output)
        # What ONNX Runtime expands from a function, such as HardSwish, keeps its input's size.
        sizes = [*map(_nbytes, results.get(node.name, []))] or [live.get(node.input[0], 0)]
        live |= {n: size for n, size in zip(node.output, sizes, strict=False) if n not in outputs}
        peak = max(peak, sum(live.values()))
        live = {name: size for name, size in live.items() if last_reader.get(name, 0) > index}
    return peak
