"""Pooling, resampling, indexing, recurrent and integer operators beyond ONNX's own tests."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from oracles import assert_same, check, compiled, ints, normal, parse, reference

import ingot

each = pytest.mark.parametrize


def single(operator, inputs, constants=(), outputs=1, opset=21, symbolic=True, **attributes):
    """A model of one node that takes `inputs` and then `constants`, and its feed."""
    feed = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs)}
    fixed = {f"c{i}": np.asarray(c) for i, c in enumerate(constants) if c is not None}
    names = [*feed, *(f"c{i}" if f"c{i}" in fixed else "" for i in range(len(constants)))]
    results = [f"y{i}" for i in range(outputs)]
    declared = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            [None if symbolic and size > 2 and x.ndim > 1 else size for size in x.shape],
        )
        for name, x in feed.items()
    ]
    graph = helper.make_graph(
        [helper.make_node(operator, names, results, **attributes)],
        "g",
        declared,
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(value, name) for name, value in fixed.items()],
    )
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def check_node(*args, settings=None, **kwargs):
    for symbolic in (False, True):
        check(*single(*args, symbolic=symbolic, **kwargs), **(settings or {}))


def run(*args, **kwargs):
    model, feed = single(*args, **kwargs)
    return list(compiled(model).run(feed).values())


def floats(*values):
    return np.array(values, np.float32)


def whole(low, high, *shape, dtype=np.int64):
    return np.asarray(np.random.default_rng([high, *shape]).integers(low, high, shape), dtype)


WINDOWS = [
    {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 2, 1], "ceil_mode": 1},
    {"kernel_shape": [2, 3], "dilations": [2, 1], "pads": [1, 1, 0, 2]},
    {"kernel_shape": [3, 4], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
]


@each("window", WINDOWS)
def test_pools(window):
    x = normal(2, 5, 9, 11)
    for order in (0, 1):
        check_node("MaxPool", [x], outputs=2, storage_order=order, **window)
    check_node("MaxPool", [(x * 30).astype(np.int8)], **window)
    check_node("AveragePool", [x], **window)
    check_node("AveragePool", [x], count_include_pad=1, **window)
    check_node("LpPool", [x], p=3, **window)


@each("beta", [0.75, 0.6])
def test_lrn(beta):
    check_node("LRN", [normal(2, 7, 3, 5)], size=3, alpha=0.3, beta=beta, bias=1.5)


@each("groups", [1, 2, 6])
def test_conv_with_symbolic_channels(groups):
    check_node("Conv", [normal(2, 6, 5, 7)], [normal(6, 6 // groups, 3, 3)], group=groups)


@each("groups", [1, 2, 6])
@each(
    "window",
    [
        {"strides": [3, 2]},
        {"strides": [2, 3], "pads": [1, 0, 2, 1], "output_padding": [1, 2], "dilations": [1, 2]},
        {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
        {"strides": [2, 1], "output_shape": [10, 7]},
        {"strides": [4, 5], "output_shape": [22, 34]},
    ],
)
def test_conv_transpose(groups, window):
    weights = [normal(6, 3, 3, 2), normal(3 * groups)]
    check_node("ConvTranspose", [normal(2, 6, 5, 7)], weights, group=groups, **window)


def test_conv_transpose_keeps_the_same_size_with_a_kernel_below_its_stride():
    options = {"strides": [6, 5], "auto_pad": "SAME_UPPER", "settings": {"oracle": reference}}
    check_node("ConvTranspose", [normal(1, 2, 3, 4)], [normal(2, 3, 3, 2)], **options)


@each("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad_by_data(mode):
    check_node("Pad", [normal(3, 4, 5), ints(0, 2, 3, 1, 0, 2)], mode=mode)


@each("mode", ["nearest", "linear", "cubic"])
@each("mapping", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
def test_resize(mode, mapping):
    x = normal(2, 3, 10, 7)
    options = {"mode": mode, "coordinate_transformation_mode": mapping}
    check_node("Resize", [x], [None, None, ints(2, 3, 23, 4)], **options)
    check_node("Resize", [x], [None, floats(1, 1, 0.7, 3)], **options)


@each("mode", ["linear", "cubic"])
def test_resize_with_antialias(mode):
    sizes = [None, None, ints(1, 2, 5, 30)]
    check_node("Resize", [normal(1, 2, 23, 17)], sizes, mode=mode, antialias=1)


@each(("operator", "opset"), [("Upsample", 9), ("Resize", 10)])
@each("mode", ["nearest", "linear"])
def test_early_resize_with_scales_from_data(operator, opset, mode):
    scales = floats(1, 1, 2.5, 0.6 if opset == 10 else 1.5)
    check_node(operator, [normal(1, 3, 5, 9), scales], opset=opset, mode=mode)


@each("mode", ["nearest", "linear", "cubic"])
@each("padding", ["zeros", "border", "reflection"])
@each("align", [0, 1])
def test_grid_sample(mode, padding, align):
    inputs = [normal(2, 3, 5, 6), normal(2, 13, 11, 2) * 1.5]
    check_node("GridSample", inputs, mode=mode, padding_mode=padding, align_corners=align)


REGIONS = floats([0, 0, 15, 19], [3.3, 2.2, 4.1, 9], [-9, -7, 30, 44], [50, 50, 60, 60])


@each("mode", ["avg", "max"])
@each("samples", [0, 2])
@each("opset", [10, 16])
def test_roi_align(mode, samples, opset):
    inputs = [normal(2, 19, 10, 8), REGIONS, ints(1, 0, 1, 0)]
    options = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    check_node("RoiAlign", inputs, opset=opset, mode=mode, sampling_ratio=samples, **options)


def test_roi_align_of_an_enormous_region_is_quick():
    (y,) = run("RoiAlign", [normal(1, 2, 4, 4), floats([-1e9, -1e9, 1e9, 1e9]), ints(0)])
    assert np.abs(y).max() < 1e-9


def test_max_roi_pool():
    regions = np.hstack([floats([1], [0], [1], [0]), REGIONS])
    check_node("MaxRoiPool", [normal(2, 3, 10, 8), regions], pooled_shape=[2, 3], spatial_scale=0.5)


def test_deform_conv():
    inputs = [normal(2, 4, 6, 5), normal(6, 2, 2, 2), normal(2, 16, 3, 4), normal(6)]
    options = {"group": 2, "offset_group": 2, "strides": [2, 1], "dilations": [1, 2]}
    model, feed = single("DeformConv", [*inputs, normal(2, 8, 3, 4)], pads=[0, 1, 0, 0], **options)
    check(model, feed, oracle=reference)


@each("axis", [0, 1, 2])
def test_gather_and_scatter_elements(axis):
    x, indices = normal(5, 6, 7), whole(-5, 5, 4, 6, 3)
    check_node("GatherElements", [x, indices], axis=axis)
    for reduction in ("add", "mul", "max"):
        check_node("ScatterElements", [x, indices, normal(4, 6, 3)], axis=axis, reduction=reduction)


def test_gather_and_scatter_nd():
    x = normal(3, 4, 5, 6)
    check_node("GatherND", [x, whole(-4, 4, 3, 7, 2)], batch_dims=1)
    check_node("ScatterND", [x, whole(-3, 3, 9, 2), normal(9, 5, 6)], reduction="add")


@each("time", [0, 1])
def test_reverse_sequence(time):
    x = np.moveaxis(normal(5, 3, 4), 0, time).copy()
    check_node("ReverseSequence", [x, ints(5, 1, 3)], time_axis=time, batch_axis=1 - time)


@each(
    ("operator", "others"),
    [
        ("GatherElements", [ints([0, 3])]),
        ("GatherND", [ints([0, 4])]),
        ("ScatterElements", [ints([-4]), floats([1])]),
        ("ScatterND", [ints([3, 0]), floats(1)]),
        ("ReverseSequence", [ints(1, 1, 1, 4)]),
    ],
)
def test_an_index_out_of_range_is_an_error(operator, others):
    with pytest.raises(ingot.Error, match="out of range"):
        run(operator, [normal(3, 4), *others])


@each("dtype", [np.float32, np.float64, np.int32, np.int64])
@each("axis", [0, 1])
def test_ranking_with_ties(dtype, axis):
    x = whole(-9, 9, 40, 300, dtype=dtype)
    for k in (0, 3, 40):
        check_node("TopK", [x, ints(k)], outputs=2, axis=axis, largest=k % 2)
    check_node("ArgMax", [x], axis=axis, select_last_index=1)
    check_node("ArgMin", [x], axis=axis, keepdims=0)
    check_node("CumSum", [x], [np.array(axis)], reverse=1, exclusive=axis)


def test_nan_ranks_as_in_numpy():
    x = floats([1, np.nan, np.inf, np.nan, -1])
    assert run("ArgMax", [x], axis=1)[0] == 1
    assert run("ArgMin", [x], axis=1)[0] == 1
    assert run("TopK", [x], [ints(3)], outputs=2)[1].tolist() == [[1, 3, 2]]


@each("opset", [11, 13])
def test_hardmax(opset):
    check_node("Hardmax", [normal(3, 4, 5)], opset=opset, axis=1)
    model, _ = single("Hardmax", [normal(3, 4, 5)], opset=opset, axis=1)
    check(model, {"x0": normal(3, 0, 5)})


@each("threshold", [-9, 0.5, 9])
def test_sizes_from_data(threshold):
    x = normal(4, 5, 6)
    check_node("NonZero", [np.where(x > threshold, x, 0)])
    check_node("Compress", [x, normal(4) > threshold], axis=1)


@each("ordered", [0, 1])
def test_unique(ordered):
    check_node("Unique", [whole(-9, 9, 7, 8, dtype=np.float32)], outputs=4, sorted=ordered)
    check_node("Unique", [whole(0, 2, 3, 30)], outputs=4, sorted=ordered, axis=1)


@each("limit", [0, 7, 2**63 - 1])
@each("centred", [0, 1])
def test_non_max_suppression(limit, centred):
    inputs = [np.abs(normal(2, 90, 4)), normal(2, 3, 90)]
    limits = [ints(limit), floats(0.3), floats(-0.5)]
    check_node("NonMaxSuppression", inputs, limits, center_point_box=centred)
    check_node("NonMaxSuppression", inputs + limits, center_point_box=centred)


@each("mode", ["nearest", "linear", "cubic"])
@each("scale", [0.5, 0.6, 1.7])
def test_aligned_corners_are_those_of_the_rounded_size(scale, mode):
    x = normal(1, 2, 9, 7)
    constants = [None, floats(1, 1, scale, scale)]
    options = {"mode": mode, "coordinate_transformation_mode": "align_corners"}
    check_node("Resize", [x], constants, **options)
    (y,) = run("Resize", [x], constants, **options)
    assert_same(y[..., -1, -1], x[..., -1, -1])


def test_batch_normalization_trains_if_it_has_five_outputs():
    x, ones = normal(3, 2, 5), np.ones(2, np.float32)
    y = run("BatchNormalization", [x], [ones, ones, ones, ones], outputs=5, opset=13)[0]
    mean, variance = x.mean((0, 2), keepdims=True), x.var((0, 2), keepdims=True)
    assert_same(y, (x - mean) / np.sqrt(variance + 1e-5) + 1)


@each("align", [0, 1])
@each("image", [(5, 4), (2, 7), (3, 4, 2)])
def test_affine_grid_of_a_size_from_data(image, align):
    theta = normal(2, len(image), len(image) + 1)
    check_node("AffineGrid", [theta, ints(2, 3, *image)], align_corners=align)


@each("step", ["", ", three"])
def test_microsofts_range(step):
    text = f"g (int64 limit) => (y) {{ y = com.microsoft.Range(three, limit{step}) }}"
    check(parse(text, three=np.int64(3)), {"limit": np.array(11)})


@each("overlap", [0, 0.5, 1])
def test_suppression_among_many_boxes(overlap):
    boxes = np.abs(normal(1, 900, 4)) * floats(9, 9, 2, 2)
    boxes[0, ::50, 2] = 0
    limits = [ints(900), floats(overlap)]
    check_node("NonMaxSuppression", [boxes, normal(1, 2, 900)], limits, center_point_box=1)


@each("zero", [0, 3])
def test_bytes_dilated_into_the_padding(zero):
    x, w = whole(0, 256, 1, 8, 14, 20, dtype=np.uint8), whole(0, 128, 9, 8, 3, 3, dtype=np.uint8)
    check_node("ConvInteger", [x], [w, np.uint8(zero)], dilations=[12, 12], pads=[12] * 4)


@each("width", range(1, 10))
def test_costly_functions_of_short_rows(width):
    text = f"""g (float[n, {width}] x, float[n, 1] s) => (y) {{
        a = Sin(x)  b = Mul(x, s)  c = Sigmoid(b)  y = Concat <axis = 1> (a, c, x)
    }}"""
    check(parse(text), {"x": normal(700, width), "s": normal(700, 1)})


@each(
    ("operator", "gates", "options"),
    [
        ("RNN", 1, {"activations": ["Relu", "Softsign"]}),
        ("GRU", 3, {"clip": 0.8}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {"clip": 0.8}),
        ("LSTM", 4, {"input_forget": 1}),
        (
            "LSTM",
            4,
            {
                "activations": ["HardSigmoid", "Elu", "Tanh", "Sigmoid", "ScaledTanh", "LeakyRelu"],
                "activation_alpha": [0.3, 0.9, 1.2, 0.1],
                "activation_beta": [0.4, 0.7],
            },
        ),
    ],
)
def test_recurrent_layers(operator, gates, options):
    hidden = 19
    weights = [normal(2, gates * hidden, depth) / 4 for depth in (6, hidden)]
    rest = [normal(2, 2 * gates * hidden), np.array([5, 0, 2], np.int32), normal(2, 3, hidden)]
    if operator == "LSTM":
        rest += [normal(2, 3, hidden, seed=1), normal(2, 3 * hidden)]
    options = {"direction": "bidirectional", "hidden_size": hidden, **options}
    outputs = 3 if operator == "LSTM" else 2
    check_node(operator, [normal(5, 3, 6)], weights + rest, outputs, **options)
    check_node(operator, [normal(5, 3, 6), *weights, *rest], (), outputs, **options)


@each("length", [1, 2, 7, 12, 64, 90, 400, 1500, 70001])
@each("symbolic", [False, True])
def test_dft(length, symbolic):
    def parts(z):
        return np.stack([z.real, z.imag], -1).astype(np.float32)

    x = normal(11 if length < 2000 else 2, length, 2)
    z = x[..., 0].astype(np.float64) + 1j * x[..., 1]
    assert_same(run("DFT", [x], symbolic=symbolic), [parts(np.fft.fft(z))])
    assert_same(run("DFT", [x], symbolic=symbolic, inverse=1), [parts(np.fft.ifft(z))])
    real = np.fft.irfft(z, 9)[..., None].astype(np.float32)
    assert_same(run("DFT", [x, np.array(9)], symbolic=symbolic, inverse=1, onesided=1), [real])


@each("step", [7, 8, 40])
def test_stft(step):
    check_node("STFT", [normal(2, 103, 1)], [np.array(step), normal(20)], settings={"atol": 1e-4})


def test_det_of_singular_and_regular_matrices():
    x = normal(3, 6, 6).astype(np.float64)
    x[1, :, 2] = 0
    assert_same(run("Det", [x]), [np.linalg.det(x)])


def test_random_numbers_have_their_moments_and_follow_the_seed():
    def series(operator, **attributes):
        engine = compiled(single(operator, [], shape=[40001], **attributes)[0])
        return np.array([engine.run({})["y0"] for _ in range(2)])

    gauss = series("RandomNormal", mean=3.0, scale=2.0, seed=1.0)
    assert (gauss.mean(), gauss.std()) == pytest.approx((3, 2), abs=0.03)
    assert abs(np.corrcoef(gauss)[0, 1]) < 0.02
    assert np.array_equal(gauss, series("RandomNormal", mean=3.0, scale=2.0, seed=1.0))
    flat = series("RandomUniform", low=-1.0, high=3.0)
    assert (flat.min(), flat.mean(), flat.max()) == pytest.approx((-1, 1, 3), abs=0.05)
    assert not np.array_equal(flat, series("RandomUniform", low=-1.0, high=3.0))


def test_multinomial():
    logits = floats([np.log(0.2), -np.inf, np.log(0.8)])
    (y,) = run("Multinomial", [logits], sample_size=20000, seed=2.0)
    assert np.bincount(y[0]) / y.size == pytest.approx([0.2, 0, 0.8], abs=0.01)


@each(("left", "right"), [((3, 5, 33), (33, 21)), ((2, 1, 5, 8), (3, 8, 4)), ((7,), (2, 7, 3))])
def test_matmul_integer(left, right):
    a, b = whole(0, 256, *left, dtype=np.uint8), whole(-128, 128, *right, dtype=np.int8)
    zeros = whole(-128, 128, right[-1], dtype=np.int8)
    expected = (a.astype(np.int32) - 255) @ (b.astype(np.int32) - zeros)
    assert_same(run("MatMulInteger", [a], [b, np.uint8(255), zeros]), [expected])
    assert_same(run("MatMulInteger", [a, b, np.uint8(255), zeros]), [expected])


@each(("channels", "groups"), [(6, 1), (6, 2), (6, 6), (33, 1)])
@each("kernel", [1, 3])
def test_integer_convolutions(channels, groups, kernel):
    x = whole(0, 256, 2, channels, 9, 8, dtype=np.uint8)
    w = whole(0, 256, 6, channels // groups, kernel, kernel, dtype=np.uint8)
    for window in (
        {},
        {"pads": [2] * 4},
        {"pads": [1, 0, 2, 1], "strides": [2, 3], "dilations": [2, 1]},
    ):
        check_node("ConvInteger", [x], [w, np.uint8(7), np.uint8(250)], group=groups, **window)
        data = [np.float32(0.25), np.uint8(100)]
        weights = [w, floats(1, 2, 4, 1, 2, 4) / 64, np.full(6, 120, np.uint8)]
        result = [np.float32(4), np.uint8(128), whole(-999, 999, 6, dtype=np.int32)]
        check_node("QLinearConv", [x], data + weights + result, group=groups, **window)


@each(
    "window",
    [
        "kernel_shape = [2, 2], strides = [2, 2]",
        "kernel_shape = [3, 2], strides = [3, 3], pads = [1, 0, 1, 0]",
    ],
)
@each("shape", ["N, C, H, W", "2, 3, 7, 9"])
def test_unpooling_restores_the_places_of_odd_sizes(window, shape):
    model = parse(
        f"""g (float[{shape}] x) => (y) {{
            most, places = MaxPool <{window}> (x)
            size = Shape(x)
            y = MaxUnpool <{window}> (most, places, size)
        }}"""
    )
    more = [(1, 1, 5, 5), (1, 2, 4, 5), (1, 1, 7, 6), (1, 2, 4, 8)] if "N" in shape else []
    check(model, *({"x": normal(*dims)} for dims in [(2, 3, 7, 9), *more]))


@each("dilation", [1, 12])
def test_an_infinite_weight_makes_nan_of_the_padding(dilation):
    x, w = np.abs(normal(1, 32, 14, 20)), normal(32, 32, 3, 3)
    w[5, 0, 0, 0] = np.inf
    check_node("Conv", [x], [w], dilations=[dilation] * 2, pads=[dilation] * 4)


def test_a_one_way_rnn_with_two_activations():
    x, weights = normal(3, 2, 4), [normal(1, 5, 4), normal(1, 5, 5)]
    expected = run("RNN", [x], weights, hidden_size=5)
    assert_same(run("RNN", [x], weights, hidden_size=5, activations=["Tanh"] * 2), expected)
