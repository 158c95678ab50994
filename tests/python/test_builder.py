"""The graph builder, image inputs, and turning rewrites off."""

import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from small_models import BODY, HEAD, assert_close, build, mlp_answer, normal

import ingot

EXAMPLES = Path(__file__).parents[2] / "examples/extend"


def example(name):
    return subprocess.check_output([sys.executable, EXAMPLES / name], text=True).splitlines()


def test_the_examples():
    result, error = example("build_graph.py")
    assert result == "[-4. -3. -1.  2.]"
    assert error.startswith('node "build_graph.py:17" (Add)')
    assert example("image_input.py") == ["1"]


def test_a_built_model_is_compiled_and_saved_like_any_other(tmp_path):
    g = ingot.Graph()
    x = g.input("x", np.float32, [g.dim("batch", (1, 8)), 24])
    g.output("y", g.Tanh(x @ BODY) @ HEAD)
    g.compile().save(tmp_path / "m.ingot")
    model = ingot.load(tmp_path / "m.ingot")
    assert (model.outputs[0].shape, model.outputs[0].nbytes) == (("batch", 20), 8 * 20 * 4)
    assert "Map" not in model.graph()
    for rows in 1, 8:
        assert_close(model.run({"x": normal(rows, 24)})["y"], mlp_answer(normal(rows, 24)))
    with pytest.raises(ingot.InvalidArgument, match="batch"):
        model.run({"x": normal(9, 24)})

    g.output("again", x)
    assert list(g.compile().run({"x": normal(1, 24)})) == ["y", "again"]


ROW = normal(3, seed=1)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: 1 - x / 4 + ROW * -x,
        lambda x: 2 / abs(x) ** 0.5 + 2**x,
        lambda x: normal(5, 4) @ x,
        lambda x: (x > 0).astype(np.int32) + (x <= ROW).astype(np.int32) * 2,
        lambda x: (x == x.transpose().transpose(1, 0)) != (0 >= x),  # noqa: SIM300
        lambda x: x.reshape(x.shape[0] * 3) / x.shape[0],
        lambda x: x.reshape(x.shape[0] // 2, -1),
        lambda x: x.astype(np.float16) * 3,
    ],
)
def test_arithmetic_is_like_numpys(formula):
    g = ingot.Graph()
    g.output("y", formula(g.input("x", np.float32, [g.dim("n"), 3])))
    assert_close(g.compile().run({"x": normal(4, 3)})["y"], formula(normal(4, 3)))


def test_operators_take_attributes_lists_and_missing_inputs():
    g = ingot.Graph()
    n = g.dim("n")
    x = g.input("x", np.float32, [n, 6])
    best, places = g.TopK(g.Clip(x, None, 0.5), [2], axis=-1, sorted=True, outputs=2)
    assert (best.shape, places.dtype) == ((n, 2), np.int64)
    assert g.Concat(x, x, axis=0).shape == (2 * n, 6)
    g.output("best", best)
    g.output("found", g.NonZero(x > 0))
    g.output("cropped", g.CenterCropPad(x, [2], axes=[1]))  # which ONNX defines by a function
    g.output("filled", g.ConstantOfShape([n + 1], value=np.int32([7])))
    x = normal(3, 6)
    expected = (
        -np.sort(-np.minimum(x, 0.5))[:, :2],
        np.argwhere(x > 0).T,
        x[:, 2:4],
        np.int32([7] * 4),
    )
    for actual, answer in zip(g.compile().run({"x": x}).values(), expected, strict=True):
        assert_close(actual, answer)


def test_a_shape_error_comes_from_its_line_and_leaves_the_graph_usable():
    g = ingot.Graph()
    x = g.input("x", np.float32, [g.dim("n"), 3])
    y = g.input("y", np.float32, [g.dim("k"), 3])
    line = inspect.currentframe().f_lineno + 2
    with pytest.raises(ingot.InvalidModel, match=rf'"test_builder.py:{line}" \(MatMul\).*3 and 24'):
        x @ BODY
    g.output("sum", x + y)
    with pytest.raises(ingot.InvalidArgument, match=rf'"test_builder.py:{line + 1}" \(Add\)'):
        g.compile().run({"x": normal(2, 3), "y": normal(4, 3)})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g, x: g.Swirl(x), "operator Swirl"),
        (lambda g, x: x + np.zeros(3), "float64"),
        (lambda g, x: x.astype(np.int32) * 0.5, "expected int32"),
        (lambda g, x: x + "text", "str"),
        (lambda g, x: g.Softmax(x, axis={}), "attribute"),
        (lambda g, x: g.Softmax(x, axis=0.5), "wrong type"),
        (lambda g, x: g.Relu(x, outputs=0), "outputs"),
        (lambda g, x: g.Squeeze(x), "rank depends"),
        (lambda g, x: g.SequenceConstruct(x), "not a tensor"),
        (lambda g, x: bool(x > 0), "until a run"),
        (lambda g, x: g.dim("n"), "name of its own"),
        (lambda g, x: g.dim("k", (3, 2)), "empty"),
        (lambda g, x: g.input("x", np.float32, []), "taken"),
        (lambda g, x: g.input("y", np.complex64, []), "complex64"),
        (lambda g, x: g.input("y", np.float32, [-1]), "negative"),
        (lambda g, x: g.input("y", np.float32, [x.shape[0] * 2]), "declared dims"),
        (lambda g, x: g.compile(), "no output"),
        (lambda g, x: (g.output("y", x.reshape(g.dim("k"))), g.compile()), "before it is set"),
        (lambda g, x: ingot.Graph().Relu(x), "another graph"),
        (lambda g, x: x.reshape(ingot.Graph().dim("n"), 3), "another graph"),
        (lambda g, x: x.reshape(ingot.Graph().dim("n") + x.shape[0], -1), "another graph"),
        (lambda g, x: ingot.Graph(dims={"n": 1}), "ONNX models only"),
    ],
)
def test_mistakes(mistake, message):
    g = ingot.Graph()
    with pytest.raises(ingot.Error, match=message):
        mistake(g, g.input("x", np.float32, [g.dim("n"), 3]))


CONV = build(
    """m (float[batch, 3, height, width] x) => (float[batch, 8, ?, ?] y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, w)
        scaled = Mul(c, gain)
        y = Relu(scaled)
    }""",
    w=normal(8, 3, 3, 3),
    gain=normal(8, 1, 1),
)
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
PIXELS = np.random.default_rng(0).integers(0, 256, (2, 9, 7, 3), np.uint8)


def conv_answer(pixels):
    x = ((pixels / np.float32(255) - MEAN) / STD).transpose(0, 3, 1, 2)
    return onnxruntime.InferenceSession(CONV).run(None, {"x": x})[0]


@pytest.mark.parametrize("swap", [False, True])
@pytest.mark.parametrize("opt", ["all", "none"])
def test_an_image_input_takes_pixels(swap, opt):
    model = ingot.compile(CONV, images={"x": ingot.Image(MEAN, STD, swap=swap)}, opt=opt)
    (x,) = model.inputs
    assert (x.dtype, x.shape) == (np.uint8, ("batch", "height", "width", 3))
    assert_close(model.run({"x": PIXELS[..., ::-1] if swap else PIXELS})["y"], conv_answer(PIXELS))
    if opt == "all":
        before_conv = model.graph().partition("= Conv")[0]
        assert [before_conv.count(op) for op in ("Map", "Slice", "Transpose")] == [1, 0, 0]


def test_an_image_with_its_channels_last_survives_compiling_again():
    source = build("""m (float[n, 9, 7, 3] "x:0", float[n] b) => (float[n, 9, 7, 3] y, float[n] c) {
        y = Identity("x:0")
        c = Identity(b)
    }""")
    model = ingot.compile(source, images={"x:0": ingot.Image(mean=100, scale=1, swap=True)})
    for n in 2, 5:
        assert_close(
            model.run({"x:0": PIXELS, "b": normal(n)})["y"], PIXELS[..., ::-1] - np.float32(100)
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"images": {"z": ingot.Image()}}, 'no input "z"'),
        ({"images": {"x": ingot.Image(mean=[1, 2])}}, "1 or 3 numbers, got 2"),
        ({"images": {"x": ingot.Image(std=0)}}, "cannot be 0"),
        ({"images": {"x": ingot.Image(mean=np.nan)}}, "expected a number"),
        ({"images": {"x": ingot.Image()}, "shapes": {"x": [1, "c", 8, 8]}}, "1 to 4 channels"),
        ({"disable": ["fuse"]}, 'no rewrite "fuse".*fuse-maps'),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(ingot.InvalidArgument, match=message):
        ingot.compile(CONV, **options)


def test_the_cache_tells_images_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("INGOT_CACHE_SIZE", "1GB")
    monkeypatch.setenv("INGOT_CACHE_DIR", str(tmp_path))
    images = [{}, {"mean": 1}, {"std": 2}, {"scale": 1}, {"swap": True}]
    for fields in images * 2:
        ingot.load(CONV, images={"x": ingot.Image(**fields)})
    assert len(list(tmp_path.iterdir())) == len(images)


def test_any_rewrite_can_be_turned_off():
    images = {"x": ingot.Image(MEAN, STD, swap=True)}
    usual = ingot.compile(CONV, images=images).graph()
    expected = conv_answer(PIXELS)
    matter = set()
    for name in ingot.rewrites():
        model = ingot.compile(CONV, images=images, disable=[name])
        assert_close(model.run({"x": PIXELS[..., ::-1]})["y"], expected)
        if model.graph() != usual:
            matter.add(name)
    assert matter >= {"fold-channel-order", "fold-into-weights", "fuse-epilogue", "pack-weights"}
    assert "find-attention" not in matter
