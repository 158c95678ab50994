"""Between the products of a quantised network, data stays in bytes and results stay the same."""

import numpy as np
import pytest
from oracles import assert_same, check, compiled, ints, normal, parse, reference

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


def test_an_upsampled_image_joins_another_as_bytes():
    """The powers of two make the product exact."""
    model = parse(
        """g (uint8[1, 8, 5, 6] x, uint8[1, 4, 10, 12] skip) => (y) {
          a = DequantizeLinear(x, eighth)  real = DequantizeLinear(w, eighth)
          b = ConvTranspose<strides = [2, 2]>(a, real)
          c = QuantizeLinear(b, four, zero)  d = DequantizeLinear(c, four, zero)
          e = DequantizeLinear(skip, fine)  f = Concat<axis = 1>(d, e)
          y = QuantizeLinear(f, three, zero)
        }""",
        w=np.int8(normal(8, 20, 2, 2) * 30),
        eighth=np.float32(1 / 8),
        three=np.float32(3),
        four=np.float32(4),
        zero=np.uint8(100),
        **NUMBERS,
    )
    inputs = {"x": every_byte(np.uint8, 1, 8, 5, 6), "skip": every_byte(np.uint8, 1, 4, 10, 12)}
    check(model, inputs)
    assert "float32[1,5" not in compiled(model).graph()
    assert "float32[1,10" not in compiled(model).graph()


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


STEPS = [
    "{} = Identity({})",
    "{} = Relu({})",
    "{} = Neg({})",
    "{} = Tanh({})",
    "{} = Mul({}, {})",
    "{} = Max({}, {})",
    "{} = Transpose<perm = [0, 1, 3, 2]>({})",
    "{} = MaxPool<kernel_shape = [2, 3], pads = [1, 1, 0, 1]>({})",
    "c{0} = Concat<axis = 1>({1}, {2})  {0} = Slice(c{0}, start, end, axis)",
    'r{0} = Resize({1}, "", twice)  {0} = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r{0})',
]


@pytest.mark.parametrize("seed", range(40))
def test_rewrites_of_random_networks_change_no_bit(seed):
    random = np.random.default_rng(seed)
    reals, nodes, outputs = ["v0"], ["v0 = DequantizeLinear(x, fine, u)"], []
    for i in range(1, 12):
        nodes.append(random.choice(STEPS).format(f"v{i}", *random.choice(reals[-3:], 2)))
        reals.append(f"v{i}")
        if random.random() < 0.7 or i == 11:
            scale = random.choice(["fine", "coarse", "negative"], p=[0.45, 0.45, 0.1])
            numbers = f"{scale}, {random.choice(['u', 'u', 's'])}"
            nodes.append(f"q{i} = QuantizeLinear(v{i}, {numbers})")
            nodes.append(f"d{i} = DequantizeLinear(q{i}, {numbers})")
            reals[-1] = f"d{i}"
            outputs += [f"q{i}"] * (random.random() < 0.2 or i == 11)
    text = f"g (uint8[n, 7, 6, 6] x) => ({', '.join(outputs)}) {{ {' '.join(nodes)} }}"
    model = parse(text, u=np.uint8(100), s=np.int8(-7), **NUMBERS)
    inputs = {"x": every_byte(np.uint8, 2, 7, 6, 6)}
    expected = compiled(model, opt="none").run(inputs)
    assert_same(list(compiled(model).run(inputs).values()), list(expected.values()))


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
    # Without VNNI, ONNX Runtime's sums saturate.
    check(model, {"x": every_byte(np.uint8, 1, 64, 26, 26)}, oracle=reference)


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


@pytest.mark.parametrize("seed", range(24))
def test_deep_integer_convolutions_are_exact(seed):
    """Their taps straddle the blocks in which a CPU without VNNI widens them."""
    rng = np.random.default_rng(seed)
    groups, side, taps = (int(rng.choice(c)) for c in ([1, 1, 3], [5, 12, 19], [1, 3, 5]))
    channels, filters = (int(rng.integers(1, top)) for top in (2000 // taps**2, 120))
    x = rng.integers(256, size=(1, groups * channels, side, side), dtype=np.uint8)
    w = rng.integers(-128, 128, (groups * filters, channels, taps, taps), np.int8)
    text = f"""g (uint8{list(x.shape)} x) => (int32[] y) {{
        y = ConvInteger<group = {groups}, strides = [2, 2], pads = [1, 1, 1, 1]>(x, w, zero)
    }}"""
    model = parse(text, w=w, zero=np.uint8(seed * 10))
    padded = np.pad(np.float64(x[0]) - seed * 10, [(0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (taps, taps), (1, 2))[:, ::2, ::2]
    parts = zip(np.split(np.float64(w), groups), np.split(windows, groups), strict=True)
    sums = np.concatenate([np.tensordot(*part, [(1, 2, 3), (0, 3, 4)]) for part in parts])
    assert_same(compiled(model).run({"x": x})["y"], np.int32(sums[None]))
