"""Float32 weights that 16 bits hold exactly are stored so, where memory sets the speed."""

import ml_dtypes
import numpy as np
import pytest
from oracles import assert_same, compiled, normal, parse

import ingot

DEPTH, COLUMNS = 601, 171
HALVES = [np.float16, ml_dtypes.bfloat16]


def weights_in(dtype):
    weights = normal(DEPTH, COLUMNS) / 16
    weights[0, :4] = [0, -0.0, 6e-8, 60000]
    return np.float32(weights.astype(dtype))


def layer(weights, rows="n"):
    text = f"""g (float[{rows}, {DEPTH}] x) => (float[] y) {{
        product = MatMul(x, w)  sum = Add(product, bias)  y = Elu(sum)
    }}"""
    return parse(text, w=weights, bias=normal(COLUMNS))


def expected(x, weights):
    total = np.float64(x) @ weights + normal(COLUMNS)
    return np.float32(np.where(total > 0, total, np.expm1(np.minimum(total, 0))))


def has_halves(engine):
    return engine.memory().weights.nbytes < 3 * DEPTH * COLUMNS


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("threads", [1, 3])
def test_a_row_has_one_result_in_a_batch_of_any_size(dtype, threads, tmp_path):
    weights, x = weights_in(dtype), normal(300, DEPTH)
    compiled(layer(weights)).save(tmp_path / "m.ingot")
    engine = ingot.load(tmp_path / "m.ingot", threads)
    assert has_halves(engine)
    whole = engine.run({"x": x})["y"]
    assert_same(whole, expected(x, weights), atol=1e-4)
    for rows in range(8):
        assert_same(engine.run({"x": x[:rows]})["y"], whole[:rows], rtol=0, atol=0)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("odd", [1 + 2.0**-12, np.inf, np.nan])
def test_one_weight_that_does_not_fit_keeps_them_all_in_floats(dtype, odd):
    weights, x = weights_in(dtype), normal(1, DEPTH)
    weights[-1, -1] = odd
    engine = compiled(layer(weights))
    assert not has_halves(engine)
    assert_same(engine.run({"x": x})["y"], expected(x, weights), atol=1e-4)


def test_many_rows_keep_floats():
    assert not has_halves(compiled(layer(weights_in(np.float16), rows=64)))


@pytest.mark.parametrize(
    ("step", "is_halved"), [("Concat<axis = 2>(past, past)", True), ("Neg(past)", False)]
)
def test_a_model_with_a_cache_is_taken_to_decode(step, is_halved):
    text = f"""g (float[1, tokens, {DEPTH}] x, float[1, 2, length, 8] past)
        => (float[] y, float[] present) {{ y = MatMul(x, w)  present = {step} }}"""
    assert has_halves(compiled(parse(text, w=weights_in(np.float16)))) == is_halved
