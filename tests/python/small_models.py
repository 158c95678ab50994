"""Small models for the tests of the command line, Python and C, each with its answer in numpy."""

import numpy as np
from oracles import normal, parse


def build(text, **weights):
    return parse(text, **weights).SerializeToString()


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)


BODY = normal(24, 64) / 5
HEAD = normal(64, 20) / 8


def mlp(body=BODY, head=HEAD):
    text = """mlp (float[batch, 24] x) => (float[batch, 20] y) {
        product = MatMul(x, body)
        hidden = Tanh(product)
        y = MatMul(hidden, head)
    }"""
    return build(text, body=body, head=head)


def mlp_answer(x, body=BODY, head=HEAD):
    return np.tanh(x @ body) @ head


ADD = build("add (float[n] a, float[n] b) => (float[n] sum) { sum = Add(a, b) }")

SCALE = build(
    "scale (float[2] x, float[2] gain) => (float[2] y) { y = Mul(x, gain) }",
    gain=np.float32([2, 3]),
)

# The state is a running total, and the output is its value before this run.
TOTAL = build("""total (float[batch, 2] x, float[batch, 2] sum)
    => (float[batch, 2] before, float[batch, 2] new_sum) {
    before = Identity(sum)
    new_sum = Add(sum, x)
}""")

# The state is a cache of all rows so far, and the output is their sum.
HISTORY = build("""history (float[batch, 2] x, float[past, 2] seen)
    => (float[1, 2] sum, float[?, 2] all) {
    all = Concat<axis = 0>(seen, x)
    axes = Constant<value_ints = [0]>()
    sum = ReduceSum(all, axes)
}""")
