"""Models that together reach every kind of kernel of the GPU's, each with inputs of two sizes."""

import numpy as np
from oracles import ints, normal, parse


def weights(*shape):
    return normal(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))


def cnn():
    text = """g (float[n, 3, h, w] x) => (float[] scores, float[] map, float[] line) {
        a = Conv<strides = [2, 2], pads = [0, 0, 1, 1]>(x, stem, b16)
        b = Relu(a)
        c = Conv<pads = [2, 2, 2, 2], dilations = [2, 2]>(b, full, b16)
        d = Add(c, b)
        e = Relu(d)
        f = Conv<group = 16, pads = [1, 1, 1, 1]>(e, depthwise, b16)
        g = HardSwish(f)
        left = Conv(g, pointwise, b8)
        right = Conv<group = 2, pads = [1, 1, 1, 1]>(g, grouped)
        gate = Sigmoid(right)
        both = Concat<axis = 1>(left, gate)
        small = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(both)
        soft = AveragePool<kernel_shape = [2, 2], pads = [0, 0, 1, 1]>(small)
        large = Resize<mode = "linear">(soft, , twice)
        map = ConvTranspose<strides = [2, 2]>(large, upward)
        pooled = GlobalAveragePool(e)
        flat = Flatten(pooled)
        scores = Gemm<transB = 1>(flat, head, b8)
        rows = Reshape(b, as_line)
        line = Conv<pads = [1, 1]>(rows, along)
    }"""
    model = parse(
        text,
        stem=weights(16, 3, 3, 3),
        full=weights(16, 16, 3, 3),
        depthwise=weights(16, 1, 3, 3),
        pointwise=weights(8, 16, 1, 1),
        grouped=weights(8, 8, 3, 3),
        upward=weights(16, 2, 3, 3),
        along=weights(4, 16, 3),
        head=weights(8, 16),
        b16=normal(16),
        b8=normal(8),
        twice=np.float32([1, 1, 2, 2]),
        as_line=ints(0, 0, -1),
    )
    return model, [{"x": normal(1, 3, 12, 10)}, {"x": normal(2, 3, 7, 9)}]


def transformer():
    text = """g (int64[n, t] ids, float[n, 1, 1, t] mask) => (float[] y) {
        embedded = Gather(table, ids)
        x = LayerNormalization(embedded, gain, b32)
        q = MatMul(x, wq)
        k = MatMul(x, wk)
        v = MatMul(x, wv)
        q4 = Reshape(q, heads)
        k4 = Reshape(k, heads)
        v4 = Reshape(v, heads)
        qt = Transpose<perm = [0, 2, 1, 3]>(q4)
        kt = Transpose<perm = [0, 2, 3, 1]>(k4)
        vt = Transpose<perm = [0, 2, 1, 3]>(v4)
        raw = MatMul(qt, kt)
        scaled = Mul(raw, scale)
        masked = Add(scaled, mask)
        shares = Softmax(masked)
        is_nan = IsNaN(shares)
        guarded = Where(is_nan, zero, shares)
        mixed = MatMul(guarded, vt)
        turned = Transpose<perm = [0, 2, 1, 3]>(mixed)
        joined = Reshape(turned, whole)
        wide = MatMul(joined, up)
        biased = Add(wide, b64)
        active = Gelu(biased)
        narrow = MatMul(active, down)
        shifted = Add(narrow, b32)
        y = Add(shifted, x)
    }"""
    model = parse(
        text,
        table=normal(50, 32),
        gain=normal(32, seed=1),
        b32=normal(32),
        b64=normal(64),
        **{name: normal(32, 32, seed=i) / 6 for i, name in enumerate(["wq", "wk", "wv"])},
        up=normal(32, 64) / 6,
        down=normal(64, 32) / 8,
        heads=ints(0, 0, 4, 8),
        whole=ints(0, 0, 32),
        zero=np.float32(0),
        scale=np.float32(0.35),
    )

    def feed(batch, tokens):
        mask = np.zeros((batch, 1, 1, tokens), np.float32)
        mask[-1, ..., tokens // 2 :] = np.finfo(np.float32).min
        mask[:-1] = -np.inf
        return {"ids": np.arange(batch * tokens).reshape(batch, tokens) % 50 - 7, "mask": mask}

    return model, [feed(1, 5), feed(2, 37)]


def shared_heads():
    text = """g (float[n, 4, t, 8] q, float[n, 2, s, 8] k, float[n, 2, s, 16] v,
        float[2, 2] positions, bool[t, s] shown) => (float[] y, float[] products, float[] outer) {
        y = Attention(q, k, v, shown)
        turned = Transpose<perm = [0, 1, 3, 2]>(k)
        products = MatMul(turned, v)
        outer = MatMul(positions, positions)
    }"""

    def feed(n, t, s):
        shapes = {"q": (n, 4, t, 8), "k": (n, 2, s, 8), "v": (n, 2, s, 16), "positions": (2, 2)}
        shown = np.tri(t, s, 2, bool)
        return {name: normal(*shape) for name, shape in shapes.items()} | {"shown": shown}

    return parse(text, opset=23), [feed(1, 1, 9), feed(2, 6, 3)]


def with_all_outputs(inputs, nodes, **constants):
    outputs = ", ".join(f"y{i}" for i in range(len(nodes)))
    body = "\n".join(f"y{i} = {node}" for i, node in enumerate(nodes))
    return parse(f"g ({inputs}) => ({outputs}) {{ {body} }}", **constants)


def functions():
    unary = "Neg Abs Sign Floor Ceil Round Sqrt Exp Log Erf Tanh Sigmoid Softplus Sin Cos Tan Asin"
    unary += " Acos Atan Sinh Cosh Asinh Acosh Atanh Gelu HardSwish HardSigmoid IsNaN Mish"
    shared = "Add Sub Mul Div Pow Min Max Equal Less LessOrEqual"
    nodes = [f"{name}(x)" for name in unary.split()]
    nodes += [f"{name}({a}, {b})" for name in shared.split() for a, b in ["xz", "ij"]]
    nodes += [f"{name}({a}, {a})" for name in ["Div", "Min", "Pow"] for a in "dl"]
    nodes += [f"Cast<to = {to}>(x)" for to in [2, 6, 7, 9, 10, 16]]
    nodes += [f"Cast<to = 1>({a})" for a in "ibdh"]
    nodes += [
        *['Gelu<approximate = "tanh">(x)', "Mod<fmod = 1>(x, z)", "PRelu(x, z)", "Exp(d)"],
        *["Mod(i, j)", "BitwiseXor(i, j)", "BitwiseNot(l)", 'BitShift<direction = "LEFT">(u, u)'],
        *["Not(b)", "Xor(b, b)", "Where(b, x, z)", "Where(b, h, h)", "Add(h, h)"],
    ]
    inputs = "float[n, 1] x, float[m] z, int32[n, 1] i, int32[m] j, double[m] d, int64[m] l, "
    inputs += "uint8[m] u, bool[m] b, float16[m] h"
    reals = np.float32([0, -0.0, 0.5, -2.5, 1, 3.75, 40, -40, 7e4, np.inf, -np.inf, np.nan])
    whole = np.int32([0, 1, -1, 2, -7, 9, 31, 300, -300, 5, 2**31 - 1, -(2**31)])

    def feed(n, m):
        with np.errstate(over="ignore"):
            row = {"z": reals, "j": whole, "d": np.float64(reals), "l": np.int64(whole)}
            row |= {"u": whole.astype(np.uint8), "b": whole > 1, "h": np.float16(reals)}
        return {"x": reals[:n, None], "i": whole[:n, None]} | {k: v[:m] for k, v in row.items()}

    return with_all_outputs(inputs, nodes), [feed(12, 12), feed(1, 3)]


def movement():
    nodes = [f'Pad<mode = "{mode}">(x, pads)' for mode in ["constant", "edge", "reflect", "wrap"]]
    nodes += [
        f'Resize<nearest_mode = "{rounding}", coordinate_transformation_mode = "{mapping}">'
        "(x, , scales)"
        for rounding, mapping in [("floor", "asymmetric"), ("ceil", "align_corners")]
    ]
    nodes += [
        *["Gather<axis = 1>(x, at)", "GatherElements<axis = 2>(x, each)", "GatherND(x, pairs)"],
        'ScatterElements<axis = 2, reduction = "add">(x, each, x)',
        *["ScatterElements<axis = 2>(x, each, x)", "Slice(x, last, first, one, last)"],
        *["Transpose<perm = [2, 0, 1]>(x)", "Shape(x)", "Trilu(x)", "Tile(x, times)"],
    ]
    model = with_all_outputs(
        "float[a, b, c] x, int32[2, 2] at, int64[a, b, c] each, int64[3, 2] pairs",
        nodes,
        pads=ints(0, -1, 2, 1, 2, 1),
        scales=np.float32([1, 1.5, 0.7]),
        last=ints(-1),
        first=ints(-100),
        one=ints(1),
        times=ints(2, 1, 2),
    )

    def feed(*shape):
        each = np.random.default_rng(0).integers(-shape[2], shape[2], shape)
        pairs = ints(0, 1, -1, 2, 1, -3).reshape(3, 2)
        return {
            "x": normal(*shape),
            "at": np.int32([[0, -1], [2, 2]]),
            "each": each,
            "pairs": pairs,
        }

    return model, [feed(2, 4, 5), feed(3, 7, 90)]


def reductions():
    nodes = [f"Reduce{kind}(x, last)" for kind in ["Sum", "Mean", "Max", "Min", "L2"]]
    nodes += ["ReduceProd(x, first)", "ReduceMean(x, ends)", "ReduceSum(x)", "ReduceMax(b, last)"]
    nodes += ["ReduceSum(i, last)", "ReduceMean(i, ends)", "ReduceMin(i)", "ReduceSum(d)"]
    nodes += ["Softmax(x)", "LogSoftmax<axis = 1>(x)", "LayerNormalization(x, gain)"]
    inputs = "float[n, m, 300] x, int32[n, m, 300] i, bool[n, m, 300] b, double[n] d"
    model = with_all_outputs(
        inputs, nodes, first=ints(0), last=ints(2), ends=ints(0, 2), gain=normal(300)
    )

    def feed(n, m):
        x = normal(n, m, 300)
        return {"x": x, "i": np.int32(x * 100), "b": x > 2.8, "d": np.float64(normal(n))}

    return model, [feed(2, 3), feed(1, 0)]


def mixed():
    """The CPU's steps read and write parts of tensors that the GPU's steps share."""
    text = """g (float[n, 8] x, bool flag) => (float[] joined, int64[] found, float[] y) {
        a = MatMul(x, w)
        sums = CumSum(a, one)
        best, places = TopK(sums, three)
        b = MatMul(sums, w)
        joined = Concat<axis = 0>(b, sums, x)
        zero = Constant<value_float = 0.0>()
        positive = Greater(x, zero)
        found = NonZero(positive)
        chosen = If(flag) <
            then_branch = then () => (float[] t) { t = Neg(best) },
            else_branch = else () => (float[] e) { e = Exp(best) }>
        y = Tanh(chosen)
    }"""
    model = parse(text, w=normal(8, 8) / 8, one=np.int64(1), three=ints(3))
    return model, [{"x": normal(n, 8), "flag": np.array(n == 2)} for n in (2, 5)]
