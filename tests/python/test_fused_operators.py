"""The com.microsoft operators that exporters write, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper
from oracles import assert_same, check, compiled, normal, unoptimised_onnxruntime

BATCH, TOKENS, HEADS, SIZE = 2, 5, 4, 16
HIDDEN = HEADS * SIZE


def one_node(op_type, inputs, outputs=("y",), domain="com.microsoft", weights=(), **attributes):
    """A model and its feeds. An input of None is left out. Those in `weights` are constants."""
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    feeds = {name: value for name, value in zip(names, inputs, strict=True) if name}
    constants = [onnx.numpy_helper.from_array(feeds.pop(f"x{i}"), f"x{i}") for i in weights]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, outputs, domain=domain, **attributes)],
        op_type,
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
            for n, v in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs if name],
        constants,
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def check_node(*node, **details):
    check(*one_node(*node, **details))


def i32(*values):
    return np.array(values, np.int32)


def hidden(tokens=TOKENS, width=HIDDEN, seed=0):
    return normal(BATCH, tokens, width, seed=seed)


def cache(length, heads=HEADS, seed=0):
    return normal(BATCH, heads, length, SIZE, seed=seed)


def padding(keys):
    return (np.arange(keys) < np.array([[keys], [keys - 2]])).astype(np.int32)


def angle_tables(pairs):
    angles = normal(32, pairs)
    return [np.cos(angles), np.sin(angles)]


@pytest.mark.parametrize(
    ("op_type", "has_bias"),
    [
        ("Gelu", False),
        ("QuickGelu", False),
        ("FastGelu", False),
        ("FastGelu", True),
        ("BiasGelu", True),
    ],
)
def test_gelu(op_type, has_bias):
    check_node(op_type, [hidden() * 3, *[normal(HIDDEN)] * has_bias])


@pytest.mark.parametrize("flag", ["transA", "transB", "transBatchA", "transBatchB"])
def test_fused_matmul(flag):
    check_node("FusedMatMul", [normal(4, 4, 4), normal(4, 4, 4, seed=1)], alpha=0.5, **{flag: 1})


def test_simplified_layer_normalization():
    check_node("SimplifiedLayerNormalization", [hidden(), normal(HIDDEN)], domain="", epsilon=0.1)


@pytest.mark.parametrize("extras", [0, 1, 2])
def test_skip_layer_normalization(extras):
    vectors = [normal(HIDDEN, seed=seed) for seed in range(1 + extras)]
    check_node("SkipLayerNormalization", [hidden(), hidden(seed=1), *vectors], ("y", "", "", "sum"))


@pytest.mark.parametrize("extras", [0, 1])
def test_skip_simplified_layer_normalization(extras):
    vectors = [normal(HIDDEN, seed=seed) for seed in range(1 + extras)]
    inputs = [hidden(), hidden(seed=1), *vectors]
    check_node("SkipSimplifiedLayerNormalization", inputs, ("y", "", "", "sum"), epsilon=0.1)


@pytest.mark.parametrize("is_complete", [False, True])
def test_embed_layer_normalization(is_complete):
    ids = np.arange(BATCH * TOKENS, dtype=np.int32).reshape(BATCH, TOKENS)
    tables = [normal(rows, HIDDEN) for rows in (12, 11, 2)]
    inputs = [ids, ids % 2, *tables, normal(HIDDEN), normal(HIDDEN, seed=1)]
    if is_complete:
        inputs += [padding(TOKENS), ids[::-1].copy()]
    else:
        inputs[1] = inputs[4] = None
    check_node("EmbedLayerNormalization", inputs, ("y", "lengths", "sum"))


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize(
    "mask",
    [None, i32(5, 3), i32(5, 4, 0, 0), padding(TOKENS), np.tril(np.ones((BATCH, 5, 5), np.int32))],
    ids=["none", "lengths", "ends-and-starts", "keys", "pairs"],
)
def test_attention(mask, unidirectional):
    inputs = [hidden(), normal(HIDDEN, 3 * HIDDEN) / 8, normal(3 * HIDDEN), mask]
    check_node("Attention", inputs, num_heads=HEADS, unidirectional=unidirectional)


def test_attention_with_starts_bias_and_unequal_sizes():
    inputs = [
        hidden(),
        normal(HIDDEN, 40) / 8,
        normal(40),
        i32(5, 4, 1, 2),
        None,
        normal(1, HEADS, 5, 5),
    ]
    check_node("Attention", inputs, num_heads=HEADS, qkv_hidden_sizes=[16, 16, 8], scale=0.3)


def test_attention_with_past():
    past = np.stack([cache(3), cache(3, seed=1)])
    inputs = [hidden(), normal(HIDDEN, 3 * HIDDEN) / 8, normal(3 * HIDDEN), padding(8), past]
    check_node("Attention", inputs, ("y", "present"), num_heads=HEADS, unidirectional=1)


@pytest.mark.parametrize(
    "inputs",
    [
        [hidden(), hidden(7), hidden(7, 32)],
        [hidden(), hidden(7), hidden(7, seed=1), normal(3 * HIDDEN), padding(7)],
        [hidden(), hidden(7), hidden(7, seed=1), None, i32(7, 2), normal(BATCH, 1, TOKENS, 7)],
        [hidden(), cache(7), cache(7, seed=1)],
    ],
    ids=["plain", "bias-and-mask", "lengths-and-scores", "projected"],
)
def test_multi_head_attention(inputs):
    check_node("MultiHeadAttention", inputs, num_heads=HEADS)


@pytest.mark.parametrize("tokens", [1, TOKENS])
def test_multi_head_attention_with_past(tokens):
    fresh = [hidden(tokens, seed=seed) for seed in range(3)]
    inputs = [*fresh, None, None, None, cache(3), cache(3, seed=1)]
    check_node("MultiHeadAttention", inputs, ("y", "k", "v"), num_heads=HEADS, unidirectional=1)


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "scale": 0.4},
        {"local_window_size": 3},
        {"softcap": 1.5},
        {"smooth_softmax": 1},
    ],
    ids=lambda attributes: "-".join(attributes),
)
@pytest.mark.parametrize(
    ("tokens", "past", "last"),
    [(TOKENS, 0, (4, 4)), (1, 6, (6, 6)), (1, 6, (6, 3))],
    ids=["prompt", "next-token", "ragged"],
)
@pytest.mark.parametrize("is_packed", [False, True])
def test_group_query_attention(attributes, tokens, past, last, is_packed):
    fresh = [hidden(tokens), hidden(tokens, 2 * SIZE), hidden(tokens, 2 * SIZE, seed=1)]
    if is_packed:
        fresh = [np.concatenate(fresh, axis=2), None, None]
    caches = [cache(past, 2), cache(past, 2, seed=1)]
    inputs = [*fresh, *caches, i32(*last), np.array(past + tokens, np.int32)]
    inputs += angle_tables(SIZE // 2) if "do_rotary" in attributes else []
    check_node(
        "GroupQueryAttention",
        inputs,
        ("y", "k", "v"),
        num_heads=HEADS,
        kv_num_heads=2,
        **attributes,
    )


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("x", [hidden(), cache(TOKENS)], ids=["joined", "heads"])
@pytest.mark.parametrize(
    "positions", [np.array([3]), np.arange(10).reshape(BATCH, TOKENS)], ids=["offset", "each"]
)
def test_rotary_embedding(interleaved, x, positions):
    check_node("RotaryEmbedding", [x, positions, *angle_tables(SIZE // 2)], interleaved=interleaved)


def test_partial_rotary_embedding():
    inputs = [hidden(), np.array([1]), *angle_tables(4)]
    check_node("RotaryEmbedding", inputs, num_heads=HEADS, rotary_embedding_dim=8)


@pytest.mark.parametrize(
    ("bits", "zero_points"),
    [(4, None), (4, "packed"), (4, "float"), (8, None), (8, "packed"), (2, None), (2, "packed")],
)
@pytest.mark.parametrize("depth", [64, 72])
def test_matmul_n_bits(bits, zero_points, depth):
    columns, block = 10, 32
    blocks = -(-depth // block)
    random = np.random.default_rng(0)
    numbers = random.integers(256, size=(columns, blocks, block * bits // 8), dtype=np.uint8)
    zeros = {
        None: None,
        "packed": random.integers(256, size=(columns, -(-blocks * bits // 8)), dtype=np.uint8),
        "float": normal(columns, blocks) + 8,
    }[zero_points]
    scales = normal(columns, blocks) / 2**bits
    inputs = [hidden(width=depth), numbers, scales, zeros, None, normal(columns)]
    weights = (1, 2) if zeros is None else (1, 2, 3)
    check_node(
        "MatMulNBits", inputs, weights=weights, K=depth, N=columns, bits=bits, block_size=block
    )


def quantised(*shape, seed=0, dtype=np.uint8):
    """A tensor, scale and zero point. Seven bits keep ONNX Runtime's sums from saturating."""
    numbers = np.random.default_rng(seed).integers(128, size=shape).astype(dtype)
    return [numbers, np.array(0.0173 + seed / 97, np.float32), np.array(60 + seed, dtype)]


RESULT = [np.array(0.0391, np.float32), np.array(100, np.uint8)]
IMAGE = (2, 8, 6, 6)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("QLinearAdd", [*quantised(*IMAGE), *quantised(8, 1, 1, seed=1), *RESULT], {}),
        ("QLinearMul", [*quantised(*IMAGE), *quantised(*IMAGE, seed=1), *RESULT], {}),
        ("QLinearSigmoid", [*quantised(*IMAGE), *RESULT], {}),
        ("QLinearLeakyRelu", [*quantised(*IMAGE), *RESULT], {"alpha": 0.2}),
        ("QLinearGlobalAveragePool", [*quantised(*IMAGE), *RESULT], {}),
        ("QLinearGlobalAveragePool", [*quantised(*IMAGE), *RESULT], {"channels_last": 1}),
        ("QLinearAveragePool", [*quantised(*IMAGE), *RESULT], {"kernel_shape": [3, 2]}),
        ("QLinearConcat", [*RESULT, *quantised(2, 3), *quantised(2, 5, seed=1)], {"axis": 1}),
        ("QLinearWhere", [normal(9) > 0, *quantised(9), *quantised(9, seed=1), *RESULT], {}),
        ("QGemm", [*quantised(3, 8), *quantised(8, 5, seed=1), i32(*range(5)), *RESULT], {}),
        ("QGemm", [*quantised(3, 8), *quantised(5, 8, seed=1)], {"transB": 1, "alpha": 0.5}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_quantised_operator(op_type, inputs, attributes):
    check_node(op_type, inputs, **attributes)


@pytest.mark.parametrize("opset", [11, 13])
def test_quantised_softmax(opset):
    result = [np.array(1 / 256, np.float32), np.array(0, np.uint8)]
    check_node(
        "QLinearSoftmax", [*quantised(2, 3, 4), *result], weights=(1, 3), axis=1, opset=opset
    )


def test_integer_products_with_float_results():
    (a, a_scale, a_zero), (w, _, w_zero) = quantised(2, 3, 8), quantised(8, 5, dtype=np.int8)
    scales, bias = np.abs(normal(5)), normal(5, seed=1)
    check_node("MatMulIntegerToFloat", [a, w, a_scale, scales, a_zero, w_zero, bias])
    check_node("DynamicQuantizeMatMul", [normal(2, 3, 8), w, scales, w_zero, bias])


def test_quantised_attention():
    (x, x_scale, x_zero), (w, w_scale, w_zero) = quantised(BATCH, TOKENS, 8), quantised(8, 48)
    inputs = [x, w, normal(48), x_scale, w_scale, i32(5, 3), x_zero, w_zero]
    check_node("QAttention", inputs, num_heads=HEADS)


def test_quantised_embed_layer_normalization():
    ids = np.arange(BATCH * TOKENS, dtype=np.int32).reshape(BATCH, TOKENS)
    shapes = [(12, HIDDEN), (11, HIDDEN), (2, HIDDEN), (HIDDEN,), (HIDDEN,)]
    tables, scales, zeros = zip(*(quantised(*s, seed=i) for i, s in enumerate(shapes)), strict=True)
    inputs = [ids, ids % 2, *tables, padding(TOKENS), *scales, *zeros]
    check_node("QEmbedLayerNormalization", inputs, ("y", "lengths"))


def codes(count, *shape, seed=0):
    return np.random.default_rng(seed).integers(count, size=shape)


PICKS = np.array([[3, -1, 0], [17, -20, 3]])


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("gathered", "blocked"), [(0, 2), (0, 0), (-1, 0), (2, 2)])
def test_gather_from_blocks(dtype, has_zeros, gathered, blocked):
    shape = [20, 3, 40]
    table = codes(16, *shape).astype(dtype)
    shape[blocked] = -(-shape[blocked] // 16)
    inputs = [table, PICKS, normal(*shape), codes(16, *shape, seed=1).astype(dtype)][
        : 3 + has_zeros
    ]
    axes = {"gather_axis": gathered, "quantize_axis": blocked, "block_size": 16}
    check_node("GatherBlockQuantized", inputs, weights=[0, *range(2, len(inputs))], **axes)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_gather_from_packed_blocks(bits, has_zeros):
    table = codes(256, 20, 128 * bits // 8).astype(np.uint8)
    zeros = codes(256, 20, 4 * bits // 8, seed=1).astype(np.uint8)
    inputs = [table, PICKS.astype(np.int32), normal(20, 4), zeros][: 3 + has_zeros]
    check_node("GatherBlockQuantized", inputs, weights=[0], bits=bits, block_size=32)


@pytest.mark.parametrize("kind", [0, 1])
@pytest.mark.parametrize("weights", [(), (1, 2)])
def test_bitsandbytes_product(kind, weights):
    inputs = [normal(2, 3, 21), codes(256, 74).astype(np.uint8), np.abs(normal(10))]
    check_node("MatMulBnb4", inputs, weights=weights, K=21, N=7, block_size=16, quant_type=kind)


@pytest.mark.parametrize("parameters", [(2,), (2, 32)])
def test_lstm_with_quantised_weights(parameters):
    w, r = (codes(128, 2, depth, 32, seed=depth).astype(np.uint8) for depth in (5, 8))
    scale = (np.abs(normal(*parameters)) + 1) / 300
    zero = np.full(parameters, 64, np.uint8)
    x, bias = normal(6, BATCH, 5), normal(2, 64)
    settings = {"outputs": ("y", "h", "c"), "direction": "bidirectional", "hidden_size": 8}
    inputs = [x, w, r, bias, i32(6, 4), None, None, None, scale, zero, scale / 2, zero]
    model, feeds = one_node("DynamicQuantizeLSTM", inputs, weights=(1, 2), **settings)
    actual = list(compiled(model).run(feeds).values())
    # ONNX Runtime rounds the activations to 8 bits too.
    assert_same(actual, unoptimised_onnxruntime(model, feeds), atol=0.02)
    w, r = ((m - np.float32(64)).mT * s.reshape(2, -1, 1) for m, s in [(w, scale), (r, scale / 2)])
    plain = one_node("LSTM", [x, w, r, bias, i32(6, 4)], domain="", **settings)
    assert_same(actual, unoptimised_onnxruntime(*plain))


@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, 0), (np.uint8, 60)])
@pytest.mark.parametrize(("size", "batch"), [(7, 1), (40, 6), (200, 2)])
def test_lstm_on_bytes_loses_less_than_on_onnx_runtime(dtype, zero, size, batch):
    w, r = (
        (codes(128, 2, depth, 4 * size) - 64 * (zero == 0)).astype(dtype) for depth in (37, size)
    )
    scale = (np.abs(normal(2, 4 * size)) + 1) / 1000
    numbers = [scale, np.full(scale.shape, zero, dtype)] * 2
    x, state = normal(9, batch, 37), normal(2, batch, size) * np.float32([[[1]], [[1e-30]]])
    settings = {"direction": "bidirectional", "hidden_size": size}
    inputs = [x, w, r, None, None, state, None, None, *numbers]
    model, feeds = one_node("DynamicQuantizeLSTM", inputs, weights=(1, 2, 8, 9, 10, 11), **settings)
    w, r = ((m - np.float32(zero)).mT * scale[..., None] for m in (w, r))
    plain = one_node("LSTM", [x, w, r, None, None, state], domain="", **settings)
    (exact,), (theirs,) = unoptimised_onnxruntime(*plain), unoptimised_onnxruntime(model, feeds)
    engine = compiled(model)
    ours = engine.run(feeds)["y"]
    assert "MatMul(" not in engine.graph().replace("BlockMatMul", "")
    assert np.linalg.norm(ours - exact) < np.linalg.norm(theirs - exact)

    state[0, 0, -1] = np.nan
    spoilt = engine.run(feeds)["y"]
    assert np.isnan(spoilt[:, 0, 0]).all()
    np.testing.assert_array_equal(spoilt[:, :, 1:], ours[:, :, 1:])


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", None), ("LeakyRelu", [0.3]), ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.1, 0.4])],
)
def test_convolution_with_activation(activation, parameters):
    inputs = [normal(2, 3, 6, 6), normal(4, 3, 3, 3), normal(4), normal(2, 4, 4, 4)]
    for count in 3, 4:
        check_node("FusedConv", inputs[:count], activation=activation, activation_params=parameters)


@pytest.mark.parametrize("extra", [{"activation": "Tanh"}, {"activation_alpha": 0.3}])
def test_gemm_with_activation(extra):
    attributes = {"activation": "LeakyRelu", "alpha": 0.5, "transB": 1, **extra}
    check_node("FusedGemm", [normal(3, 8), normal(5, 8), normal(5)], **attributes)
