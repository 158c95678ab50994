"""What ONNX's own tests leave out: symbolic sizes, sizes from data, rare dtypes and equations."""

import numpy as np
import pytest
from oracles import assert_same, check, compiled, ints, normal, parse, reference


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...,i...->...", [(3, 2, 4), (3, 1, 4)]),
        ("iji->j", [(3, 2, 3)]),
        ("iii->i", [(3, 3, 3)]),
        ("ii", [(4, 4)]),
        ("bA,c", [(2, 3), (4,)]),
        ("ab,cb,b->", [(2, 3), (4, 3), (3,)]),
        ("ij,ij->i", [(2, 3), (2, 1)]),
        (",i->i", [(), (3,)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
    ],
)
@pytest.mark.parametrize("dtype", ["float", "int8"])
def test_einsum(equation, shapes, dtype):
    names = [f"x{index}" for index in range(len(shapes))]
    declared = [f"{dtype}{list(s) or ''} {name}" for name, s in zip(names, shapes, strict=True)]
    node = f'y = Einsum <equation = "{equation}"> ({", ".join(names)})'
    arrays = [np.asarray(normal(*shape, seed=seed) * 3) for seed, shape in enumerate(shapes)]
    arrays = [array.astype(np.int8) if dtype == "int8" else array for array in arrays]
    engine = compiled(parse(f"g ({', '.join(declared)}) => (y) {{ {node} }}"))
    y = engine.run(dict(zip(names, arrays, strict=True)))["y"]
    assert_same(y, np.einsum(equation, *arrays), atol=1e-4)


def test_reshape_by_data():
    model = parse("g (float[A, B, C] x, int64[3] to) => (y) { r = Reshape(x, to)  y = Softmax(r) }")
    targets = [(4, 3, 2), (0, -1, 2), (-1, 0, 0), (1, 1, -1), (0, 0, 0)]
    check(model, *({"x": normal(2, 3, 4), "to": ints(*to)} for to in targets))


def test_sizes_computed_in_floats():
    model = parse(
        """g (float[N, 6] x) => (y, steps) {
            n = Shape <end = 1> (x)  f = Cast <to = 1> (n)
            g = Mul(f, factor)  m = Cast <to = 7> (g)
            to = Concat <axis = 0> (m, rest)
            y = Reshape(x, to)
            limit = Squeeze(g)
            steps = Range(start, limit, delta)
        }""",
        factor=np.float32(1.5),
        rest=ints(-1, 2),
        start=np.float32(0.5),
        delta=np.float32(2),
    )
    check(model, {"x": normal(2, 6)}, {"x": normal(8, 6)})


@pytest.mark.parametrize("delta", [1, 3, -2])
def test_integer_range(delta):
    text = "g (int64 start, int64 limit) => (y) { y = Range(start, limit, delta) }"
    bounds = [(0, 7), (7, 0), (-3, 3), (2, 2)]
    feeds = [{"start": np.array(start), "limit": np.array(limit)} for start, limit in bounds]
    check(parse(text, delta=np.int64(delta)), *feeds)


@pytest.mark.parametrize(
    "node",
    [
        'Conv <auto_pad = "SAME_UPPER", strides = [2, 3]> (x, w)',
        'Conv <auto_pad = "SAME_LOWER", strides = [3, 1]> (x, w)',
        'Conv <auto_pad = "VALID", dilations = [1, 2]> (x, w)',
        "MaxPool <kernel_shape = [2, 3], strides = [3, 2], pads = [1, 1, 1, 1], ceil_mode = 1> (x)",
        "InstanceNormalization(x, scale, bias)",
        "GroupNormalization <num_groups = 2> (x, scale, bias)",
        "LpNormalization <axis = 1> (x)",
        "GlobalLpPool <p = 3> (x)",
        "DepthToSpace <blocksize = 2> (x)",
        "Tile(x, repeats)",
        "Trilu <upper = 0> (x)",
        "Gather <axis = 2> (x, last)",
        "Flatten <axis = -2> (x)",
        "ReduceLogSumExp(x, axes)",
    ],
    ids=lambda node: node.split("(")[0],
)
def test_any_image_size(node):
    model = parse(
        f"g (float[N, 4, H, W] x) => (y) {{ y = {node} }}",
        w=normal(5, 4, 3, 2),
        scale=normal(4),
        bias=normal(4, seed=1),
        repeats=ints(2, 1, 3, 1),
        last=np.int64(-1),
        axes=ints(3, 1),
    )
    check(model, *({"x": normal(n, 4, h, w)} for n, h, w in [(1, 3, 4), (2, 8, 9), (1, 7, 6)]))


@pytest.mark.parametrize("node", ["Softmax(x)", "LogSoftmax(x)", "LayerNormalization(x, scale)"])
def test_rows_of_doubles(node):
    model = parse(f"g (double[N, 5] x) => (y) {{ y = {node} }}", scale=np.arange(5.0))
    check(model, {"x": normal(3, 5).astype(np.float64)}, oracle=reference, rtol=1e-10, atol=1e-12)


def test_halves_are_rounded_only_on_the_way_out():
    model = parse(
        """g (float16[N] x) => (float16[N] y, float16[M] joined) {
            large = Mul(x, k)  y = Div(large, k)  joined = Concat <axis = 0> (y, x)
        }""",
        k=np.float16(4096),
    )
    x = np.array([100, -3.5], np.float16)
    assert_same(list(compiled(model).run({"x": x}).values()), [x, np.tile(x, 2)], 0, 0)


def test_dynamic_quantisation_is_exact():
    model = parse(
        "g (float[N] x) => (y, scale, zero) { y, scale, zero = DynamicQuantizeLinear(x) }"
    )
    arrays = [normal(1000), np.abs(normal(50)), -np.abs(normal(50)), np.zeros(3, np.float32)]
    check(model, *({"x": x} for x in arrays), rtol=0, atol=0)


def test_attention_with_a_growing_cache():
    model = parse(
        """g (float[B, 4, S, 8] q, float[B, 2, S, 8] k, float[B, 2, P, 8] past) => (y, pk, pv) {
            y, pk, pv = Attention <is_causal = 1> (q, k, k, , past, past)
        }""",
        opset=23,
    )
    feeds = [
        {"q": normal(2, 4, s, 8), "k": normal(2, 2, s, 8), "past": normal(2, 2, p, 8, seed=1)}
        for s, p in [(5, 0), (1, 5), (3, 6)]
    ]
    check(model, *feeds, oracle=reference)


@pytest.mark.parametrize("k", [0, 2, -1, 9, -9])
def test_eye_like_of_any_size(k):
    engine = compiled(parse(f"g (float[A, B] x) => (y) {{ y = EyeLike <k = {k}> (x) }}"))
    for shape in [(3, 5), (5, 3), (1, 1), (0, 4), (12, 12)]:
        assert_same(engine.run({"x": normal(*shape)})["y"], np.eye(*shape, k, np.float32))


@pytest.mark.parametrize("width", [5, 40])
def test_col2im_with_short_and_long_lines(width):
    text = "g (float[N, 18, L] x) => (y) { y = Col2Im <pads = [1, 0, 1, 0]> (x, image, block) }"
    model = parse(text, image=ints(4, width), block=ints(3, 2))
    check(model, {"x": normal(2, 18, 4 * (width - 1))})


@pytest.mark.parametrize("rotated", [64, 6])
def test_interleaved_rotation(rotated):
    table = f"float[B, L, {rotated // 2}]"
    model = parse(
        f"""g (float[B, 3, L, 64] x, {table} cos, {table} sin) => (y) {{
            y = RotaryEmbedding <interleaved = 1, rotary_embedding_dim = {rotated}> (x, cos, sin)
        }}""",
        opset=23,
    )
    tables = {name: normal(2, 37, rotated // 2, seed=n) for n, name in enumerate(("cos", "sin"))}
    check(model, {"x": normal(2, 3, 37, 64), **tables}, oracle=reference)


@pytest.mark.parametrize("k", [2**63 - 1, 2**40, -(2**40), -(2**63)])
@pytest.mark.parametrize("shape", ["A, B", "3, 5"])
def test_eye_like_with_a_diagonal_far_outside(k, shape):
    engine = compiled(parse(f"g (float[{shape}] x) => (y) {{ y = EyeLike <k = {k}> (x) }}"))
    assert_same(engine.run({"x": normal(3, 5)})["y"], np.zeros((3, 5), np.float32))


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_an_empty_auto_pad_is_not_set(op):
    text = f'g (float[1, 2, 5] x) => (y) {{ y = {op} <auto_pad = "", strides = [2]> (x, w) }}'
    check(parse(text, w=normal(2, 2, 3)), {"x": normal(1, 2, 5)})
