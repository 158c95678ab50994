import gc
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from small_models import ADD, SCALE, assert_close, build, mlp, mlp_answer, normal

import ingot


@pytest.fixture(scope="module")
def model():
    return ingot.compile(mlp(), dims={"batch": (1, 512)})


@pytest.mark.parametrize("opt", ["all", "none"])
def test_runs_from_onnx_and_from_a_saved_file(tmp_path, opt):
    (tmp_path / "m.onnx").write_bytes(mlp())
    compiled = ingot.compile(tmp_path / "m.onnx", opt=opt)
    compiled.save(tmp_path / "m.ingot")
    saved = (tmp_path / "m.ingot").read_bytes()
    for model in (compiled, ingot.load(tmp_path / "m.ingot", threads=2), ingot.load(saved)):
        for batch in (3, 0, 40, 1):
            x = normal(batch, 24)
            assert_close(model.run({"x": x})["y"], mlp_answer(x))


def test_outputs_come_in_the_models_order():
    text = "g (float x) => (float z, float a, float m) { a = Neg(x) m = Abs(x) z = Add(x, x) }"
    outputs = ingot.load(build(text)).run({"x": -2.0})
    assert list(outputs.items()) == [("z", -4), ("a", 2), ("m", 2)]


def test_describes_its_tensors():
    model = ingot.compile(mlp(), shapes={"x": [(2, 9), 24]})
    (x,), (y,) = model.inputs, model.outputs
    assert (x.name, x.dtype, x.layout, x.nbytes) == ("x", np.float32, "row-major", 9 * 24 * 4)
    assert (y.shape, y.range) == (("x[0]", 20), ((2, 9), (20, 20)))


class Tensor:
    """Offers nothing but DLPack."""

    def __init__(self, array, device=1):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = lambda: (device, 0)


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        read_only,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(x.shape),
        np.ndarray.tolist,
        memoryview,
        Tensor,
    ],
)
def test_takes_inputs_in_any_form(model, form):
    x = normal(5, 24)
    assert_close(model.run({"x": form(x)})["y"], mlp_answer(x))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, r'"x" is missing'),
        ({"y": normal(1, 24)}, r'no input "y": its inputs are "x"'),
        ({"x": np.zeros((1, 24))}, r'"x": expected float32, got float64'),
        ({"x": np.array([["a"]])}, r'"x": expected float32, got <U1'),
        ({"x": normal(24)}, r"expected shape \[batch,24\], got \[24\]"),
        ({"x": normal(2, 25)}, r"expected shape \[batch,24\], got \[2,25\]"),
        ({"x": normal(513, 24)}, r"batch is 513, outside its range 1..512"),
        ({"x": [[1.0], [1.0, 2.0]]}, r'"x" is not an array of float32'),
        ({"x": None}, r'"x": cannot use the memory of this NoneType'),
        ({"x": Tensor(normal(1, 24), device=7)}, r"expected a tensor on the CPU"),
        ({1: normal(1, 24)}, r"expected a string"),
        ([normal(1, 24)], r"expected a mapping"),
        (None, r"expected a mapping"),
    ],
)
def test_refuses_wrong_inputs_and_then_runs_again(model, inputs, message):
    with pytest.raises(ingot.InvalidArgument, match=message):
        model.run(inputs)
    assert_close(model.run({"x": normal(2, 24)})["y"], mlp_answer(normal(2, 24)))


@pytest.mark.parametrize("value", [[1.5], [300], [-1]])
def test_lists_are_not_rounded_or_wrapped(value):
    model = ingot.load(build("g (uint8[1] x) => (uint8[1] y) { y = Identity(x) }"))
    with pytest.raises(ingot.InvalidArgument, match="uint8"):
        model.run({"x": value})


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"device": "tpu"}, ingot.InvalidArgument, "expected cpu or cuda"),
        ({"precision": "f64"}, ingot.InvalidArgument, "expected f32"),
        ({"dims": {"bach": 1}}, ingot.InvalidArgument, "bach"),
        ({"dims": {"batch": (4, 2)}}, ingot.InvalidArgument, "empty"),
        ({"dims": {"batch": "4"}}, ingot.InvalidArgument, "dims"),
        ({"shapes": {"x": [-1, 24]}}, ingot.InvalidArgument, "-1"),
        ({"shapes": {"x": [1, 23]}}, ingot.InvalidModel, "23"),
        ({"threads": -1}, ingot.InvalidArgument, "threads"),
        ({"threads": 10**6}, ingot.InvalidArgument, "threads"),
        ({"speed": 11}, ingot.InvalidArgument, "no option speed"),
    ],
)
def test_refuses_wrong_options(options, error, message):
    with pytest.raises(error, match=message):
        ingot.compile(mlp(), **options)


def test_refuses_what_is_no_model(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for source in (tmp_path / "missing.onnx", tmp_path, tmp_path / "pipe", "a\0b", ""):
        with pytest.raises(ingot.IoError):
            ingot.load(source)
    for source in (b"", b"not a model", mlp()[:-100], 7):
        with pytest.raises(ingot.Error):
            ingot.load(source)


def test_later_runs_leave_earlier_results_alone():
    model = ingot.load(mlp())
    inputs = [normal(batch, 24, seed=seed) for batch in (1, 400, 2000) for seed in range(4)]
    results = [model.run({"x": x})["y"] for x in inputs]
    del model
    gc.collect()
    for x, y in zip(inputs, results, strict=True):
        assert_close(y, mlp_answer(x))
        assert y.flags.writeable


def test_threads_share_one_model(model):
    def check(seed):
        x = normal(1 + seed * 37 % 500, 24, seed=seed)
        assert_close(model.run({"x": x})["y"], mlp_answer(x))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(check, range(100)))


def test_a_run_releases_the_gil(model):
    inputs, started, ran = {"x": normal(512, 24)}, threading.Event(), []
    other = threading.Thread(target=lambda: (started.wait(), ran.append(True)))
    model.run(inputs)
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that this thread is never made to give it up
    try:
        started.set()
        assert any(model.run(inputs) and ran for _ in range(20_000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_python_may_exit_while_a_daemon_thread_runs(tmp_path):
    script = """if True:
        import sys, threading, time, ingot, numpy
        def serve(model, inputs):
            while True:
                model.run(inputs)
        arguments = ingot.load(sys.argv[1]), {"x": numpy.ones((100, 24), "f4")}
        threading.Thread(target=serve, args=arguments, daemon=True).start()
        time.sleep(0.05)
    """
    (tmp_path / "m.onnx").write_bytes(mlp())
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "m.onnx"]).returncode == 0


def test_takes_and_gives_the_dtypes_of_ml_dtypes():
    model = ingot.load(build("g (bfloat16[2] x) => (bfloat16[2] y) { y = Add(x, x) }"))
    y = model.run({"x": np.array([1.5, -2], ml_dtypes.bfloat16)})["y"]
    assert (y.dtype, y.tolist()) == (ml_dtypes.bfloat16, [3, -4])


def test_sequences_are_lists_and_optionals_may_be_none():
    text = """g (seq(float[?]) items, float[?] last, optional(float[2]) maybe)
        => (seq(float[?]) longer, bool has) {
        longer = SequenceInsert(items, last)
        has = OptionalHasElement(maybe)
    }"""
    model = ingot.load(build(text))
    assert [desc.name for desc in model.inputs] == ["items", "last", "maybe"]
    for items, maybe in (([], None), ([[1.0], [2.0, 3.0]], normal(2))):
        outputs = model.run({"items": items, "last": [9.0], "maybe": maybe})
        assert list(outputs) == ["longer", "has"]
        assert [item.tolist() for item in outputs["longer"]] == [*items, [9]]
        assert outputs["has"] == (maybe is not None)


RANKLESS = build("g (float[] x) => (float[] y) { y = Neg(x) }")
SQUEEZE = build("g (float[1, 2, 1] x, int64[1] axes) => (float[] y) { y = Squeeze(x, axes) }")
SQUEEZE_ALL = build("g (float[N, 2] x) => (float[2] y) { y = Squeeze(x) }")

# The model, inputs that fit what it is compiled for, inputs that do not, and their answer.
ASSUMPTIONS = {
    "--independent-dims": (ADD, {"a": [1], "b": [2]}, {"a": [1, 2], "b": [5]}, [6, 7]),
    "--overridable": (SCALE, {"x": [1, 1]}, {"x": [1, 1], "gain": [5, 6]}, [5, 6]),
    "--shape": (RANKLESS, {"x": [1]}, {"x": [[1, 2]]}, [[-1, -2]]),
    "--shape NAME": (SQUEEZE_ALL, {"x": [[1, 2]]}, {"x": [[1, 2], [3, 4]]}, [[1, 2], [3, 4]]),
    "--value": (
        SQUEEZE,
        {"x": [[[1], [2]]], "axes": [0]},
        {"x": [[[1], [2]]], "axes": [2]},
        [[1, 2]],
    ),
}


@pytest.mark.parametrize("option", ASSUMPTIONS)
def test_a_failed_assumption_recompiles_or_names_the_option(tmp_path, option):
    source, usual, unusual, answer = ASSUMPTIONS[option]
    (tmp_path / "m.onnx").write_bytes(source)
    model = ingot.load(tmp_path / "m.onnx")
    (tmp_path / "m.onnx").unlink()
    (first,) = model.run(usual).values()
    model.save(tmp_path / "m.ingot")
    for _ in range(2):
        assert [y.tolist() for y in model.run(unusual).values()] == [answer]
        assert [y.tolist() for y in model.run(usual).values()] == [first.tolist()]
    with pytest.raises(ingot.AssumptionFailed, match=option):
        ingot.load(tmp_path / "m.ingot").run(unusual)


@pytest.mark.parametrize(
    ("option", "options"),
    [
        ("--independent-dims", {"independent_dims": True}),
        ("--overridable", {"overridable": ["gain"]}),
        ("--shape", {"shapes": {"x": ["rows", "columns"]}}),
        ("--shape NAME", {"shapes": {"x": [2, 2]}}),
        ("--value", {"values": {"axes": [2]}}),
    ],
)
def test_the_named_option_helps(tmp_path, option, options):
    source, _, unusual, answer = ASSUMPTIONS[option]
    ingot.compile(source, **options).save(tmp_path / "m.ingot")
    assert [y.tolist() for y in ingot.load(tmp_path / "m.ingot").run(unusual).values()] == [answer]


def test_more_ranks_than_a_model_keeps_compilations_for():
    model = ingot.load(RANKLESS)
    for rank in [*range(12), *range(12)]:
        x = normal(*[1] * rank, 2)
        assert_close(model.run({"x": x})["y"], -x)


def test_a_model_that_awaits_its_inputs_cannot_be_saved(tmp_path):
    model = ingot.compile(RANKLESS)
    assert model.inputs[0].shape is None
    with pytest.raises(ingot.InvalidArgument, match="--shape"):
        model.save(tmp_path / "m.ingot")


def test_sizes_that_cannot_broadcast_name_both_inputs():
    with pytest.raises(ingot.InvalidArgument, match='n is 3 here and 2 in "a"'):
        ingot.load(ADD).run({"a": normal(2), "b": normal(3)})


@pytest.mark.parametrize("replacement", [ADD.replace(b"Add", b"Sub"), b""])
def test_does_not_recompile_from_a_file_that_was_overwritten(tmp_path, replacement):
    (tmp_path / "m.onnx").write_bytes(ADD)
    model = ingot.load(tmp_path / "m.onnx")
    (tmp_path / "m.onnx").write_bytes(replacement)
    with pytest.raises(ingot.IoError, match="changed since it was loaded"):
        model.run({"a": normal(2), "b": normal(1)})
