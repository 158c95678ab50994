"""ONNX's own tests. Each passes, or needs something that Ingot refuses by name."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.loader import DATA_DIR, load_model_tests
from onnx.backend.test.runner import Runner
from oracles import assert_same, ints, normal, parse, reference

import ingot
from ingot import backend

REFUSED = re.compile(
    r"ai_onnx_ml|string|strnorm|regex|tfidf|image_decoder"
    r"|adagrad|adam|test_(nesterov_)?momentum|gradient|training_dropout(?!_zero_ratio)"
)
# Their expected values are draws from numpy's generator, which the standard does not prescribe.
RANDOM = re.compile(r"bernoulli")
# Their expected values have float32 rounding noise, above their own tolerance, where the true
# result is 0. They are held to the result in float64 instead.
NOISY = re.compile(r"test_dft_inverse")

NODE_TESTS = load_model_tests(kind="node")
MODEL_TESTS = [
    case
    for kind in ("simple", "pytorch-converted", "pytorch-operator")
    for case in load_model_tests(kind=kind)
]


def read(path, value):
    if value.type.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    if value.type.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
    return numpy_helper.to_array(onnx.load_tensor(path))


def read_all(folder, prefix, values):
    paths = [folder / f"{prefix}_{index}.pb" for index in range(len(values))]
    return [read(path, value) for path, value in zip(paths, values, strict=True) if path.exists()]


@pytest.mark.parametrize("case", NODE_TESTS + MODEL_TESTS, ids=lambda case: case.name)
def test_standard(case):
    folder = Path(case.model_dir)
    model = onnx.load(folder / "model.onnx")
    if REFUSED.search(case.name):
        with pytest.raises(ingot.Unsupported, match=r"not support"):
            run_data_sets(case, model, folder)
    else:
        run_data_sets(case, model, folder)


SUPPORTED = [case for case in NODE_TESTS + MODEL_TESTS if not REFUSED.search(case.name)]


@pytest.mark.parametrize("case", SUPPORTED, ids=lambda case: case.name)
def test_with_symbolic_sizes(case):
    folder = Path(case.model_dir)
    model = onnx.load(folder / "model.onnx")
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    run_data_sets(case, model, folder)


@pytest.mark.parametrize("case", SUPPORTED, ids=lambda case: case.name)
def test_with_constant_inputs(case):
    folder = Path(case.model_dir)
    model = onnx.load(folder / "model.onnx")
    inputs = read_all(folder / "test_data_set_0", "input", model.graph.input)
    values = {
        declared.name: value
        for declared, value in zip(model.graph.input, inputs, strict=False)
        if declared.type.HasField("tensor_type")
    }
    run_data_sets(case, model, folder, values=values)


def run_data_sets(case, model, folder, **options):
    prepared = backend.prepare(model, **options)
    for data in folder.glob("test_data_set*"):
        inputs = read_all(data, "input", model.graph.input)
        actual, expected = prepared.run(inputs), read_all(data, "output", model.graph.output)
        if NOISY.search(case.name):
            exact = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
            expected = [np.stack([exact.real, exact.imag], axis=-1).astype(np.float32)]
        if RANDOM.search(case.name):
            assert (actual[0].dtype, actual[0].shape) == (expected[0].dtype, expected[0].shape)
            assert set(np.unique(actual[0])) <= {0, 1}
        else:
            assert_same(actual, expected, case.rtol, case.atol)


def test_few_are_left_out():
    left_out = [c for c in NODE_TESTS if any(p.search(c.name) for p in (REFUSED, RANDOM, NOISY))]
    assert len(NODE_TESTS) - len(left_out) >= 1600


@pytest.mark.parametrize("case", load_model_tests(kind="real"), ids=lambda case: case.name)
def test_light_model(case):
    path = Path(DATA_DIR, "light", Path(case.url).name)
    model = onnx.load(path)
    defaults = {tensor.name for tensor in model.graph.initializer}
    inputs = [
        Runner.generate_dummy_data(value, name=case.name)
        for value in model.graph.input
        if value.name not in defaults
    ]
    expected = read(path.with_name(f"{path.stem}_output_0.pb"), model.graph.output[0])
    assert_same(backend.run_model(model, inputs), [expected], case.rtol, case.atol)


def test_run_node():
    x = normal(2, 6)
    node = helper.make_node("Split", ["x", "sizes"], ["head", "tail"], axis=1)
    outputs = backend.run_node(node, [x, ints(2, 4)])
    assert_same([outputs["head"], outputs[1]], [x[:, :2], x[:, 2:]])


def test_run_node_at_an_old_opset():
    x = normal(2, 3, 4)
    (y,) = backend.run_node(helper.make_node("Softmax", ["x"], ["y"]), [x], opset_version=9)
    assert_same(y.sum(axis=(1, 2)), np.ones(2, np.float32))


def test_inputs_by_name_or_in_order():
    model = parse("g (float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }")
    inputs = {"b": normal(2), "a": normal(2, seed=1)}
    prepared = backend.prepare(model)
    assert_same(prepared.run(inputs), reference(model, inputs))
    assert_same(prepared.run([inputs["a"], inputs["b"]]), reference(model, inputs))
    with pytest.raises(ingot.InvalidArgument, match=r"\['a', 'b'\], got 1"):
        prepared.run([inputs["a"]])


def test_missing_device():
    assert not backend.supports_device("CUDA:1")
    with pytest.raises(ingot.Unsupported, match="CUDA"):
        backend.prepare(parse("g (float x) => (float y) { y = Neg(x) }"), "CUDA")
