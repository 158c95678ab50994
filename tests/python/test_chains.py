"""Steps that run band by band as one chain, at sizes that move the edges of bands and tasks."""

import numpy as np
import pytest
from oracles import assert_same, compiled, normal, parse, unoptimised_onnxruntime

THREADS = (1, 2, 5, 16, 64)


def check(model, requests):
    """Right, with the same bits for any number of threads, also as the sizes change."""
    engines = [compiled(model, threads=threads) for threads in THREADS]
    for inputs in requests:
        first, *others = (list(engine.run(inputs).values()) for engine in engines)
        assert_same(first, unoptimised_onnxruntime(model, inputs), atol=1e-4)
        for other in others:
            assert_same(other, first, rtol=0, atol=0)


def inverted_residual(shape, kernel, stride, dilation, pads, middle="Conv"):
    rank = len(shape) - 2
    window = f"strides = {[stride] * rank}, dilations = {[dilation] * rank}, pads = {pads}"
    slid = {
        "Conv": f"Conv <group = 96, {window}> (b, depthwise)",
        "Dense": f"Conv <{window}> (b, dense)",
        "MaxPool": f"MaxPool <kernel_shape = {[kernel] * rank}, {window}> (b)",
    }[middle]
    ones, taps = [1] * rank, [kernel] * rank
    return parse(
        f"""g (float[{", ".join(map(str, shape))}] x) => (y) {{
            a = Conv(x, widen)  b = Relu(a)  c = {slid}  d = HardSwish(c)  y = Conv(d, narrow)
        }}""",
        widen=normal(96, 8, *ones) / 3,
        depthwise=normal(96, 1, *taps) / kernel,
        dense=normal(96, 96, *taps) / (10 * kernel),
        narrow=normal(24, 96, *ones) / 10,
    )


@pytest.mark.parametrize("seed", range(24))
def test_a_window_between_products(seed):
    random = np.random.default_rng(seed)
    rank = int(random.choice([1, 2, 2, 2]))
    middle = ("Conv", "Conv", "Dense", "MaxPool")[seed % 4]
    kernel, stride, dilation = (int(random.integers(1, most)) for most in (6, 4, 3))
    pads = random.integers(0, kernel if middle == "MaxPool" else 8, 2 * rank).tolist()
    largest = 70 if rank == 2 else 3000
    shapes = [(random.integers(1, 4), 8, *random.integers(9, largest, rank)) for _ in range(3)]
    requests = [{"x": normal(*shape)} for shape in shapes]
    symbolic = ("n", 8, *"hw"[:rank])
    check(inverted_residual(symbolic, kernel, stride, dilation, pads, middle), requests)
    check(inverted_residual(shapes[0], kernel, stride, dilation, pads, middle), requests[:1])


@pytest.mark.parametrize("outputs", ["y", "y, n", "y, both"])
def test_a_gated_feed_forward_block(outputs):
    model = parse(
        f"""g (float[batch, length, 48] x, float[batch, 1, 80] style) => ({outputs}) {{
            n = LayerNormalization(x, gain)  both = MatMul(n, up)
            gate, value = Split <axis = 2, num_outputs = 2> (both)
            s = Sigmoid(gate)  m = Mul(s, value)  h = Mul(m, style)
            d = MatMul(h, down)  y = Add(d, n)
        }}""",
        gain=normal(48),
        up=normal(48, 160) / 7,
        down=normal(80, 48) / 9,
    )
    sizes = [(1, 1), (3, 700), (1, 16), (1, 17), (0, 5), (2, 33), (5, 1)]
    check(model, [{"x": normal(b, n, 48), "style": normal(b, 1, 80)} for b, n in sizes])


@pytest.mark.parametrize("outputs", ["y", "y, a", "y, s", "y, late"])
def test_results_overwrite_only_inputs_that_are_spent(outputs):
    """Each CumSum ends a chain. The rows of `a` and `b` fit every later tensor but `wide`."""
    model = parse(
        f"""g (float[rows, 48] x) => ({outputs}) {{
            a = CumSum(x, zero)  b = CumSum <reverse = 1> (x, zero)
            p = MatMul(a, w)  s = Add(p, b)  n = LayerNormalization(s, gain)
            wide = MatMul(n, up)  d = MatMul(wide, down)  r = Add(d, n)
            m = LayerNormalization(r, gain)  q = MatMul(m, w)
            c = CumSum(q, zero)  y = Add(c, m)  late = Mul(y, b)
        }}""",
        zero=np.array(0),
        w=normal(48, 48) / 48,
        gain=normal(48) / 4,
        up=normal(48, 96) / 7,
        down=normal(96, 48) / 10,
    )
    check(model, [{"x": normal(rows, 48) / 9} for rows in (1, 700, 16, 17, 130)])


@pytest.mark.parametrize("threads", [1, 2])
def test_the_wide_tensors_of_a_chain_take_no_room(threads):
    model = inverted_residual((1, 8, 256, 256), 3, 1, 1, [1, 1, 1, 1])
    wide = 96 * 256 * 256 * 4
    assert compiled(model, threads=threads).memory().workspace.nbytes < wide / 2
