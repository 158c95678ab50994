"""Counts the arithmetic of a model's matrix products and direct convolutions.

The shapes come from ONNX Runtime's profile of the unoptimised graph. That covers sizes that depend
on data and only the branches that run, and owes nothing to Ingot.
"""

import json
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bench.engines import OnnxRuntime
from bench.rows import Row
from bench.zoo import staging_folder

Shape = list[int]


def _multiply_adds(operator: str, inputs: list[Shape], outputs: list[Shape]) -> int:
    match operator:
        case "Conv":
            return prod(outputs[0]) * prod(inputs[1][1:])
        case "ConvTranspose":
            return prod(inputs[0]) * prod(inputs[1][1:])
        case "MatMul":
            return prod(outputs[0]) * inputs[0][-1]
        case "Gemm":
            return prod(inputs[0]) * outputs[0][1]
        case "Attention":  # the sequence is the last axis but one in both of its layouts
            return (prod(inputs[0]) + prod(outputs[0])) * inputs[1][-2]
        case "LSTM" | "GRU" | "RNN":
            return prod(inputs[0][:2]) * (prod(inputs[1]) + prod(inputs[2]))
    return 0


def profile(row: Row) -> list[tuple[str, dict[str, Any]]]:
    """The name and record of each node that ran."""
    onnxruntime = OnnxRuntime().library
    with TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # The profile omits the shapes of weights that were packed.
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.log_severity_level = 3
        options.enable_profiling = True
        options.profile_file_prefix = f"{folder}/profile"
        session = onnxruntime.InferenceSession(row.model.path, options, ["CPUExecutionProvider"])
        session.run(None, row.sample())
        events = json.loads(Path(session.end_profiling()).read_bytes())
    nodes = (event for event in events if "input_type_shape" in event.get("args", {}))
    return [(node["name"].removesuffix("_kernel_time"), node["args"]) for node in nodes]


def _shapes(typed_shapes: list[dict[str, Shape]]) -> list[Shape]:
    return [shape for typed in typed_shapes for shape in typed.values()]


def count_flops(row: Row) -> int:
    cached = row.model.sample_path(row.label).with_suffix(".flops")
    if not cached.exists() or cached.stat().st_mtime < row.model.path.stat().st_mtime:
        total = 2 * sum(
            _multiply_adds(
                node["op_name"],
                _shapes(node["input_type_shape"]),
                _shapes(node["output_type_shape"]),
            )
            for _, node in profile(row)
        )
        with staging_folder() as folder:
            (folder / cached.name).write_text(f"{total}\n")
    return int(cached.read_text())
