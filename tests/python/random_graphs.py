"""Random ONNX graphs that are valid for a few sizes of their inputs, with their right results.

A graph grows one motif at a time. onnx.reference computes each new node for every feed, so the
generator needs no shape rules: a motif that fails, or whose numbers grow large, is dropped.
"""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

OPSET = 21
FEEDS = 3
LARGEST_VALUE = 50
MOST_ELEMENTS = 120_000


class Unfit(Exception):
    """The motif does not apply to this value."""


def require(condition):
    if not condition:
        raise Unfit


@dataclass(eq=False)
class Value:
    name: str
    arrays: list  # one for each feed

    @property
    def rank(self):
        return self.arrays[0].ndim

    def size(self, axis):
        """The size of an axis that is the same in every feed."""
        sizes = {array.shape[axis] for array in self.arrays}
        require(len(sizes) == 1)
        return sizes.pop()

    def is_fixed(self, axis):
        return len({array.shape[axis] for array in self.arrays}) == 1


class RandomGraph:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.initializers, self.inputs, self.declarations = [], [], [], []
        self.made = []
        self.values = [self.first_input()]
        for _ in range(self.random.integers(3, 14)):
            self.grow()

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability):
        return self.random.random() < probability

    def axis(self, x):
        require(x.rank > 0)
        return int(self.random.integers(-x.rank, x.rank))

    def normal(self, shape):
        return np.asarray(self.random.standard_normal(shape), np.float32)

    def input(self, shapes, dims):
        value = Value(f"x{len(self.inputs)}", [self.normal(shape) for shape in shapes])
        self.inputs.append(value)
        self.declarations.append(helper.make_tensor_value_info(value.name, TensorProto.FLOAT, dims))
        return value

    def first_input(self):
        channels = self.pick(1, 3, 8, 16, 20, 32, 48)
        dims = self.pick(
            ["N", channels, "H", "W"],
            ["N", channels, "H", "W"],
            ["N", "H", channels],
            ["N", "H", channels],
            ["N", channels, "W"],
            ["H", channels],
        )
        most = {"N": 3, "H": self.pick(13, 13, 40), "W": self.pick(13, 13, 30)}
        fixed = {name: int(self.random.integers(1, top + 1)) for name, top in most.items()}
        dims = [fixed[dim] if dim in most and self.chance(0.4) else dim for dim in dims]
        shapes = [
            [self.random.integers(1, most[dim] + 1) if dim in most else dim for dim in dims]
            for _ in range(FEEDS)
        ]
        return self.input(shapes, dims)

    def constant(self, array):
        array = np.asarray(array, np.float32 if isinstance(array, float) else None)
        name = f"c{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return Value(name, [array] * FEEDS)

    def weight(self, *shape, fan_in=1):
        return self.constant(self.normal(shape) / np.float32(np.sqrt(fan_in)))

    def op(self, op_type, *inputs, outputs=1, captures=(), **attributes):
        inputs = [x if isinstance(x, Value) else self.constant(x) for x in inputs]
        names = [f"v{len(self.nodes)}_{index}" for index in range(outputs)]
        node = helper.make_node(op_type, [x.name for x in inputs], names, **attributes)
        evaluator = ReferenceEvaluator(node, opsets={"": OPSET})
        try:
            with np.errstate(all="ignore"):
                feeds = [
                    {x.name: x.arrays[feed] for x in (*inputs, *captures)} for feed in range(FEEDS)
                ]
                runs = [evaluator.run(None, feed) for feed in feeds]
        except (IndexError, RuntimeError, TypeError, ValueError) as error:
            raise Unfit from error
        results = [
            Value(name, [np.asarray(run[i]) for run in runs]) for i, name in enumerate(names)
        ]
        for result in results:
            for array in result.arrays:
                require(0 < array.size <= MOST_ELEMENTS and array.ndim <= 5)
                require(array.dtype != np.float32 or np.abs(array).max() < LARGEST_VALUE)
        self.nodes.append(node)
        self.made += [result for result in results if result.arrays[0].dtype == np.float32]
        return results[0] if outputs == 1 else results

    def grow(self):
        for _ in range(20):
            x = self.values[-1] if self.chance(0.75) else self.pick(*self.values, *self.made)
            nodes, made = len(self.nodes), len(self.made)
            try:
                return self.values.append(self.pick(*MOTIFS)(self, x))
            except Unfit:
                del self.nodes[nodes:], self.made[made:]

    def model(self):
        """The model, and for each feed its inputs and the expected outputs."""
        read = {name for node in self.nodes for name in node.input}
        outputs = [x for x in self.made if x.name not in read or self.chance(0.06)] or self.inputs
        declared = [helper.make_tensor_value_info(x.name, TensorProto.FLOAT, None) for x in outputs]
        graph = helper.make_graph(self.nodes, "g", self.declarations, declared, self.initializers)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)])
        return model, [
            tuple({x.name: x.arrays[feed] for x in values} for values in (self.inputs, outputs))
            for feed in range(FEEDS)
        ]


def activation(g, x):
    name = g.pick("Relu", "Sigmoid", "Tanh", "HardSwish", "HardSigmoid", "LeakyRelu", "Neg", "Erf")
    return g.pick(
        lambda: g.op(name, x),
        lambda: g.op(name, x),
        lambda: g.op("Clip", x, g.pick(0.0, -1.0), g.pick(6.0, 0.5)),
        lambda: g.op("Mul", x, g.op(g.pick("Sigmoid", "HardSigmoid"), x)),
        lambda: g.op("Pow", x, g.pick(2.0, 3.0, 1.0)),
        lambda: g.op("Where", g.op("Less", x, 0.0), g.op("Neg", x), g.op("Tanh", x)),
    )()


def spelled_gelu(g, x):
    root, one, half = (g.pick(*[right] * 5, 0.7) for right in (2**0.5, 1.0, 0.5))
    gate = g.op("Add", g.op("Erf", g.op("Div", x, root)), one)
    return g.op("Mul", g.op("Mul", x, gate), half)


def with_constant(g, x):
    shape = [x.size(a) if x.is_fixed(a) and g.chance(0.4) else 1 for a in range(x.rank)]
    shape = g.pick(shape, shape, shape[1:], shape[-1:], [], [1, *shape])
    operands = [x, g.pick(g.weight(*shape), g.weight(*shape), 0.0, 1.0)]
    if g.chance(0.15):
        return g.op("Div", x, np.abs(g.normal(shape)) + np.float32(0.5))
    return g.op(g.pick("Add", "Add", "Mul", "Mul", "Sub", "Max"), *operands[:: g.pick(1, -1)])


def with_other_value(g, x):
    return g.op(g.pick("Add", "Add", "Mul", "Sub", "Min"), x, g.pick(*g.values, *g.made))


def with_new_input(g, x):
    kept = [g.chance(0.7) for _ in range(x.rank)]
    shapes = [[n if k else 1 for n, k in zip(a.shape, kept, strict=True)] for a in x.arrays]
    dims = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]
    return g.op(g.pick("Add", "Mul"), x, g.input(shapes, dims))


def window(g, x, taps):
    kernel = [taps] * (x.rank - 2)
    pads = [g.pick(taps // 2, taps // 2, 0) for _ in kernel * 2]
    strides = [g.pick(1, 1, 2)] * len(kernel)
    for array in x.arrays:
        for axis, size in enumerate(array.shape[2:]):
            require(size + pads[axis] + pads[axis + len(kernel)] >= taps)
    return {"kernel_shape": kernel, "pads": pads, "strides": strides}


def convolution(g, x):
    require(x.rank in (3, 4))
    channels, attributes = x.size(1), window(g, x, g.pick(1, 1, 3, 3, 3, 5, 2))
    if min(min(array.shape[2:]) for array in x.arrays) > 8 and g.chance(0.3):
        attributes["dilations"] = [2] * (x.rank - 2)
    groups = g.pick(1, 1, 1, channels, 2 if channels % 2 == 0 else 1)
    filters = groups * g.pick(1, 1, 2) if groups > 2 else g.pick(channels * groups, 4, 16, 18, 40)
    shape = [filters, channels // groups, *attributes["kernel_shape"]]
    weights = [g.weight(*shape, fan_in=np.prod(shape[1:])), g.weight(filters)][: g.pick(1, 2)]
    y = g.op("Conv", x, *weights, group=groups, **attributes)
    y = batch_normalization(g, y) if g.chance(0.4) else y
    return activation(g, y) if g.chance(0.5) else y


def batch_normalization(g, x):
    require(x.rank >= 2)
    vectors = [g.normal(x.size(1)) for _ in range(4)]
    return g.op("BatchNormalization", x, *vectors[:3], np.abs(vectors[3]) + np.float32(0.5))


def pool(g, x):
    require(x.rank == 4 and max(array.size for array in x.arrays) < 2000)
    attributes = window(g, x, g.pick(2, 3)) | {"pads": [0] * 4}
    require(all(min(a.shape[2:]) >= attributes["kernel_shape"][0] for a in x.arrays))
    return g.op(g.pick("MaxPool", "AveragePool"), x, **attributes)


def squeeze_and_excite(g, x):
    require(x.rank == 4)
    channels = x.size(1)
    weights = g.weight(channels, channels, 1, 1, fan_in=channels)
    return g.op("Mul", x, g.op("Sigmoid", g.op("Conv", g.op("GlobalAveragePool", x), weights)))


def linear(g, x, width=None):
    require(x.rank > 0)
    depth = x.size(-1)
    width = width or g.pick(depth, 1, 5, 16, 33, 64)
    if x.rank == 2 and g.chance(0.5):
        weights = g.weight(width, depth, fan_in=depth), g.weight(width)
        return g.op("Gemm", x, *weights, transB=1, alpha=g.pick(1.0, 0.5), beta=g.pick(1.0, 2.0))
    y = g.op("MatMul", x, g.weight(depth, width, fan_in=depth))
    return g.op("Add", y, g.weight(width)) if g.chance(0.7) else y


def product_of_values(g, x):
    other = g.pick(x, *g.values)
    require(x.rank >= 1 and other.rank >= 2)
    flipped = [*range(other.rank - 2), other.rank - 1, other.rank - 2]
    return g.op("MatMul", g.op("Mul", x, 0.25), g.op("Transpose", other, perm=flipped))


def attention(g, x):
    require(x.rank == 3)
    heads, size = g.pick(1, 2, 3), g.pick(4, 16)
    orders = [0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]
    q, k, v = (
        g.op(
            "Transpose", g.op("Reshape", linear(g, x, heads * size), [0, 0, heads, -1]), perm=order
        )
        for order in orders
    )
    if g.chance(0.5):
        scores = g.op("Div", g.op("MatMul", q, k), size**0.5)
    else:
        scores = g.op("MatMul", g.op("Mul", q, size**-0.25), g.op("Mul", k, size**-0.25))
    scores = g.pick(with_new_input, with_constant, lambda g, x: x)(g, scores)
    mixed = g.op("MatMul", g.op("Softmax", scores, axis=g.pick(-1, -1, -1, 2)), v)
    return g.op("Reshape", g.op("Transpose", mixed, perm=orders[0]), [0, 0, -1])


def normalization(g, x):
    require(x.rank >= 2)
    if x.rank > 2 and g.chance(0.3):
        return g.op("InstanceNormalization", x, *g.normal((2, x.size(1))), epsilon=0.1)
    if g.chance(0.5):
        return g.op("LayerNormalization", x, *g.normal((2, x.size(-1))), epsilon=0.1)
    axes = [g.pick(-1, -1, g.axis(x))]
    centred = g.op("Sub", x, g.op("ReduceMean", x, axes)) if g.chance(0.7) else x
    variance = g.op("ReduceMean", g.op("Pow", centred, 2.0), axes)
    return g.op("Div", centred, g.op("Sqrt", g.op("Add", variance, 0.1)))


def softmax(g, x):
    return g.op(g.pick("Softmax", "LogSoftmax"), x, axis=g.axis(x))


def reduction(g, x):
    axes = sorted({g.axis(x) % x.rank for _ in range(g.pick(1, 2))})
    y = g.op(g.pick("ReduceSum", "ReduceMean", "ReduceMax"), x, axes, keepdims=g.pick(0, 1))
    return g.op("Sub", x, y) if g.chance(0.5) else y


def transpose(g, x):
    require(x.rank >= 2)
    order = g.pick(g.random.permutation(x.rank), [0, *range(2, x.rank), 1])
    y = g.op("Transpose", x, perm=list(order))
    if g.chance(0.5):
        return y
    y = g.pick(activation, with_constant, linear, normalization)(g, y)
    require(y.rank == x.rank)
    return g.op("Transpose", y, perm=list(np.argsort(order)))


def reshape(g, x):
    axis = g.axis(x) % x.rank
    if g.chance(0.3):
        flat = activation(g, g.op("Flatten", x, axis=axis))
        return g.op("Reshape", flat, g.op("Shape", x))
    if g.chance(0.3):
        return g.op("Unsqueeze", x, [axis])
    sizes = g.op("Shape", x, end=axis), g.pick([-1], [-1, 2], [2, -1])
    return g.op("Reshape", x, g.op("Concat", *sizes, axis=0))


def selection(g, x):
    if g.chance(0.3):
        return g.op("Gather", x, g.pick(np.int64(0), np.int64(-1), [-1, 0, 0]), axis=g.axis(x))
    bounds = g.pick((1, 2**63 - 1, 1), (0, -1, 1), (0, 5, 2), (-1, -(2**63), -1), (-3, 99, 1))
    return g.op("Slice", x, [bounds[0]], [bounds[1]], [g.axis(x)], [bounds[2]])


def split_and_join(g, x):
    axis = g.axis(x)
    if g.chance(0.5):
        return g.op("Concat", x, g.pick(x, *g.values), activation(g, x), axis=axis)
    first, second = g.op("Split", x, outputs=2, axis=axis, num_outputs=2)
    if g.chance(0.5):
        return g.op("Mul", first, activation(g, second))
    return g.op("Concat", activation(g, second), first, axis=axis)


def enlarge(g, x):
    require(x.rank > 0)
    if g.chance(0.5):
        return g.op("Pad", x, [g.pick(0, 0, 1) for _ in range(2 * x.rank)], g.pick(0.0, 1.0))
    return g.op("Expand", x, g.op("Shape", g.pick(*g.values)))


def upsample(g, x):
    require(x.rank == 4 and max(array.size for array in x.arrays) < 1000)
    if g.chance(0.5):
        weights = g.weight(x.size(1), g.pick(1, 8), 2, 2, fan_in=x.size(1))
        return g.op("ConvTranspose", x, weights, strides=[2, 2])
    return g.op("Tile", x, [1, 1, 2, 1])


def in_a_branch(g, x):
    """Both branches capture values, and the condition differs between the feeds."""
    other = g.pick(x, *g.values)

    def branch(op_type, *inputs):
        name = f"{op_type}{len(g.nodes)}"
        node = helper.make_node(op_type, [value.name for value in inputs], [name])
        return helper.make_graph([node], name, [], [helper.make_empty_tensor_value_info(name)])

    require(all(a.shape == b.shape for a, b in zip(x.arrays, other.arrays, strict=True)))
    flag = g.op("Less", g.input([[]] * FEEDS, []), 0.0)
    branches = {"then_branch": branch("Relu", x), "else_branch": branch("Sub", other, x)}
    return g.op("If", flag, captures=[x, other], **branches)


MOTIFS = [
    *[convolution] * 5,
    *[linear, with_constant, with_other_value, activation, transpose] * 2,
    attention,
    batch_normalization,
    enlarge,
    in_a_branch,
    normalization,
    pool,
    product_of_values,
    reduction,
    reshape,
    selection,
    softmax,
    spelled_gelu,
    split_and_join,
    squeeze_and_excite,
    upsample,
    with_new_input,
]
