"""Spellings that exporters write must reach the fast primitives, and give the same results."""

import numpy as np
import pytest
from oracles import assert_same, compiled, ints, normal, parse, unoptimised_onnxruntime

NUMBERS = {
    name: np.float32(value)
    for name, value in {
        "zero": 0,
        "half": 0.5,
        "one": 1,
        "three": 3,
        "six": 6,
        "root": np.sqrt(2),
        "cubic": 0.044715,
        "scale": np.sqrt(2 / np.pi),
        "lowest": np.finfo(np.float32).min,
    }.items()
}


def graph_of(text, inputs, **weights):
    """The optimised graph as text, once its results have been checked."""
    model = parse(text, **NUMBERS, **weights)
    engine = compiled(model)
    assert_same(
        list(engine.run(inputs).values()), unoptimised_onnxruntime(model, inputs), atol=1e-4
    )
    return engine.graph()


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("Silu", "s = Sigmoid(x)  y = Mul(s, x)"),
        ("HardSwish", "a = Add(x, three)  c = Clip(a, zero, six)  m = Mul(x, c)  y = Div(m, six)"),
        ("Gelu", "d = Div(x, root)  e = Erf(d)  a = Add(e, one)  m = Mul(x, a)  y = Mul(m, half)"),
        (
            "GeluTanh",
            "p = Pow(x, three)  c = Mul(p, cubic)  s = Add(x, c)  u = Mul(s, scale)  t = Tanh(u)"
            "  a = Add(one, t)  h = Mul(x, half)  y = Mul(h, a)",
        ),
        (
            "GeluTanh",
            "c = Mul(x, cubic)  p = Mul(c, x)  s = Add(p, one)  r = Mul(x, scale)  u = Mul(r, s)"
            "  t = Tanh(u)  a = Add(one, t)  h = Mul(x, half)  y = Mul(h, a)",
        ),
    ],
)
def test_activations(name, body):
    assert name in graph_of(f"g (float[n] x) => (y) {{ {body} }}", {"x": 4 * normal(99)})


@pytest.mark.parametrize("term", ["Mul(x, x)", "Pow(x, six)", "Mul(cube, x)", "Add(cube, one)"])
def test_another_polynomial_makes_no_gelu(term):
    text = f"""g (float[n] x) => (y) {{
        cube = Pow(x, three)  p = {term}  c = Mul(p, cubic)  s = Add(x, c)  u = Mul(s, scale)
        t = Tanh(u)  a = Add(one, t)  h = Mul(x, half)  y = Mul(h, a)
    }}"""
    assert "Gelu" not in graph_of(text, {"x": normal(99)})


@pytest.mark.parametrize(
    "masking",
    [
        "z = Add(s, bias)",
        "z = Where(hidden, lowest, s)",
        "a = Add(s, bias)  z = Where(hidden, lowest, a)",
        "g = ReduceMax(bias, last)  a = Mul(s, g)  z = Add(a, bias)",
        # Shifted windows: the second mask is for each window of each image.
        "a = Add(s, bias)  b = Reshape(a, by_window)  c = Add(b, shift)  z = Reshape(c, flat)",
    ],
)
@pytest.mark.parametrize("items", ["6", "n"])
def test_attention(masking, items):
    kind = f"float[{items}, 2, 20, 16]"
    text = f"""g ({kind} q, {kind} k, {kind} v) => (y) {{
        t = Transpose <perm = [0, 1, 3, 2]> (k)  u = Mul(t, half)
        p = MatMul(q, u)  s = Div(p, three)
        {masking}  w = Softmax(z)  y = MatMul(w, v)
    }}"""
    inputs = {name: normal(6, 2, 20, 16, seed=seed) for seed, name in enumerate("qkv")}
    masks = {"bias": normal(2, 20, 20), "hidden": normal(20, 20) > 1, "shift": normal(3, 1, 20, 20)}
    shapes = {"by_window": ints(-1, 3, 2, 20, 20), "flat": ints(-1, 2, 20, 20), "last": ints(-1)}
    graph = graph_of(text, inputs, **masks, **shapes)
    # Nothing says that n is a whole number of images.
    assert "Attention" in graph or (items == "n" and "Reshape" in masking)


def test_a_channel_shuffle_stays_channels_last():
    text = """g (float[n, 12, 7, 9] x) => (y) {
        a = Conv(x, w)  b = Reshape(a, apart)  c = Transpose <perm = [0, 2, 1, 3, 4]> (b)
        d = Reshape(c, together)  y = Conv(d, w)
    }"""
    shapes = {"apart": ints(0, 3, 4, 7, 9), "together": ints(0, 12, 7, 9)}
    graph = graph_of(text, {"x": normal(2, 12, 7, 9)}, w=normal(12, 12, 1, 1), **shapes)
    assert graph.count("= Transpose") == 3  # in, the shuffle itself, and out


@pytest.mark.parametrize("image", ["2, 12, 9, 20", "n, 12, h, w"])
@pytest.mark.parametrize(
    "norm",
    [
        "n = InstanceNormalization(c, gain, shift)",
        "n = GroupNormalization<num_groups = 3>(c, gain, shift)",
        # As PyTorch writes a group norm.
        "g = Reshape(c, groups)  u = InstanceNormalization(g, ones, zeros)  s = Shape(c)"
        "  n = Reshape(u, s)",
    ],
)
def test_norms_of_images_stay_channels_last(norm, image):
    text = f"g (float[{image}] x) => (y) {{ c = Conv(x, w)  {norm}  y = Conv(n, w) }}"
    weights = {"w": normal(12, 12, 1, 1), "gain": normal(12), "shift": normal(12)}
    weights |= {"groups": ints(0, 3, -1), "ones": np.ones(3, "f"), "zeros": np.zeros(3, "f")}
    graph = graph_of(text, {"x": normal(2, 12, 9, 20) + 3}, **weights)
    assert "Moments" in graph
    assert graph.count("Transpose(") == 2


def test_an_enlarged_output_is_transposed_while_it_is_small():
    text = """g (float[1, 4, 5, 6] x) => (y) {
        c = Conv(x, w)  y = Resize<mode = "linear">(c, , scales) }"""
    weights = {"w": normal(3, 4, 1, 1), "scales": np.float32([1, 1, 4, 2])}
    graph = graph_of(text, {"x": normal(1, 4, 5, 6)}, **weights)
    assert graph.rindex("Transpose(") < graph.index("Resize(")


def test_tokens_that_become_an_image_stay_channels_last():
    text = """g (float[2, 6, 4] x) => (y) { t = Transpose<perm = [0, 2, 1]>(x)
        i = Reshape(t, image)  n = Neg(i)  j = Concat<axis = 1>(i, n)  y = Conv(j, w) }"""
    graph = graph_of(text, {"x": normal(2, 6, 4)}, image=ints(2, 4, 2, 3), w=normal(5, 8, 1, 1))
    assert graph.index("Transpose(") > graph.index("Conv(")


def test_growing_lists_of_features_are_nested():
    text = """g (float[1, 8, 9, 9] x) => (y, two) {
        a = Conv(x, w8)  b = Conv(a, w8)  two = Concat <axis = 1> (a, b)
        c = Conv(two, w16)  three_ = Concat <axis = 1> (a, b, c)
        d = Conv(three_, w24)  y = Concat <axis = 1> (a, b, c, d)
    }"""
    weights = {f"w{n}": normal(8, n, 1, 1) / 3 for n in (8, 16, 24)}
    lines = graph_of(text, {"x": normal(1, 8, 9, 9)}, **weights).splitlines()
    assert [line.count("%") for line in lines if "= Concat" in line] == [3, 3, 3]


@pytest.mark.parametrize(
    ("parts", "joins"),
    [("a, b, z", True), ("z, a, b", True), ("b, a, z", False), ("a, z, b", False)],
)
def test_a_split_that_is_joined_again_is_not_copied(parts, joins):
    text = f"""g (float[n, 6] x) => (y) {{ e = Exp(x)
        a, b = Split<axis = 1>(e, sizes)  z = Neg(b)  y = Concat<axis = 1>({parts}) }}"""
    graph = graph_of(text, {"x": normal(3, 6)}, sizes=ints(2, 4))
    assert graph.count("Slice(") == (1 if joins else 2)


def test_keys_that_are_shared_by_a_batch_but_not_by_heads():
    graph = graph_of(
        """g (float[3, 2, 4, 8] q, float[1, 2, 1, 4, 8] k, float[1, 2, 1, 4, 8] v) => (float[] y) {
          all_k = Expand(k, batch)
          all_v = Expand(v, batch)
          keys = Reshape(all_k, heads)
          values = Reshape(all_v, heads)
          turned = Transpose<perm = [0, 1, 3, 2]>(keys)
          scores = MatMul(q, turned)
          weights = Softmax(scores)
          y = MatMul(weights, values)
        }""",
        {"q": normal(3, 2, 4, 8), "k": normal(1, 2, 1, 4, 8), "v": normal(1, 2, 1, 4, 8, seed=1)},
        batch=ints(3, 2, 1, 4, 8),
        heads=ints(3, 2, 4, 8),
    )
    assert "Attention" in graph


@pytest.mark.parametrize("pads", ["[1, 0, 1, 0]", "[0, 1, 0, 0]", "[0, 0, 0, 1]"])
def test_a_filter_as_wide_as_its_input_is_a_line(pads):
    text = f"g (float[n, 2, 9, 5] x) => (y) {{ y = Conv <pads = {pads}, strides = [1, 2]> (x, w) }}"
    graph = graph_of(text, {"x": normal(3, 2, 9, 5)}, w=normal(7, 2, 3, 5))
    assert ("[[[3,1]," in graph) == (pads != "[0, 1, 0, 0]")


@pytest.mark.parametrize("channels", [1, 5])
@pytest.mark.parametrize("other", ["gain", "one", "image"])
def test_a_transposed_convolution_takes_on_what_follows(channels, other):
    text = f"""g (float[n, 4, 3, 5] x) => (y) {{
        t = ConvTranspose <strides = [2, 2]> (x, w, b)  m = Mul({other}, t)  a = Add(m, shift)
        y = Relu(a)
    }}"""
    weights = {"w": normal(4, channels, 2, 2), "b": normal(channels), "image": normal(6, 10)}
    rows = {"gain": normal(channels, 1, 1), "shift": normal(channels, 1, 1, seed=1)}
    graph = graph_of(text, {"x": normal(2, 4, 3, 5)}, **weights, **rows)
    assert ("= Map(" in graph) == (other == "image")
