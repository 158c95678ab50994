"""usage: seeds.py FUZZER FOLDER. Writes the inputs from which that fuzzer starts."""

import io
import json
import struct
import sys
import tempfile
from contextlib import suppress
from hashlib import sha1
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import ingot

sys.path.append(str(Path(__file__).parents[1] / "python"))
from oracles import ints, normal, parse
from test_decoding import CACHE, decoder, grouped_attention

NODE_TESTS = Path(onnx.__file__).parent / "backend/test/data/node"


def standard_models():
    """ONNX's node tests, one for each use of an operator. Integer inputs, which tend to be shapes
    and axes, become constants, and in some the first input's sizes become symbols."""
    seen = set()
    for path in sorted(NODE_TESTS.glob("*/model.onnx")):
        model = onnx.load(path)
        graph = model.graph
        uses = [(n.op_type, len(n.input), [(a.name, a.s) for a in n.attribute]) for n in graph.node]
        if "expanded" in path.parent.name or str(uses) in seen:
            continue
        seen.add(str(uses))
        graph.name = "g"
        for index, value in reversed(list(enumerate(graph.input))[1:]):
            if value.type.tensor_type.elem_type in (onnx.TensorProto.INT32, onnx.TensorProto.INT64):
                tensor = onnx.load_tensor(path.parent / f"test_data_set_0/input_{index}.pb")
                array = numpy_helper.to_array(tensor)
                graph.initializer.append(numpy_helper.from_array(array, value.name))
                del graph.input[index]
        for value in graph.output:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
        if graph.input and len(seen) % 3 == 0:
            for axis, dim in enumerate(graph.input[0].type.tensor_type.shape.dim):
                dim.dim_param = f"d{axis}"
        yield model


def convolutions(channels, size, taps=3):
    return parse(
        f"""g (float[1, {channels}, {size}, {size}] x) => (float[] y) {{
        a = Conv<pads = [1, 1, 1, 1]>(x, dense, bias)
        b = Relu(a)
        c = Conv<group = {channels}, strides = [2, 2]>(b, depthwise)
        d = Conv<group = 2>(c, grouped)
        y = MaxPool<kernel_shape = [2, 2]>(d)
    }}""",
        dense=normal(channels, channels, taps, taps),
        bias=normal(channels),
        depthwise=normal(channels, 1, 3, 3),
        grouped=normal(6, channels // 2, 1, 1),
    )


def product(depth, columns):
    text = f"g (float[n, 40, {depth}] x) => (float[] y) {{ a = MatMul(x, w) y = Gelu(a) }}"
    return parse(text, w=normal(depth, columns))


def quantised(operator, shape, weights):
    return parse(
        f"""g (float{shape} x) => (float[] y) {{
        q, scale, zero = DynamicQuantizeLinear(x)
        sums = {operator}(q, w, zero)
        real = Cast<to = 1>(sums)
        y = Mul(real, scale)
    }}""",
        w=np.int8(normal(*weights) * 30),
    )


def requantised():
    return parse(
        """g (uint8[n, 20, 5, 5] x) => (uint8[] y) {
        a = DequantizeLinear(x, scale, zero)
        real = DequantizeLinear(w, scale)
        b = Conv<pads = [1, 1, 1, 1]>(a, real)
        c = QuantizeLinear(b, scale, zero)
        d = DequantizeLinear(c, scale, zero)
        e = Conv<pads = [1, 1, 1, 1]>(d, real)
        f = QuantizeLinear(e, scale, zero)
        g = DequantizeLinear(f, scale, zero)
        sum = Add(g, d)
        h = QuantizeLinear(sum, scale, zero)
        i = DequantizeLinear(h, scale, zero)
        j = MaxPool<kernel_shape = [2, 2]>(i)
        k = Relu(j)
        y = QuantizeLinear(k, scale, zero)
    }""",
        w=np.int8(normal(20, 20, 3, 3) * 30),
        scale=np.float32(0.1),
        zero=np.uint8(100),
    )


def quantised_lstm():
    return parse(
        """g (float[n, 2, 5] x) => (float[] y) {
        y = com.microsoft.DynamicQuantizeLSTM<hidden_size = 5>(
            x, w, w, "", "", "", "", "", scale, zero, scale, zero)
    }""",
        w=np.int8(normal(1, 5, 20) * 30),
        scale=np.float32([0.02]),
        zero=np.int8([3]),
    )


def tuned_models():
    """With options, for what only constant weights, sizes or options bring about."""
    for options in ({}, {"precision": "fast"}):
        for channels, size in [(4, 9), (32, 24), (64, 8)]:
            yield convolutions(channels, size), options
        yield convolutions(64, 12, taps=2), options
        yield product(10, 20), options
        yield product(130, 200), options
    yield convolutions(32, 12), {"unbound": "dense"}
    yield product(10, 20), {"dims": {"n": (1, 64)}, "max_workspace": 50_000}
    yield quantised("MatMulInteger", "[n, 10]", (10, 20)), {}
    yield quantised("ConvInteger<pads = [1, 1, 1, 1]>", "[n, 6, 5, 5]", (20, 6, 3, 3)), {}
    yield quantised("ConvInteger", "[n, 64, 18, 18]", (32, 64, 3, 3)), {}
    yield requantised(), {}
    yield quantised_lstm(), {}
    for weights in ("int4", "int8"):
        yield product(70, 40), {"weights": weights}
    stateful = {"states": CACHE, "dims": {"batch": 1}}
    yield decoder(), stateful | {"weights": "int4", "precision": "fast"}
    yield decoder(), stateful | {"weights": "int8"}
    yield grouped_attention(3), stateful
    yield grouped_attention(-1), {"precision": "fast"}
    text = """g (float[n, 2, 40, 16] x) => (float[] y) {
        across = Transpose<perm = [0, 1, 3, 2]>(x)
        scores = MatMul(x, across)
        weights = Softmax(scores)
        y = MatMul(weights, x)
    }"""
    yield parse(text), {"precision": "fast"}
    text = """g (float[n, 2] x, float[past, 2] seen) => (float[] sum, float[] all) {
        all = Concat<axis = 0>(seen, x)
        sum = ReduceSum(all, axes)
    }"""
    yield parse(text, axes=ints(0)), {"states": {"seen": "all"}}


def onnx_seeds():
    for model in [*standard_models(), *(model for model, _ in tuned_models())]:
        yield model.SerializeToString()


def loader_seeds():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "m.ingot")
        for model in standard_models():
            with suppress(ingot.Error):
                ingot.compile(model.SerializeToString(), threads=1).save(path)
                yield path.read_bytes()
        for model, options in tuned_models():
            ingot.compile(model.SerializeToString(), threads=1, **options).save(path)
            yield path.read_bytes()


def npy_seeds():
    arrays = [np.ones((2, 3), dtype) for dtype in ("<f4", ">i8", "?", "<f2", "u1")]
    for array in [*arrays, arrays[0].T, np.array(1.5), np.ones((0, 2))]:
        for version in [(1, 0), (2, 0)]:
            np.lib.format.write_array(file := io.BytesIO(), array, version)
            yield file.getvalue()
    np.savez(file := io.BytesIO(), *arrays[:2])
    yield file.getvalue()


def wire_seeds():
    """Messages of float32 tensors that share a name and data, and then their count."""
    for dims in [(), (2, 3), (0, 4)]:
        for count in (1, 2):
            name, size, shape = 320 * count, 4 * int(np.prod(dims)), [*dims, *[0] * 16][:16]
            fields = [b"INGT", 1, 0, 0, 0, len(dims), len(dims), name, 1, name + 64, size]
            header = struct.pack("<4sIQ4I4Q32q", *fields, *shape, *shape)
            yield header * count + b"x".ljust(64 + size, b"\0") + bytes([count])


def request_seeds():
    outputs = [{"name": "y", "parameters": {"binary_data": True}}]
    top = {"id": "1", "outputs": outputs, "parameters": {"binary_data_output": False}}
    widths = {"BOOL": 1, "UINT8": 1, "INT32": 4, "INT64": 8, "FP16": 2, "BF16": 2, "FP32": 4}
    for datatype, width in widths.items():
        tensor = {"name": "x", "datatype": datatype, "shape": [2, 2]}
        row = [True, False] if datatype == "BOOL" else [1, 2]
        for data in (row + row, [row, row]):
            yield json.dumps(top | {"inputs": [tensor | {"data": data}]}).encode()
        text = json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": 4 * width}}]})
        yield f"{len(text)}\n{text}".encode() + bytes(4 * width)


if __name__ == "__main__":
    fuzzer, corpus = sys.argv[1], Path(sys.argv[2])
    corpus.mkdir(parents=True, exist_ok=True)
    for seed in globals()[f"{fuzzer}_seeds"]():
        (corpus / sha1(seed).hexdigest()).write_bytes(seed)
