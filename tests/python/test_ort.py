"""Each test runs on onnxruntime too, which shows that it asks for what onnxruntime does."""

import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from small_models import SCALE, assert_close, mlp, mlp_answer, normal, parse

import ingot
import ingot.ort

X = normal(3, 24)


@pytest.fixture(params=[ingot.ort, onnxruntime], ids=["ingot", "onnxruntime"])
def ort(request):
    return request.param


def test_loads_and_runs(ort, tmp_path):
    (tmp_path / "m.onnx").write_bytes(mlp())
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    for source in (tmp_path / "m.onnx", str(tmp_path / "m.onnx"), mlp()):
        session = ort.InferenceSession(source, options, providers=[("CPUExecutionProvider", {})])
        for names in (None, [], ["y"]):
            (y,) = session.run(names, {"x": X.tolist()}, ort.RunOptions())
            assert_close(y, mlp_answer(X))
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert "CPUExecutionProvider" in ort.get_available_providers()
    assert ort.get_device() == "CPU"


def test_describes_the_model(ort):
    model = parse("g (float[n, ?, 3] x, int64 k) => (float[n, m, 3] y) { y = Trilu(x, k) }")
    model.producer_name, model.model_version = "maker", 7
    model.metadata_props.add(key="characters", value="a\n字")
    session = ort.InferenceSession(model.SerializeToString())
    assert [(a.name, a.type, a.shape) for a in session.get_inputs() + session.get_outputs()] == [
        ("x", "tensor(float)", ["n", None, 3]),
        ("k", "tensor(int64)", []),
        ("y", "tensor(float)", ["n", "m", 3]),
    ]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.graph_name, meta.version) == ("maker", "g", 7)
    assert meta.custom_metadata_map == {"characters": "a\n字"}


def test_initializers_are_defaults(ort):
    session = ort.InferenceSession(SCALE)
    assert [arg.name for arg in session.get_inputs()] == ["x"]
    assert [arg.name for arg in session.get_overridable_initializers()] == ["gain"]
    assert session.run(None, {"x": [1.0, 1.0]})[0].tolist() == [2, 3]
    assert session.run(None, {"x": [1.0, 1.0], "gain": np.float32([4, 5])})[0].tolist() == [4, 5]


def test_a_free_dimension_can_be_fixed(ort):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 3)
    options.add_free_dimension_override_by_name("absent", 1)
    session = ort.InferenceSession(mlp(), options)
    assert (session.get_inputs()[0].shape, session.get_outputs()[0].shape) == ([3, 24], [3, 20])
    with pytest.raises(Exception, match="xpected"):
        session.run(None, {"x": X[:2]})


def test_ort_values(ort):
    session = ort.InferenceSession(mlp())
    value = ort.OrtValue.ortvalue_from_numpy(X)
    assert (value.shape(), value.data_type(), value.device_name()) == (
        [3, 24],
        "tensor(float)",
        "cpu",
    )
    assert value.data_ptr() == X.ctypes.data
    assert_close(session.run(None, {"x": value})[0], mlp_answer(X))
    assert_close(session.run_with_ort_values(["y"], {"x": value})[0].numpy(), mlp_answer(X))


def test_io_binding(ort):
    session = ort.InferenceSession(mlp())
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert_close(binding.copy_outputs_to_cpu()[0], mlp_answer(X))

    x, y = -X, np.empty((3, 20), np.float32)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    assert_close(y, mlp_answer(x))
    assert binding.get_outputs()[0].data_ptr() == y.ctypes.data


def test_an_output_may_be_bound_over_its_input(ort):
    session = ort.InferenceSession(SCALE)
    value = ort.OrtValue.ortvalue_from_numpy(np.float32([1, 1]))
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    for _ in range(2):
        session.run_with_iobinding(binding)
    assert value.numpy().tolist() == [4, 9]


def test_a_missing_device_is_an_error_unless_the_cpu_is_also_asked_for():
    with pytest.raises(ingot.Unsupported, match="CUDAExecutionProvider"):
        ingot.ort.InferenceSession(mlp(), providers=["CUDAExecutionProvider"])
    with pytest.raises(ingot.Unsupported, match="cuda"):
        ingot.ort.OrtValue.ortvalue_from_numpy(X, "cuda")
    both = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    assert ingot.ort.InferenceSession(mlp(), providers=both).get_providers() == both[1:]


def test_an_unknown_output_is_an_error():
    with pytest.raises(ingot.InvalidArgument, match="no output 'z'"):
        ingot.ort.InferenceSession(mlp()).run(["z"], {"x": X})


def test_install():
    script = """if True:
        import importlib.util, ingot.ort
        ingot.ort.install()
        ingot.ort.install()
        from onnxruntime import InferenceSession
        from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
        assert InferenceSession is ingot.ort.InferenceSession and NoSuchFile is ingot.IoError
        assert importlib.util.find_spec("onnxruntime")
    """
    subprocess.run([sys.executable, "-c", script], check=True)
    with pytest.raises(ingot.Error, match="already imported"):
        ingot.ort.install()
