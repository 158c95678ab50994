"""Constant weights that DequantizeLinear scales in blocks, against numpy."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from oracles import assert_same, compiled, ints, normal, parse

import ingot

DEPTH, COLUMNS = 150, 70
RANGES = {"INT4": (-8, 8), "UINT4": (0, 16), "INT8": (-128, 128), "UINT8": (0, 256)}


def blocked(text, kind="INT4", *, axis=0, block=32, has_zeros=True, real=np.float32, **constants):
    """The model, in which `DEQUANTIZED` stands for that operator, and the weights that it gives."""
    rng = np.random.default_rng(0)
    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, kind))
    blocks = -(-DEPTH // block)
    codes = rng.integers(*RANGES[kind], (DEPTH, COLUMNS))
    zeros = rng.integers(*RANGES[kind], (blocks, COLUMNS)) * has_zeros
    scales = real(normal(blocks, COLUMNS) / RANGES[kind][1])
    weights = np.float32(codes - zeros.repeat(block, 0)[:DEPTH]) * scales.repeat(block, 0)[:DEPTH]
    parts = {"codes": codes.astype(dtype), "scales": scales}
    if has_zeros:
        parts["zeros"] = zeros.astype(dtype)
    call = f"DequantizeLinear<axis = {axis}, block_size = {block}>({', '.join(parts)})"
    model = parse(text.replace("DEQUANTIZED", call), **constants)
    for name, part in parts.items():
        model.graph.initializer.append(numpy_helper.from_array(part.T if axis else part, name))
    return model, weights.T if axis else weights


PRODUCT = f"g (float[n, {DEPTH}] x) => (float[] y) {{ w = DEQUANTIZED  y = MatMul(x, w) }}"


def is_packed(engine):
    return engine.memory().weights.nbytes < 4 * DEPTH * COLUMNS


@pytest.mark.parametrize("kind", RANGES)
@pytest.mark.parametrize("block", [16, 32, 128])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_a_product_keeps_them_packed(kind, block, has_zeros):
    model, weights = blocked(PRODUCT, kind, block=block, has_zeros=has_zeros)
    engine = compiled(model)
    assert is_packed(engine)
    for rows in (1, 3, 20):
        x = normal(rows, DEPTH)
        assert_same(engine.run({"x": x})["y"], x @ weights, atol=1e-4)


@pytest.mark.parametrize(("axis", "turned"), [(0, 0), (1, 1)])
def test_gemm_keeps_them_packed(axis, turned):
    text = PRODUCT.replace("MatMul(x, w)", f"Gemm<transB = {turned}>(x, w, bias)")
    x, bias = normal(2, DEPTH), normal(COLUMNS)
    model, weights = blocked(text, axis=axis, bias=bias)
    engine = compiled(model)
    assert is_packed(engine)
    expected = x @ (weights.T if turned else weights) + bias
    assert_same(engine.run({"x": x})["y"], expected, atol=1e-4)


def test_a_tied_table_is_stored_once():
    text = """g (int64[n] ids) => (float[] y) {
        table = DEQUANTIZED  x = Gather(table, ids)  head = Transpose(table)  y = MatMul(x, head)
    }"""
    model, table = blocked(text, axis=1)
    engine, ids = compiled(model), ints(3, -1, 0)
    assert engine.memory().weights == compiled(blocked(PRODUCT)[0]).memory().weights
    assert_same(engine.run({"ids": ids})["y"], table[ids] @ table.T, atol=1e-3)
    with pytest.raises(ingot.Error, match="out of range"):
        engine.run({"ids": ints(COLUMNS)})


def test_halves_stay_halves():
    model, weights = blocked(PRODUCT.replace("float", "float16"), real=np.float16)
    x = np.float16(normal(2, DEPTH))
    expected = np.float16(np.float32(x) @ weights)
    assert_same(compiled(model).run({"x": x})["y"], expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("body", "options", "expected"),
    [
        ("y = Identity(w)", {}, lambda x, w: w),
        ("y = Transpose(w)", {"axis": 1}, lambda x, w: w.T),
        ("y = Gather(w, ids)", {}, lambda x, w: w[[2, 0]]),
        ("y = Gather<axis = 1>(w, ids)", {"axis": 1}, lambda x, w: w[:, [2, 0]]),
        ("y = Gemm<alpha = 2.0>(x, w)", {}, lambda x, w: 2 * x @ w),
        ("y = MatMul(x, w)", {"block": 24}, lambda x, w: x @ w),
        ("h = MatMul(x, w)  y = Gemm<transB = 1>(h, w)", {}, lambda x, w: x @ w @ w.T),
        (
            """y = If<then_branch = a () => (t) { h = MatMul(x, w)  t = Gemm<transB = 1>(h, w) },
                      else_branch = b () => (e) { e = Neg(w) }>(flag)""",
            {},
            lambda x, w: x @ w @ w.T,
        ),
    ],
)
def test_any_other_reader_gets_floats(body, options, expected):
    text = f"g (float[2, {DEPTH}] x, bool flag) => (float[] y) {{ w = DEQUANTIZED  {body} }}"
    model, weights = blocked(text, **options, ids=ints(2, 0))
    x = normal(2, DEPTH) / 64
    result = compiled(model).run({"x": x, "flag": np.array(True)})["y"]
    assert_same(result, expected(x, weights), atol=1e-4)


@pytest.mark.parametrize("kind", ["INT4", "INT8"])
@pytest.mark.parametrize("rows", [1, 9])
def test_fast_rounds_activations_to_sixteen_bits(kind, rows):
    model, weights = blocked(PRODUCT, kind)
    x = normal(rows, DEPTH)
    error = compiled(model, precision="fast").run({"x": x})["y"] - x @ weights
    assert np.linalg.norm(error) < 5e-5 * np.linalg.norm(x @ weights)
