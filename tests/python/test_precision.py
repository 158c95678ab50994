"""`fast`, and quantised models as onnxruntime.quantization makes them."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from oracles import check, compiled, normal, parse, reference, unoptimised_onnxruntime

import ingot


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def weights(*shape):
    return normal(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))


def residual_network():
    return parse(
        """g (float[n, 3, h, w] x) => (float[n, 10] y) {
          a = Conv<pads = [1, 1, 1, 1]>(x, first, bias)
          b = Relu(a)
          c = Conv<pads = [1, 1, 1, 1], group = 2>(b, grouped)
          d = Relu(c)
          e = Conv(d, pointwise, bias)
          f = Add(e, b)
          g = Relu(f)
          h = Conv<strides = [2, 2]>(g, last)
          i = GlobalAveragePool(h)
          j = Flatten(i)
          y = Gemm<transB = 1>(j, head)
        }""",
        first=weights(64, 3, 3, 3),
        bias=normal(64),
        grouped=weights(36, 32, 3, 3),
        pointwise=weights(64, 36, 1, 1),
        last=weights(70, 64, 3, 3),
        head=weights(10, 70),
    )


def feed_forward():
    return parse(
        """g (float[n, 30, 198] x) => (float[n, 30, 198] y) {
          a = MatMul(x, up)
          b = Add(a, bias)
          c = Gelu(b)
          d = MatMul(c, down)
          y = Add(d, x)
        }""",
        up=weights(198, 1000),
        bias=normal(1000),
        down=weights(1000, 198),
    )


NETWORKS = {"cnn": (residual_network, (3, 20, 20)), "mlp": (feed_forward, (30, 198))}


@pytest.mark.parametrize("name", NETWORKS)
def test_fast_is_close_and_keeps_items_apart(name, tmp_path):
    build, shape = NETWORKS[name]
    x = normal(3, *shape)
    compiled(build(), precision="fast").save(tmp_path / "m.ingot")
    model = ingot.load(tmp_path / "m.ingot")
    y = model.run({"x": x})["y"]
    assert relative_error(y, unoptimised_onnxruntime(build(), {"x": x})[0]) < 1e-3
    x[0] *= 1e20
    x[2].flat[::7] = np.nan
    np.testing.assert_array_equal(model.run({"x": x})["y"][1], y[1])


class Calibration:
    def __init__(self, x):
        self.samples = iter([{"x": x}])

    def get_next(self):
        return next(self.samples, None)


INT8, UINT8 = quantization.QuantType.QInt8, quantization.QuantType.QUInt8


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("dynamic", {"weight_type": UINT8}),
        ("dynamic", {"weight_type": INT8, "per_channel": True}),
        ("QDQ", {}),
        ("QDQ", {"activation_type": UINT8, "per_channel": True}),
        ("QDQ", {"activation_type": UINT8, "weight_type": UINT8}),
        ("QOperator", {"activation_type": UINT8, "op_types_to_quantize": ["Conv", "MatMul"]}),
    ],
)
def test_quantised_models_run_on_bytes_and_lose_nothing_more(name, form, options, tmp_path):
    build, shape = NETWORKS[name]
    inputs = {"x": normal(8, *shape) if name == "mlp" else normal(4, 3, 6, 8)}  # the oracle is slow
    path = tmp_path / "m.onnx"
    if form == "dynamic":
        quantization.quantize_dynamic(build(), path, **options)
    else:
        kind = quantization.QuantFormat[form]
        quantization.quantize_static(build(), path, Calibration(inputs["x"]), kind, **options)
    (exact,) = unoptimised_onnxruntime(build(), inputs)
    (expected,) = reference(onnx.load(path), inputs)
    model = ingot.compile(path)
    # A sum that rounds the other way moves a few results by one step.
    difference = relative_error(model.run(inputs)["y"], expected)
    assert difference < 0.5 * relative_error(expected, exact)
    assert form != "QDQ" or options.get("weight_type") == UINT8 or "Xor" not in model.graph()
    # Only the sums under the windows, which correct for the weights' zero point, are floats.
    assert model.graph().count("= Conv(") == model.graph().count(",1] = Conv(")
    assert "= MatMul(" not in model.graph() or name == "cnn"  # not every form quantises its Gemm


@pytest.mark.parametrize("name", NETWORKS)
def test_a_quantised_batch_runs_in_slices(name, tmp_path):
    build, shape = NETWORKS[name]
    inputs = {"x": normal(9, *shape)}
    path = tmp_path / "m.onnx"
    quantization.quantize_static(build(), path, Calibration(inputs["x"]))
    options = {"threads": 1, "shapes": {"x": ["n", *shape]}}
    whole = ingot.compile(path, **options)
    budget = whole.memory({"x": (2, *shape)}).workspace.nbytes
    sliced = ingot.compile(path, max_workspace=budget, **options)
    np.testing.assert_array_equal(sliced.run(inputs)["y"], whole.run(inputs)["y"])


@pytest.mark.parametrize("operator", ["MatMulInteger", "ConvInteger"])
def test_sums_of_the_largest_bytes_do_not_saturate(operator):
    shape = (40, 3000) if operator == "MatMulInteger" else (1, 300, 4, 4)
    w = np.full((3000, 20) if operator == "MatMulInteger" else (20, 300, 3, 3), -128, np.int8)
    model = parse(f"g (uint8{list(shape)} x) => (int32[] y) {{ y = {operator}(x, w) }}", w=w)
    check(model, {"x": np.full(shape, 255, np.uint8)}, oracle=reference)


@pytest.mark.parametrize("options", [{}, {"precision": "fast"}, {"weights": "int4"}])
def test_any_number_of_threads_compiles_the_same_file(options, tmp_path):
    model = parse(
        """g (float[1, 96, 28, 28] x, float[1, 1000] row) => (float[] y, float[] z, float[] u) {
          y = Conv<pads = [1, 1, 1, 1]>(x, filters)
          z = MatMul(row, matrix)
          u = MatMul(row, halves)
        }""",
        filters=weights(200, 96, 3, 3),
        matrix=weights(1000, 700),
        halves=np.float32(np.float16(weights(1000, 700))),
    )
    for threads in (1, 3):
        compiled(model, threads=threads, **options).save(tmp_path / f"{threads}.ingot")
    assert (tmp_path / "1.ingot").read_bytes() == (tmp_path / "3.ingot").read_bytes()
