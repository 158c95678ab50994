"""Models of one operator each, in a small size that shows overheads and a large one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from bench.tensors import Tensors

Array = NDArray[Any]
_random = np.random.default_rng(0)


@dataclass(frozen=True)
class Case:
    model: bytes
    inputs: Tensors


def _case(
    operator: str,
    inputs: Sequence[Array],
    constants: Sequence[Array | None] = (),
    outputs: int = 1,
    symbolic: bool = False,
    **attributes: Any,
) -> Case:
    """The operator takes `inputs` and then `constants`, of which None is left out."""
    fed = {f"x{i}": value for i, value in enumerate(inputs)}
    fixed = {f"c{i}": value for i, value in enumerate(constants) if value is not None}
    names = [*fed, *(f"c{i}" if f"c{i}" in fixed else "" for i in range(len(constants)))]
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(operator, names, results, **attributes)],
        operator,
        [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(x.dtype),
                [None] * x.ndim if symbolic else x.shape,
            )
            for name, x in fed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(value, name) for name, value in fixed.items()],
    )
    opset = helper.make_opsetid("", 23 if operator in ("Attention", "RotaryEmbedding") else 21)
    model = helper.make_model(graph, opset_imports=[opset], ir_version=10)
    return Case(model.SerializeToString(), fed)


def _real(*shape: int) -> Array:
    return _random.uniform(-1, 1, shape).astype(np.float32)


def _whole(bound: int, *shape: int, dtype: type[Any] = np.int64) -> Array:
    return np.asarray(_random.integers(0, bound, shape), dtype)


def _ints(*values: int) -> Array:
    return np.array(values, np.int64)


def _floats(*values: float) -> Array:
    return np.array(values, np.float32)


def _matrix(n: int) -> Array:
    return _real(16 * n, 16 * n)


def _image(n: int) -> Array:
    return _real(1, 64, 2 * n, 2 * n)


def _bytes(*shape: int) -> Array:
    return _whole(256, *shape, dtype=np.uint8)


def _weights(*shape: int) -> Array:
    """Seven bits, whose products never saturate in ONNX Runtime."""
    return _whole(128, *shape, dtype=np.int8) - np.int8(64)


def _quantised(weights: Array) -> list[Array]:
    scale = np.array(0.01, np.float32)
    middle = np.array(128, np.uint8)
    return [scale, middle, weights, scale, np.array(0, np.int8), np.array(scale * 20), middle]


def _boxes(count: int, extent: int) -> Array:
    corners = (_real(count, 2) + 1) * extent * 0.4
    return np.hstack([corners, corners + (_real(count, 2) + 1.1) * extent * 0.1])


def _unary(operator: str, shift: float = 0, dtype: type[Any] = np.float32) -> Callable[[int], Case]:
    return lambda n: _case(operator, [(_matrix(n) + shift).astype(dtype)])


def _binary(operator: str, dtype: type[Any]) -> Callable[[int], Case]:
    return lambda n: _case(
        operator, [_whole(top, 16 * n, 16 * n, dtype=dtype) + 1 for top in (99, 9)]
    )


def _unpool(n: int, spare: int) -> Case:
    """With an output_shape that has `spare` more rows and columns than the windows cover."""
    side = 2 * n + spare
    corners = np.arange(64 * side * side).reshape(1, 64, side, side)[..., : 2 * n : 2, : 2 * n : 2]
    return _case(
        "MaxUnpool",
        [_real(1, 64, n, n), corners + _whole(2, 1, 64, n, n)],
        [_ints(1, 64, side, side)],
        kernel_shape=[2, 2],
        strides=[2, 2],
    )


def _rotary(n: int, interleaved: int) -> Case:
    tables = [_real(1, 4 * n, 32)] * 2
    return _case("RotaryEmbedding", [_real(1, 8, 4 * n, 64), *tables], interleaved=interleaved)


def _resize(n: int, mode: str) -> Case:
    return _case("Resize", [_image(n)], [None, _floats(1, 1, 2, 2)], mode=mode)


def _recurrent(operator: str, gates: int, steps: int, batch: int) -> Case:
    weights = [_real(1, gates * 128, 128) / 12 for _ in range(2)]
    return _case(operator, [_real(steps, batch, 128)], weights, hidden_size=128)


def _conv(x: Array, *weights: int, **attributes: Any) -> Case:
    return _case("Conv", [x], [_real(*weights), _real(weights[0])], **attributes)


_UNARY = (
    "Exp Log Sqrt Sin Tan Asin Acos Atan Sinh Cosh Asinh Atanh Sign Round Gelu Elu Mish Softsign "
    "Shrink ThresholdedRelu IsInf IsNaN Trilu"
)
_UNARY_FLOAT64 = "Abs Relu Floor Ceil Round Sqrt Exp Log Tanh Sigmoid Sin Cos"
_BINARY = "Mul Div Max Less"
_SCALE_AND_ZERO: list[Array] = [np.array(0.01, np.float32), np.array(128, np.uint8)]
_PADS = [1, 1, 1, 1]
_POOL: dict[str, Any] = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": _PADS}

SIZES = {"small": 4, "large": 48}

# Each takes one of SIZES.
CASES: dict[str, Callable[[int], Case]] = {
    "Add": lambda n: _case("Add", [_matrix(n), _real(16 * n)]),
    "Add.int64": lambda n: _case("Add", [_whole(9, 16 * n, 16 * n)] * 2),
    "Where": lambda n: _case("Where", [_matrix(n) > 0, _matrix(n), _matrix(n)]),
    "Cast": lambda n: _case("Cast", [_matrix(n) * 99], to=TensorProto.INT32),
    "Cast.half": lambda n: _case("Cast", [_matrix(n)], to=TensorProto.FLOAT16),
    "Cast.bool": lambda n: _case("Cast", [_matrix(n) > 0], to=TensorProto.FLOAT),
    "Cast.int64": lambda n: _case("Cast", [_matrix(n) * 99], to=TensorProto.INT64),
    "Cast.from_int64": lambda n: _case("Cast", [_whole(9, 16 * n, 16 * n)], to=TensorProto.FLOAT),
    **{name: _unary(name) for name in _UNARY.split()},
    "Acosh": _unary("Acosh", shift=2),
    **{f"{name}.float64": _unary(name, 1.5, np.float64) for name in _UNARY_FLOAT64.split()},
    **{
        f"{name}.{dtype.__name__}": _binary(name, dtype)
        for name in _BINARY.split()
        for dtype in (np.float64, np.int32, np.int64)
    },
    "Mod.int32": _binary("Mod", np.int32),
    "Cast.float64": lambda n: _case("Cast", [_matrix(n)], to=TensorProto.DOUBLE),
    # Of a fixed shape, it is a constant and never runs.
    "EyeLike": lambda n: _case("EyeLike", [_matrix(n)], symbolic=True),
    "OneHot": lambda n: _case("OneHot", [_whole(16 * n, 16 * n)], [_ints(16 * n), _floats(0, 1)]),
    "Pow": lambda n: _case("Pow", [_matrix(n) + 2, _matrix(n)]),
    "Mod": lambda n: _case("Mod", [_matrix(n) * 9, _matrix(n) + 2], fmod=1),
    "Mod.int64": lambda n: _case("Mod", [_whole(999, 16 * n, 16 * n)], [_ints(7)]),
    "Less": lambda n: _case("Less", [_matrix(n)], [_floats(0)]),
    "Equal.int64": lambda n: _case("Equal", [_whole(9, 16 * n, 16 * n)], [_ints(1)]),
    "And": lambda n: _case("And", [_matrix(n) > 0, _matrix(n) > 0]),
    "Add.short": lambda n: _case("Add", [_real(64 * n * n, 3)], [_real(3)]),
    "QuantizeLinear": lambda n: _case("QuantizeLinear", [_matrix(n)], _SCALE_AND_ZERO),
    "QuantizeLinear.symmetric": lambda n: _case(
        "QuantizeLinear", [_matrix(n)], [_SCALE_AND_ZERO[0], np.array(0, np.int8)]
    ),
    "DequantizeLinear": lambda n: _case(
        "DequantizeLinear", [_bytes(16 * n, 16 * n)], _SCALE_AND_ZERO
    ),
    "DequantizeLinear.int16": lambda n: _case(
        "DequantizeLinear",
        [_whole(9999, 16 * n, 16 * n, dtype=np.int16)],
        [_SCALE_AND_ZERO[0], np.array(7, np.int16)],
    ),
    "QuantizeLinear.int16": lambda n: _case(
        "QuantizeLinear", [_matrix(n)], [_SCALE_AND_ZERO[0], np.array(7, np.int16)]
    ),
    "DynamicQuantizeLinear": lambda n: _case("DynamicQuantizeLinear", [_matrix(n)], outputs=3),
    "RotaryEmbedding": lambda n: _rotary(n, interleaved=0),
    "RotaryEmbedding.interleaved": lambda n: _rotary(n, interleaved=1),
    "Transpose": lambda n: _case("Transpose", [_image(n)], perm=[0, 2, 3, 1]),
    "Transpose.bytes": lambda n: _case(
        "Transpose", [_bytes(1, 64, 2 * n, 2 * n)], perm=[0, 2, 3, 1]
    ),
    "SpaceToDepth": lambda n: _case("SpaceToDepth", [_image(n)], blocksize=2),
    "DepthToSpace": lambda n: _case("DepthToSpace", [_image(n)], blocksize=2),
    "Tile": lambda n: _case("Tile", [_real(8 * n, 8 * n)], [_ints(2, 2)]),
    "Tile.image": lambda n: _case("Tile", [_real(1, 16, n, n)], [_ints(1, 2, 2, 2)]),
    "Tile.short": lambda n: _case("Tile", [_real(16 * n, 4)], [_ints(1, 4 * n)]),
    "Slice.strided": lambda n: _case(
        "Slice", [_matrix(n)], [_ints(0), _ints(16 * n), _ints(1), _ints(2)]
    ),
    "Concat": lambda n: _case("Concat", [_matrix(n), _matrix(n)], axis=1),
    "Softmax": lambda n: _case("Softmax", [_matrix(n)]),
    "LayerNormalization": lambda n: _case("LayerNormalization", [_matrix(n)], [_real(16 * n)] * 2),
    "BatchNormalization": lambda n: _case("BatchNormalization", [_image(n)], [_real(64) + 2] * 4),
    "MatMul": lambda n: _case("MatMul", [_real(4 * n, 16 * n)], [_matrix(n)]),
    "MatMul.inputs": lambda n: _case("MatMul", [_real(4, 4 * n, 4 * n)] * 2),
    "Conv": lambda n: _conv(_image(n), 64, 64, 3, 3, pads=_PADS),
    "Conv.depthwise": lambda n: _conv(_image(n), 64, 1, 3, 3, pads=_PADS, group=64),
    "Attention": lambda n: _case("Attention", [_real(1, 4, 8 * n, 64)] * 3),
    "ReduceSum.all": lambda n: _case("ReduceSum", [_matrix(n)]),
    "ReduceSum.columns": lambda n: _case("ReduceSum", [_matrix(n)], [_ints(0)]),
    "ReduceSum.int64": lambda n: _case("ReduceSum", [_whole(9, 16 * n, 16 * n)], [_ints(1)]),
    "ReduceMax.rows": lambda n: _case("ReduceMax", [_matrix(n)], [_ints(1)]),
    "ReduceMean.short": lambda n: _case("ReduceMean", [_real(64 * n * n, 3)], [_ints(1)]),
    "GlobalAveragePool": lambda n: _case("GlobalAveragePool", [_image(n)]),
    "MaxPool": lambda n: _case("MaxPool", [_image(n)], **_POOL),
    "MaxPool.indices": lambda n: _case("MaxPool", [_image(n)], outputs=2, **_POOL),
    "MaxUnpool": lambda n: _unpool(n, spare=0),
    "MaxUnpool.odd": lambda n: _unpool(n, spare=1),
    "AveragePool": lambda n: _case("AveragePool", [_image(n)], **_POOL),
    "LpPool": lambda n: _case("LpPool", [_image(n)], **_POOL),
    "LRN": lambda n: _case("LRN", [_image(n)], size=5),
    "Pad": lambda n: _case("Pad", [_image(n)], [_ints(0, 0, 1, 1, 0, 0, 1, 1)]),
    "Pad.reflect": lambda n: _case(
        "Pad", [_image(n)], [_ints(0, 0, 3, 3, 0, 0, 3, 3)], mode="reflect"
    ),
    "Resize.nearest": lambda n: _resize(n, "nearest"),
    "Resize.linear": lambda n: _resize(n, "linear"),
    "Resize.cubic": lambda n: _resize(n, "cubic"),
    "ConvTranspose": lambda n: _case(
        "ConvTranspose", [_image(n)], [_real(64, 32, 2, 2), _real(32)], strides=[2, 2]
    ),
    "ConvTranspose.1d": lambda n: _case(
        "ConvTranspose", [_real(1, 128, 8 * n)], [_real(128, 64, 16)], strides=[8], pads=[4, 4]
    ),
    "Col2Im": lambda n: _case(
        "Col2Im", [_real(1, 576, n * n)], [_ints(n, n), _ints(3, 3)], pads=_PADS
    ),
    "GridSample": lambda n: _case(
        "GridSample", [_real(1, 3, 4 * n, 4 * n), _real(1, 4 * n, 4 * n, 2)]
    ),
    "RoiAlign": lambda n: _case(
        "RoiAlign",
        [_image(n), _boxes(2 * n, 2 * n), _whole(1, 2 * n)],
        output_height=7,
        output_width=7,
        sampling_ratio=2,
    ),
    "DeformConv": lambda n: _case(
        "DeformConv", [_real(1, 64, n, n), _real(64, 64, 3, 3), _real(1, 18, n, n)], pads=_PADS
    ),
    "Gather.rows": lambda n: _case("Gather", [_matrix(n), _whole(16 * n, 16 * n)]),
    "Gather.columns": lambda n: _case("Gather", [_matrix(n), _whole(16 * n, 16 * n)], axis=1),
    "GatherElements": lambda n: _case(
        "GatherElements", [_matrix(n), _whole(16 * n, 16 * n, 16 * n)], axis=1
    ),
    "GatherND": lambda n: _case("GatherND", [_matrix(n), _whole(16 * n, 16 * n * n, 2)]),
    "ScatterElements": lambda n: _case(
        "ScatterElements",
        [_matrix(n), _whole(16 * n, 16 * n, 4 * n), _real(16 * n, 4 * n)],
        axis=1,
        reduction="add",
    ),
    "ScatterND": lambda n: _case(
        "ScatterND", [_matrix(n), np.arange(0, 16 * n, 2)[:, None], _real(8 * n, 16 * n)]
    ),
    "ReverseSequence": lambda n: _case(
        "ReverseSequence", [_real(4 * n, n, 64), _whole(4 * n, n) + 1]
    ),
    "ArgMax.rows": lambda n: _case("ArgMax", [_matrix(n)], axis=1),
    "ArgMax.channels": lambda n: _case("ArgMax", [_image(n)], axis=1),
    "Hardmax": lambda n: _case("Hardmax", [_matrix(n)]),
    "TopK.few": lambda n: _case("TopK", [_matrix(n)], [_ints(5)], outputs=2),
    "TopK.all": lambda n: _case("TopK", [_real(n, 16 * n)], [_ints(16 * n)], outputs=2),
    "NonZero": lambda n: _case("NonZero", [_matrix(n) > 0.5]),
    "Compress": lambda n: _case("Compress", [_matrix(n), _real(256 * n * n) > 0]),
    "Unique": lambda n: _case("Unique", [_whole(16 * n, 16 * n * n)], outputs=4),
    "NonMaxSuppression": lambda n: _case(
        "NonMaxSuppression",
        [_boxes(64 * n, 640)[None], _real(1, 4, 64 * n)],
        [_ints(200), _floats(0.5), _floats(0.5)],
    ),
    "CumSum": lambda n: _case("CumSum", [_matrix(n)], [np.array(1)]),
    "Det": lambda n: _case("Det", [_real(n, n, n)]),
    "DFT": lambda n: _case("DFT", [_real(n, 1024, 2)]),
    "STFT": lambda n: _case("STFT", [_real(1, 400 * n, 1)], [np.array(160), _real(400)]),
    "RandomNormalLike": lambda n: _case("RandomNormalLike", [_matrix(n)]),
    "LSTM": lambda n: _recurrent("LSTM", 4, n // 4, n // 3),
    "LSTM.long": lambda n: _recurrent("LSTM", 4, 4 * n, 1),
    "GRU": lambda n: _recurrent("GRU", 3, n, n // 4),
    "RNN": lambda n: _recurrent("RNN", 1, n, n // 4),
    "MatMulInteger": lambda n: _case(
        "MatMulInteger", [_bytes(4 * n, 16 * n)], [_weights(16 * n, 16 * n), _bytes()]
    ),
    "QLinearMatMul": lambda n: _case(
        "QLinearMatMul", [_bytes(4 * n, 16 * n)], _quantised(_weights(16 * n, 16 * n))
    ),
    "ConvInteger": lambda n: _case(
        "ConvInteger", [_bytes(1, 64, n, n)], [_bytes(64, 64, 3, 3), _bytes()], pads=_PADS
    ),
    "QLinearConv": lambda n: _case(
        "QLinearConv", [_bytes(1, 64, n, n)], _quantised(_weights(64, 64, 3, 3)), pads=_PADS
    ),
}
