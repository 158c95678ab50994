"""Small ONNX models from text, and the engines that Ingot's results are compared with."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import ingot


def parse(text, opset=21, **weights):
    """A model from a graph in ONNX's text format. Keywords become initializers."""
    imports = f'["": {opset}, "com.microsoft": 1, "local": 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> {text}")
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def compiled(model, **options):
    return ingot.compile(model.SerializeToString(), **options)


def reference(model, inputs):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, inputs)


def unoptimised_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def assert_same(actual, expected, rtol=1e-4, atol=1e-5, where=""):
    """Shapes and dtypes match, NaNs are equal, and all but floats are exact."""
    if expected is None:
        assert actual is None, where
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), where
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, rtol, atol, f"{where}[{index}]")
    else:
        expected = np.asarray(expected)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), where
        if "float" in expected.dtype.name:
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
            np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=where)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=where)


def check(model, *feeds, oracle=unoptimised_onnxruntime, **tolerances):
    """Runs one compiled model on each of the feeds, with the rewrites on and off."""
    expected = [oracle(model, inputs) for inputs in feeds]
    for options in ({"opt": "none"}, {}):
        engine = compiled(model, **options)
        for inputs, outputs in zip(feeds, expected, strict=True):
            actual = engine.run(inputs)
            ordered = [actual[output.name] for output in model.graph.output]
            assert_same(ordered, outputs, where=f"{options} output", **tolerances)
