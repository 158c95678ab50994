"""Graphs that look as if a rewrite applied to them, although it would change the result."""

import numpy as np
import pytest
from onnx import helper
from oracles import (
    assert_same,
    check,
    compiled,
    ints,
    normal,
    parse,
    reference,
    unoptimised_onnxruntime,
)

NAN, INF = np.float32("nan"), np.float32("inf")


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    "tail",
    [
        "y = BatchNormalization(c, scale, bias, mean, variance)  z = Identity(c)",
        "n = BatchNormalization(c, scale, bias, mean, variance)  y = Relu(n)  z = Add(n, y)",
        "y = Add(c, bias)  z = Conv <pads = [1, 1, 1, 1]> (y, w)",
        "y = Mul(c, scale)  d = Conv(x, w)  z = BatchNormalization(d, bias, scale, mean, variance)",
        "n = BatchNormalization(x, scale, bias, mean, variance)"
        "  y = Conv <pads = [1, 1, 1, 1]> (n, w)  z = Relu(c)",
    ],
)
def test_what_follows_a_convolution(tail):
    # The width equals the channels, so a vector along either axis is well-formed.
    vectors = {name: normal(4, seed=len(name)) for name in ("scale", "bias")}
    model = parse(
        f"g (float[N, 4, 4, 4] x) => (y, z) {{ c = Conv <pads = [1, 1, 1, 1]> (x, w)  {tail} }}",
        w=normal(4, 4, 3, 3),
        mean=normal(4, seed=9),
        variance=floats(0.5, 1, 2, 3),
        **vectors,
    )
    check(model, {"x": normal(1, 4, 4, 4)}, {"x": normal(4, 4, 4, 4)}, atol=1e-4)


def test_depthwise_convolution_of_symbolic_channels():
    model = parse("g (float[1, C, 9] x) => (y) { y = Conv <group = 3> (x, w) }", w=normal(3, 1, 2))
    check(model, {"x": normal(1, 3, 9)})


@pytest.mark.parametrize("reader", ["MaxPool", "AveragePool"])
def test_padding_takes_part_in_a_pool(reader):
    model = parse(
        f"""g (float[1, 2, 4, 4] x) => (y) {{
            p = Pad(x, pads)
            y = {reader} <kernel_shape = [2, 2]> (p)
        }}""",
        pads=ints(0, 0, 1, 1, 0, 0, 1, 0),
    )
    check(model, {"x": -1 - np.abs(normal(1, 2, 4, 4))})


@pytest.mark.parametrize(
    "change",
    [
        ("", ""),
        ("m = ReduceMean(", "m = ReduceMean <keepdims = 0> ("),
        ("last", "middle"),
        ("Pow(d, two)", "Pow(d, four)"),
        ("Pow(d, two)", "Pow(x, two)"),
        ("e = Add(v, epsilon)  s = Sqrt(e)", "e = Sqrt(v)  s = Add(e, epsilon)"),
        ("Div(d, s)", "Div(x, s)"),
        ("Sub(x, m)", "Sub(m, x)"),
        ("Mul(n, row)", "Mul(n, column)"),
        ("(y)", "(y, d, v)"),
    ],
    ids=lambda change: change[1],
)
def test_almost_layer_normalization(change):
    text = """g (float[6, 6, 6] x) => (y) {
        m = ReduceMean(x, last)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean(p, last)
        e = Add(v, epsilon)  s = Sqrt(e)  n = Div(d, s)  y = Mul(n, row)
    }"""
    numbers = {"two": np.float32(2), "four": np.float32(4), "epsilon": np.float32(0.3)}
    vectors = {"last": ints(-1), "middle": ints(1), "row": normal(6), "column": normal(6, 1)}
    check(parse(text.replace(*change), **numbers, **vectors), {"x": normal(6, 6, 6)})


@pytest.mark.parametrize(
    "body",
    [
        "y = LayerNormalization <epsilon = 0.0> (x, ones)",
        "m = ReduceMean(x, last)  d = Sub(x, m)  p = Mul(d, d)  v = ReduceMean(p, last)"
        "  s = Sqrt(v)  y = Div(d, s)",
    ],
)
def test_normalization_of_rows_with_a_large_mean(body):
    model = parse(
        f"g (float[2, 64] x) => (y) {{ {body} }}", ones=np.ones(64, np.float32), last=ints(-1)
    )
    signs = np.resize(floats(1, -1), (2, 64))
    assert_same(compiled(model).run({"x": signs + floats(8192, -30000)[:, None]})["y"], signs)


@pytest.mark.parametrize("left", [(0, 1, 2), (0, 2, 1), (1, 0, 2), (2, 0, 1)])
@pytest.mark.parametrize("right", [(0, 1, 2), (0, 2, 1), (2, 1, 0), (1, 2, 0)])
def test_transposes_around_a_product(left, right):
    model = parse(
        f"""g (float[4, 4, 4] a, float[4, 4, 4] b, float[4] v) => (y, z, u) {{
            s = Transpose <perm = {list(left)}> (a)
            t = Transpose <perm = {list(right)}> (b)
            p = MatMul(s, t)
            q = Transpose <perm = {list(left)}> (p)
            y = Transpose <perm = {list(right)}> (q)
            flipped = Transpose(v)
            z = MatMul(t, flipped)
            u = Gemm <transA = 1, transB = 1, alpha = 2.0> (z, w, v)
        }}""",
        w=normal(4, 4),
    )
    check(model, {"a": normal(4, 4, 4), "b": normal(4, 4, 4, seed=1), "v": normal(4)})


@pytest.mark.parametrize(
    ("x", "middle"),
    [
        (floats(-1.7, 0.2, 2.9), "int32"),
        (floats(-1.7, 0, 0.2), "bool"),
        (floats(1.0001, 70000, 1e-9), "float16"),
        (np.array([-1, 256, 300], np.int32), "uint8"),
        (ints(2**24 + 1, -(2**40) - 1, 3), "float32"),
        (np.array([0.1, 1e-50, 1 + 1e-12]), "float32"),
    ],
)
@pytest.mark.parametrize("is_constant", [False, True])
def test_a_lossy_cast_stays(x, middle, is_constant):
    there, back = (helper.np_dtype_to_tensor_dtype(np.dtype(t)) for t in (middle, x.dtype))
    body = f"(y) {{ m = Cast <to = {there}> (x)  y = Cast <to = {back}> (m) }}"
    model = parse(f"g () => {body}", x=x) if is_constant else parse(f"g () => {body}")
    if not is_constant:
        model.graph.input.append(helper.make_tensor_value_info("x", back, x.shape))
    check(model, {} if is_constant else {"x": x}, oracle=reference, rtol=0, atol=0)


def test_an_initializer_that_is_an_input_is_a_default():
    model = parse(
        """g (float[2, 3] x, float[3, 2] w, int64[2] shape) => (y) {
            p = MatMul(x, w)  y = Reshape(p, shape)
        }""",
        w=normal(3, 2),
        shape=ints(4, 1),
    )
    x = {"x": normal(2, 3)}
    w, shape = {"w": normal(3, 2, seed=1)}, {"shape": ints(1, 4)}
    check(model, x, x | w, x | w | shape, x | shape, x, oracle=reference)


def test_outputs_that_are_other_values_are_copies():
    model = parse(
        """g (float[2, 3] x) => (x, w, view, k, first, second) {
            view = Flatten <axis = 0> (x)
            k = Constant <value_floats = [1.0, 2.0]> ()
            first = Neg(x)
            second = Neg(x)
        }""",
        w=normal(3),
    )
    engine, x = compiled(model), normal(2, 3)
    expected = reference(model, {"x": x.copy()})
    for _ in range(2):
        outputs = list(engine.run({"x": x}).values())
        for output, value in zip(outputs, expected, strict=True):
            assert_same(output, value)
            output[...] = 0


@pytest.mark.parametrize(
    "body",
    [
        "v = Flatten <axis = 0> (t)  u = Relu(v)  y = Sum(v, u)  z = Neg(t)",
        "a, b = Split <num_outputs = 2> (t)  c = Neg(a)  y = Concat <axis = 0> (c, b)"
        "  z = Add(y, t)",
        "c = Concat <axis = 1> (t, t, x)  y = Abs(c)  z = Mul(t, t)",
        "u = Transpose(t)  y = Add(t, u)  z = Softmax(y)",
        "u = MatMul(t, t)  y = Add(u, t)  v = Transpose(u)  z = Sub(u, v)",
    ],
)
def test_a_value_is_read_again_through_a_view(body):
    check(parse(f"g (float[40, 40] x) => (y, z) {{ t = Tanh(x)  {body} }}"), {"x": normal(40, 40)})


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "align_corners", "asymmetric"])
def test_resize_by_a_fraction(mode, coordinates):
    model = parse(
        f"""g (float[1, 2, H, W] x) => (y) {{
            y = Resize <mode = "{mode}", coordinate_transformation_mode = "{coordinates}"> (x, , s)
        }}""",
        s=floats(1, 1, 1.7, 0.3),
    )
    # ONNX's reference does not align the corners of a size that was rounded.
    oracle = unoptimised_onnxruntime if coordinates == "align_corners" else reference
    check(model, {"x": normal(1, 2, 5, 11)}, {"x": normal(1, 2, 3, 4)}, oracle=oracle)


@pytest.mark.parametrize("counts_padding", [0, 1])
@pytest.mark.parametrize(
    "padding", ["pads = [1, 0, 1, 1], ceil_mode = 1", 'auto_pad = "SAME_LOWER"']
)
def test_average_pool_that_overhangs(counts_padding, padding):
    model = parse(
        f"""g (float[1, 2, H, W] x) => (y) {{
            y = AveragePool <kernel_shape = [3, 2], strides = [2, 2], {padding},
                             count_include_pad = {counts_padding}> (x)
        }}"""
    )
    check(model, {"x": normal(1, 2, 6, 6)}, {"x": normal(1, 2, 5, 7)})


@pytest.mark.parametrize("step", [1, 2, -1, -3])
@pytest.mark.parametrize("bounds_are_inputs", [False, True])
def test_slice_bounds(step, bounds_are_inputs):
    bounds = [-(2**63), -9, -2, 0, 1, 9, 2**63 - 1]
    body = "(y) { y = Slice(x, start, end, axis, step) }"
    fixed = {"axis": ints(0), "step": ints(step)}
    dynamic = compiled(parse(f"g (float[N] x, int64[1] start, int64[1] end) => {body}", **fixed))
    for start in bounds:
        for end in bounds:
            given = {"start": ints(start), "end": ints(end)}
            engine = dynamic
            if not bounds_are_inputs:
                engine, given = compiled(parse(f"g (float[N] x) => {body}", **fixed, **given)), {}
            for x in (normal(0), normal(1), normal(5)):
                # Unlike numpy, ONNX moves a start from before the first element onto it.
                expected = x[max(start, -len(x)) : end : step]
                assert_same(engine.run({"x": x} | given)["y"], expected, where=f"{start}:{end}")


@pytest.mark.parametrize("is_constant", [False, True])
def test_integer_division(is_constant):
    values = {"a": ints(7, -7, 7, -7, 2**60 + 3), "b": ints(2, 2, -2, -2, 3)}
    body = """(q, m, r, z) {
        q = Div(a, b)  m = Mod(a, b)  r = Mod <fmod = 1> (a, b)  i = Div(one, b)  z = Mul(i, a)
    }"""
    inputs = "" if is_constant else "int64[5] a, int64[5] b"
    model = parse(f"g ({inputs}) => {body}", one=ints(1), **(values if is_constant else {}))
    outputs = compiled(model).run({} if is_constant else values)
    quotients = ints(3, -3, -3, 3, (2**60 + 3) // 3)
    expected = [quotients, ints(1, 1, -1, -1, 1), ints(1, -1, 1, -1, 1), ints(0, 0, 0, 0, 0)]
    assert_same(list(outputs.values()), expected)


def test_integer_division_of_sizes():
    model = parse(
        """g (float[N] x) => (q, m) {
            n = Shape(x)  a = Sub(n, nine)  q = Div(a, two)  m = Mod(a, two)
        }""",
        nine=ints(9),
        two=ints(2),
    )
    check(model, {"x": normal(2)}, {"x": normal(12)})


def test_tensors_that_turn_out_empty():
    model = parse(
        """g (float[N, 3] x, float limit) => (total, most, joined, product) {
            sums = ReduceSum <keepdims = 0> (x, one)
            keep = Greater(sums, limit)
            rows = Compress <axis = 0> (x, keep)
            total = ReduceSum(rows)
            most = ReduceMax(rows, zero)
            joined = Concat <axis = 0> (rows, x, rows)
            columns = Transpose(rows)
            product = MatMul(columns, rows)
        }""",
        one=ints(1),
        zero=ints(0),
    )
    feeds = [{"x": normal(n, 3), "limit": floats(t)[0, ...]} for n, t in [(5, 0), (5, 99), (0, 0)]]
    check(model, *feeds, oracle=reference)


@pytest.mark.parametrize("fill", [-INF, np.finfo(np.float32).min, np.float32(-1e9)])
@pytest.mark.parametrize(
    "guard", ["w = Identity(p)", "bad = IsNaN(p)  w = Where(bad, zero, p)"], ids=["bare", "guarded"]
)
@pytest.mark.parametrize(
    "masking", ["m = Where(keep, zero, fill)  a = Add(s, m)", "a = Where(keep, s, fill)"]
)
def test_attention_with_fully_masked_rows(fill, guard, masking):
    model = parse(
        f"""g (float[1, 2, 3, 8] q, float[1, 2, 70, 8] k, float[1, 2, 70, 8] v,
               bool[3, 70] keep) => (y) {{
            t = Transpose <perm = [0, 1, 3, 2]> (k)
            r = MatMul(q, t)  s = Mul(r, scale)  {masking}
            p = Softmax(a)  {guard}  y = MatMul(w, v)
        }}""",
        scale=np.float32(0.3),
        zero=np.float32(0),
        fill=fill,
    )
    keep = np.arange(70) >= np.array([[0], [69], [70]])
    tensors = {"q": normal(1, 2, 3, 8), "k": normal(1, 2, 70, 8), "v": normal(1, 2, 70, 8, seed=1)}
    check(model, tensors | {"keep": keep}, oracle=reference)


@pytest.mark.parametrize(
    "activation", ["Relu(p)", "Clip(p, low, high)", "Min(p, high)", "Max(low, p)", "LeakyRelu(p)"]
)
@pytest.mark.parametrize("source", ["Identity(x)", "MatMul(x, w)", "Conv(x, filters)"])
def test_nan_passes_through(activation, source):
    model = parse(
        f"g (float[2, 3, 20] x) => (y) {{ p = {source}  y = {activation} }}",
        w=normal(20, 20),
        filters=normal(5, 3, 1),
        low=np.float32(0),
        high=np.float32(6),
    )
    x = normal(2, 3, 20)
    x[1, 2, 17] = NAN
    check(model, {"x": x}, oracle=reference)


def test_old_opsets():
    model = parse(
        """g (float[2, 3, 4] x) => (a, b, c) {
            a = Softmax(x)
            b = LogSoftmax <axis = 0> (x)
            clipped = Clip <min = -0.5> (x)
            sliced = Slice <starts = [1, -3], ends = [9, -1], axes = [0, 2]> (clipped)
            padded = Pad <pads = [0, 1, 0, 1, 0, 2], value = 3.0> (sliced)
            c = Unsqueeze <axes = [3, 0]> (padded)
        }""",
        opset=9,
    )
    check(model, {"x": normal(2, 3, 4)})


def test_odd_names():
    names = ["a/b", "a_b", "A/B", "0", "class", 'say "x"', "größe", " ", "{}", "x:shapes"]
    values = [helper.make_tensor_value_info(name, 1, [2]) for name in names]
    nodes = [helper.make_node("Sub", names[i : i + 2], [names[i + 2]]) for i in range(8)]
    model = parse("g () => () {}")
    model.graph.CopyFrom(helper.make_graph(nodes, "g", values[:2], values[2:]))
    check(model, {"a/b": normal(2), "a_b": normal(2, seed=1)}, oracle=reference)


def test_subgraphs_read_values_that_look_free_to_fuse():
    model = parse(
        """g (float[2, 4] x, bool flag) => (y, z) {
            p = MatMul(x, w)  y = Relu(p)  same = Identity(x)
            z = Loop <body = body (int64 i, bool go, float[2, 4] sum)
                                  => (bool on, float[2, 4] next) {
                on = Identity(go)
                term = If <then_branch = a () => (float[2, 4] t) { t = Identity(p) },
                           else_branch = b () => (float[2, 4] e) { e = Neg(same) }> (flag)
                next = Add(sum, term)
            }> (three, , start)
        }""",
        w=normal(4, 4),
        three=np.int64(3),
        start=normal(2, 4, seed=1),
    )
    check(model, *({"x": normal(2, 4), "flag": np.array(flag)} for flag in (True, False)))


def test_dims_of_one_name_may_differ():
    model = parse(
        """g (float[N, 2] a, float[N, 2] b) => (joined, size, product) {
            joined = Concat <axis = 0> (a, b)  size = Shape(b)  product = Gemm <transB = 1> (a, b)
        }"""
    )
    feeds = [{"a": normal(m, 2), "b": normal(n, 2, seed=1)} for m, n in [(3, 3), (2, 5), (3, 3)]]
    check(model, *feeds, oracle=reference)


@pytest.mark.parametrize("zero_point", [np.uint8(0), np.uint8(100), np.int8(-128), np.int8(3)])
def test_quantisation_rounds_and_saturates(zero_point):
    model = parse(
        """g (float[N] x) => (y, q) {
            r = Relu(x)
            q = QuantizeLinear(r, half, zero)  d = DequantizeLinear(q, half, zero)
            n = Sub(d, x)
            p = QuantizeLinear(n, half, zero)  e = DequantizeLinear(p, half, zero)
            o = QuantizeLinear(e, three, zero)  y = DequantizeLinear(o, three, zero)
        }""",
        half=np.float32(0.5),
        three=np.float32(3),
        zero=zero_point,
    )
    check(model, {"x": np.arange(-200, 200, 0.25, np.float32)}, rtol=0, atol=0)
