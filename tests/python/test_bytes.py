"""Between the products of a quantised network, data stays in bytes and results stay the same."""

import numpy as np
import pytest
from oracles import check, compiled, ints, normal, parse, reference

NUMBERS = {
    "fine": np.float32(0.043),
    "coarse": np.float32(0.061),
    "negative": np.float32(-0.061),
    "twice": np.float32([1, 1, 2, 2]),
    "start": ints(3),
    "end": ints(10),
    "axis": ints(1),
}
POOL = "MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>"


def every_byte(dtype, *shape):
    return np.random.default_rng(0).permutation(np.prod(shape)).astype(dtype).reshape(shape)


def graph_of(body, dtype=np.uint8, scale="coarse"):
    """The body gets from `a` to `b`. Returns the optimised graph, once its results are checked."""
    model = parse(
        f"""g ({np.dtype(dtype).name}[n, 70, 5, 4] x) => (y) {{
          a = DequantizeLinear(x, fine, zero)  {body}  y = QuantizeLinear(b, {scale}, zero)
        }}""",
        zero=dtype(100),
        **NUMBERS,
    )
    check(model, {"x": every_byte(dtype, 2, 70, 5, 4)})
    return compiled(model).graph()


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    "body",
    [
        "b = Identity(a)",
        "b = LeakyRelu(a)",
        "s = Sigmoid(a)  q = QuantizeLinear(s, fine, zero)  g = DequantizeLinear(q, fine, zero)"
        "  b = Mul(a, g)",
        "t = Tanh(a)  b = Concat<axis = 1>(a, t, a)",
        "b = Slice(a, start, end, axis)",
        "t = Transpose<perm = [0, 2, 1, 3]>(a)  b = Flatten(t)",
        'b = Resize(a, "", twice)',
    ],
)
def test_functions_of_a_byte_become_tables(body, dtype):
    graph = graph_of(body, dtype)
    assert "Lookup" in graph
    assert "float32[n" not in graph


def test_a_table_that_changes_nothing_goes():
    assert "Map" not in graph_of(f"b = {POOL}(a)", scale="fine")


@pytest.mark.parametrize(
    ("body", "scale", "is_of_bytes"),
    [
        (f"b = {POOL}(a)", "coarse", True),
        (f"c = Abs(a)  b = {POOL}(c)", "coarse", True),
        (f"b = {POOL}(a)", "negative", False),
        (f"c = {POOL}(a)  b = Abs(c)", "coarse", False),
    ],
)
def test_bytes_are_pooled_only_where_that_keeps_their_order(body, scale, is_of_bytes):
    (pool,) = (line for line in graph_of(body, scale=scale).splitlines() if "= Pool(" in line)
    assert ("uint8" in pool) == is_of_bytes


def test_bytes_that_others_read_are_looked_up_as_they_are():
    model = parse(
        """g (uint8[n] x) => (q, y) {
          a = DequantizeLinear(x, fine)  b = Sqrt(a)  q = QuantizeLinear(b, fine)
          c = DequantizeLinear(q, fine)  d = Add(c, a)  e = Tanh(d)  y = QuantizeLinear(e, coarse)
        }""",
        **NUMBERS,
    )
    check(model, {"x": every_byte(np.uint8, 256)})


@pytest.mark.parametrize("largest", [20, 127])
def test_winograd_is_taken_only_as_far_as_it_is_exact(largest):
    w = np.int8(np.clip(normal(64, 128, 3, 3) * 3 + largest, -128, 127))
    model = parse("g (uint8[1, 128, 26, 26] x) => (int32[] y) { y = ConvInteger(x, w) }", w=w)
    check(model, {"x": np.full((1, 128, 26, 26), 255, np.uint8)})
    (conv,) = (line for line in compiled(model).graph().splitlines() if "= IntegerConv(" in line)
    assert conv.partition("  #")[0].endswith("3]") == (largest == 20)  # the encoding F(4, 3)


@pytest.mark.parametrize(("taps", "zero", "last_zero"), [(1, 0, 0), (3, 100, 100), (1, 100, 7)])
def test_sums_go_to_bytes_and_back(taps, zero, last_zero):
    model = parse(
        """g (uint8[1, 64, 26, 26] x) => (y) {
          q = QLinearConv(x, gain, middle, w, one, none, one, zero)
          y = DequantizeLinear(q, fine, last_zero)
        }""",
        w=np.int8(normal(70, 64, taps, taps) * 30),
        gain=np.float32(1 / (128 * taps + 1)),
        one=np.float32(1),
        none=np.int8(0),
        middle=np.uint8(128),
        zero=np.uint8(zero),
        last_zero=np.uint8(last_zero),
        **NUMBERS,
    )
    check(model, {"x": every_byte(np.uint8, 1, 64, 26, 26)})


def test_a_large_bias_of_a_depthwise_convolution_rounds_once():
    model = parse(
        """g (uint8[1, 4, 9, 9] x) => (y) {
          y = QLinearConv<group = 4>(x, one, zero, w, one, none, bias_scale, zero, bias)
        }""",
        w=np.int8(normal(4, 1, 3, 3) * 2),
        bias=np.int32([0, 2**24 + 1, 2**26 + 2**19 - 3, 2**19 - 500]),
        one=np.float32(1),
        bias_scale=np.float32(2**20),
        zero=np.uint8(0),
        none=np.int8(0),
    )
    check(model, {"x": every_byte(np.uint8, 1, 4, 9, 9)}, oracle=reference)
