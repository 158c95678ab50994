"""Writes this version's folder of .ingot files. `./dev files` runs it.

The right outputs come from ONNX Runtime, ONNX's reference or numpy, never from Ingot.
"""

import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16
from onnx import TensorProto

import ingot

sys.path.append(str(Path(__file__).parents[1] / "python"))
from oracles import compiled, ints, normal, parse, reference, unoptimised_onnxruntime

FOLDER = Path(__file__).parent / ingot.__version__
TYPES = {"float32": "float", "int64": "int64", "int32": "int32", "uint8": "uint8", "bool": "bool"}
EXACT, ROUNDED = 2e-5, 1e-2


def save_arrays(name, tolerance, **arrays):
    np.savez(FOLDER / f"{name}.npz", tolerance=tolerance, **arrays)


def graph_of(results, inputs, weights, steps="", opset=21):
    """Gives each of the `results` as an output. The first axis of the input x is a symbol."""

    def declared(name, array):
        dims = ["n" if name == "x" and axis == 0 else str(n) for axis, n in enumerate(array.shape)]
        return TYPES[array.dtype.name] + (f"[{', '.join(dims)}]" if dims else "") + f" {name}"

    names = [f"y{index}" for index in range(len(results))]
    nodes = "\n".join(f"{name} = {node}" for name, node in zip(names, results, strict=True))
    head = f"({', '.join(declared(*item) for item in inputs.items())}) => ({', '.join(names)})"
    return parse(f"g {head} {{ {steps} {nodes} }}", opset, **weights)


def save(name, model, inputs, oracle=unoptimised_onnxruntime, tolerance=EXACT, **options):
    side_file = options.pop("side_file", None)
    compiled(model, threads=1, **options).save(FOLDER / f"{name}.ingot", side_file=side_file)
    names = [output.name for output in model.graph.output]
    save_arrays(name, tolerance, **inputs, **dict(zip(names, oracle(model, inputs), strict=True)))


def case(name, results, inputs, weights=None, steps="", opset=21, **options):
    save(name, graph_of(results, inputs, weights or {}, steps, opset), inputs, **options)


def functions():
    x, z = np.float32([0.25, 0.5, 0.9]), np.float32([2.5, -1.75, 0.3])
    of_x = "Sqrt Log Asin Acos Atanh"
    of_z = "Neg Abs Sign Floor Ceil Round Exp Erf Tanh Sigmoid Softplus Sin Cos Tan Atan Sinh Cosh"
    of_z += " Asinh Gelu HardSwish HardSigmoid IsNaN"
    of_both = "Add Sub Mul Div Pow Min Max Equal Less LessOrEqual"
    results = [
        *(f"{name}(x)" for name in of_x.split()),
        *(f"{name}(z)" for name in of_z.split()),
        *(f"{name}(x, z)" for name in of_both.split()),
        *(f"Bitwise{name}(i, j)" for name in ("And", "Or", "Xor")),
        *(f'BitShift<direction = "{side}">(u, v)' for side in ("LEFT", "RIGHT")),
        'Gelu<approximate = "tanh">(z)',
        *["Acosh(above)", "PRelu(z, x)", "Clip(z, low, high)", "Mul(z, gate)", "Add(square, x)"],
        *["Mod(i, j)", "Mod<fmod = 1>(z, x)", "BitwiseNot(i)", "Where(less, x, z)"],
    ]
    steps = "above = Cosh(z)  gate = Sigmoid(z)  square = Mul(z, z)  less = Less(z, x)"
    inputs = {"x": x, "z": z, "i": ints(7, -7, 12), "j": ints(3, 5, -8)}
    inputs |= {"u": np.uint8([5, 200]), "v": np.uint8([3, 1])}
    case("functions", results, inputs, {"low": np.float32(-1), "high": np.float32(2)}, steps)


def dtypes():
    others = {TensorProto.UNDEFINED, TensorProto.STRING, TensorProto.COMPLEX64}
    codes = sorted(set(TensorProto.DataType.values()) - others - {TensorProto.COMPLEX128})
    steps = " ".join(f"as{code} = Cast<to = {code}>(x)" for code in codes)
    results = [f"Cast<to = 1>(as{code})" for code in codes]
    inputs = {"x": np.float32([1, 2, 0.5, 1.3, 100])}
    case("dtypes", results, inputs, steps=steps, opset=25, oracle=reference, opt="none")


def movement():
    results = [
        *(f'Pad<mode = "{mode}">(x, pads)' for mode in ("constant", "reflect", "edge", "wrap")),
        *(f"Reduce{kind}(x, one)" for kind in ("Sum", "Mean", "Prod", "Min", "Max")),
        *["Transpose(x)", "Reshape(x, flat)", "Slice(x, one, last, one)", "Expand(x, wide)"],
        *["Concat<axis = 1>(x, x)", "Shape(x)", "Range(zero, count, step)", "Trilu(x)"],
        *["Gather(x, at)", "GatherElements(x, at)", "GatherND(x, at)", "Det(x)"],
        *['ScatterElements<reduction = "add">(x, at, updates)', "CumSum(x, step)", "ArgMax(x)"],
        *["NonZero(positive)", "Unique(x)", "Identity(best)", "Floor(noise)", "Softmax(x)"],
        *["LayerNormalization(x, gain)", "DFT(signal)", "Compress<axis = 0>(x, chosen)"],
    ]
    steps = """positive = Relu(x)  best, where = TopK(x, one)  noise = RandomUniformLike(x)
        signal = Unsqueeze(x, last)"""
    inputs = {"x": normal(3, 3), "at": ints([2, 0], [1, 1]), "count": np.array(4)}
    weights = {"pads": ints(0, 1, 0, 2), "one": ints(1), "last": ints(-1), "flat": ints(-1)}
    weights |= {"wide": ints(2, 1, 1), "zero": np.array(0), "step": np.array(1)}
    weights |= {"updates": normal(2, 2), "gain": normal(3), "chosen": np.bool([1, 0, 1])}
    case("movement", results, inputs, weights, steps)
    bits = [f"BitCast<to = {TensorProto.INT32}>(x)"]
    case("bits", bits, {"x": normal(3)}, opset=26, oracle=lambda _, x: [x["x"].view(np.int32)])


def control():
    results = [
        """If(flag) <then_branch = a () => (float[n] t) { t = Neg(x) },
            else_branch = b () => (float[n] e) { e = Exp(x) }>""",
        """Loop(count, "", x) <body = c (int64 i, bool go, float[n] v) => (bool on, float[n] w) {
            on = Identity(go)  w = Add(v, x) }>""",
        """If(flag) <then_branch = d () => (p) { p = Abs(x) },
            else_branch = e () => (q) { q = Concat<axis = 3>(x, x) }>""",
    ]
    inputs = {"x": normal(3), "flag": np.array(True), "count": np.array(3)}
    right = [-inputs["x"], 4 * inputs["x"], abs(inputs["x"])]
    case("control", results, inputs, oracle=lambda *_: right)


def images():
    window = "kernel_shape = [2, 3], pads = [1, 0, 0, 1]"
    mappings = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"
    mapped = 'Resize<mode = "linear", coordinate_transformation_mode = "{}">(x, {}, scales)'.format
    roundings = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    samplings = [("linear", "zeros", 0), ("nearest", "border", 1), ("cubic", "reflection", 0)]
    results = [
        *(f"{kind}Pool<{window}>(x)" for kind in ("Max", "Average", "Lp")),
        f"AveragePool<{window}, count_include_pad = 1>(x)",
        *(mapped(mapping, "") for mapping in mappings.split()),
        mapped("tf_crop_and_resize", "crop"),
        *(f'Resize<nearest_mode = "{rounding}">(x, , scales)' for rounding in roundings),
        'Resize<mode = "cubic">(x, , scales)',
        *(
            f'GridSample<mode = "{mode}", padding_mode = "{outside}", align_corners = {corners}>'
            "(x, grid)"
            for mode, outside, corners in samplings
        ),
        *(f'RoiAlign<mode = "{m}", sampling_ratio = 1>(x, region, first)' for m in ("avg", "max")),
        "MaxRoiPool<pooled_shape = [1, 2]>(x, numbered_region)",
        *["Identity(where)", "ConvTranspose<strides = [2, 2]>(x, w)"],
        *["NonMaxSuppression(boxes, scores, most)", "Conv<group = 2>(x, w)"],
    ]
    steps = f"largest, where = MaxPool<{window}>(x)"
    inputs = {"x": normal(1, 2, 3, 4), "scores": normal(1, 1, 5)}
    weights = {"scales": np.float32([1, 1, 1, 1.75]), "grid": normal(1, 2, 2, 2), "first": ints(0)}
    weights |= {"crop": np.float32([0, 0, 0, 0.2, 1, 1, 1, 0.9]), "w": normal(2, 1, 2, 3)}
    weights |= {"region": np.float32([[1, 1, 3, 2]]), "boxes": normal(1, 5, 4), "most": ints(3)}
    weights |= {"numbered_region": np.float32([[0, 1, 1, 3, 2]])}
    case("images", results, inputs, weights, steps)

    inputs, scales = {"x": inputs["x"]}, {"scales": weights["scales"]}
    case("resize-10", ["Resize(x, scales)"], inputs, scales, opset=10)
    unshifted = 'Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn">(x, none, scales)'
    case("resize-11", [unshifted], inputs, scales | {"none": normal(0)}, opset=11)
    weights = {"w": normal(1, 2, 2, 2), "offsets": normal(1, 8, 2, 3)}
    case("deformed", ["DeformConv(x, w, offsets)"], inputs, weights, oracle=reference)


def recurrent():
    activations = "Relu Affine LeakyRelu ThresholdedRelu ScaledTanh HardSigmoid Elu Softsign"
    settings = "activation_alpha = [0.4], activation_beta = [0.6], hidden_size = 2"
    results = [
        *(
            f'RNN<activations = ["{name}"], {settings}>(x, w1, r1)'
            for name in [*activations.split(), "Softplus"]
        ),
        *(f"GRU<hidden_size = 2, linear_before_reset = {n}>(x, w3, r3)" for n in (0, 1)),
        *(f"LSTM<hidden_size = 2, input_forget = {n}>(x, w4, r4)" for n in (0, 1)),
        'GRU<hidden_size = 2, direction = "reverse">(x, w3, r3)',
        'LSTM<hidden_size = 2, direction = "bidirectional">(x, both_w, both_r)',
    ]
    weights = {f"w{gates}": normal(1, 2 * gates, 3) for gates in (1, 3, 4)}
    weights |= {f"r{gates}": normal(1, 2 * gates, 2) for gates in (1, 3, 4)}
    weights |= {"both_w": normal(2, 8, 3), "both_r": normal(2, 8, 2)}
    case("recurrent", results, {"x": normal(3, 1, 3)}, weights)

    operands = 'x, w, r, "", "", "", "", "", s, z, s, z'
    node = f"com.microsoft.DynamicQuantizeLSTM<hidden_size = 2>({operands})"
    weights = {"w": np.int8(normal(1, 3, 8) * 30), "r": np.int8(normal(1, 2, 8) * 30)}
    weights |= {"s": np.float32([0.02]), "z": np.int8([0])}
    case("recurrent-bytes", [node], {"x": normal(3, 1, 3)}, weights, tolerance=2 * ROUNDED)


def attention():
    steps = "across = Transpose<perm = [0, 1, 3, 2]>(x)  s = MatMul(x, across)  p = Softmax(s)"
    inputs = {"x": normal(1, 1, 20, 8) / 2}
    case("attention", ["MatMul(p, x)"], inputs, steps=steps)
    case("rounding", ["MatMul(p, x)"], inputs, steps=steps, precision="fast", tolerance=1e-3)

    steps = """all, keys, values = com.microsoft.GroupQueryAttention
        <num_heads = 2, kv_num_heads = 1>(x, k, k, past, past, last, total)"""
    inputs = {"x": normal(2, 1, 16), "k": normal(2, 1, 8), "past": normal(2, 1, 2, 8)}
    inputs |= {"last": np.int32([2, 1]), "total": np.array(3, np.int32)}
    case("cache", ["Identity(all)", "Identity(keys)"], inputs, steps=steps)


def convolutions():
    results = ["Conv<group = 2>(x, grouped)", "Conv(x, narrow)", "Conv(x, late)"]
    inputs = {"x": normal(1, 2, 3, 4), "late": normal(17, 2, 2, 2)}
    weights = {"grouped": normal(6, 1, 2, 2), "narrow": normal(2, 2, 1, 1)}
    case("convolutions", results, inputs, weights)
    image, weights = {"x": normal(1, 2, 3, 8)}, {"gain": normal(8)}
    steps = "turned = Transpose<perm = [0, 3, 1, 2]>(x)"
    case(
        "moments", ["GroupNormalization<num_groups = 2>(turned, gain, gain)"], image, weights, steps
    )
    side_file = FOLDER / "side.weights"
    case("side", ["MatMul(x, w)"], {"x": normal(2, 70)}, {"w": normal(70, 16)}, side_file=side_file)


def integers():
    steps = """real = DequantizeLinear(x, scale, zero)  filters = DequantizeLinear(w, scale)
        sums = Conv<pads = [1, 1, 1, 1]>(real, filters)"""
    results = ["QuantizeLinear(sums, coarse, zero)", "ConvInteger(x, w, zero)"]
    steps += "  largest = MaxPool<kernel_shape = [2, 2]>(real)"
    results += ["MatMulInteger(x, matrix, zero)", "QuantizeLinear(largest, coarse, zero)"]
    weights = {"w": np.int8(normal(17, 5, 3, 3) * 30), "matrix": np.int8(normal(6, 17) * 30)}
    weights |= {"scale": np.float32(1 / 8), "coarse": np.float32(4), "zero": np.uint8(100)}
    inputs = {"x": np.uint8(128 + normal(1, 5, 3, 6) * 30)}
    case("integers", results, inputs, weights, steps, oracle=reference)


def blocks():
    def packed(bits, *shape):
        return np.random.default_rng(bits).integers(256, size=shape, dtype=np.uint8)

    node = "com.microsoft.MatMulNBits<K = 40, N = 17, block_size = 32, bits = {}{}>({})".format
    inputs = {"x": normal(3, 40)}
    weights = {"floats": normal(17, 2), "halves": np.float32(np.float16(normal(17, 2)))}
    for bits in (4, 8):
        weights |= {"codes": packed(bits, 17, 2, 4 * bits), "zeros": packed(bits, 17, bits // 4)}
        forms = product(["x, codes, floats", "x, codes, halves"], ["", ", zeros"])
        case(f"blocks-{bits}", [node(bits, "", "".join(form)) for form in forms], inputs, weights)
        results = [node(bits, ", accuracy_level = 4", "x, codes, floats")]
        case(f"rounded-{bits}", results, inputs, weights, tolerance=ROUNDED)

    results = ["Gather(table, ids)", "MatMul(x, head)"]
    inputs = {"x": normal(2, 32), "ids": ints(3, 32)}
    options = {"weights": "int8", "tolerance": ROUNDED}
    model = graph_of(results, inputs, {"table": normal(33, 32)}, "head = Transpose(table)")
    save("tied", model, inputs, **options)


def encodings(encoder):
    def convolved(x, w):
        axes = tuple(range(1, x.ndim - 1))
        padded = np.pad(x, [(0, 0), *[(1, 1)] * len(axes), (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[:-2], axes)
        return np.tensordot(windows, np.moveaxis(w, -2, 0), len(axes) + 1)

    def in_two_groups(x, w):
        return np.concatenate([*map(convolved, np.split(x, 2, -1), np.split(w, 2, -1))], -1)

    # No transformed weight may be near zero, or its column is too sparse to be balanced.
    filters = normal(3, 3, 1, 1) * (normal(5, 10) + np.sign(normal(5, 10)))
    long_filters = filters[:, 0, :1, :1] * (normal(130, 5) + np.sign(normal(130, 5)))
    pixels, whole = np.uint8(128 + normal(1, 5, 3, 4) * 30), np.round(normal(3, 3, 4, 3) * 30)
    # The last two are scaled in several blocks. The pattern says which forms to keep.
    for stem, x, w, multiply, forms in [
        ("conv", normal(1, 5, 3, 5), filters, convolved, "*"),
        ("line", normal(1, 9, 5), normal(5, 1, 1) * filters[0, 0], convolved, "*-e[23]-*"),
        ("groups", normal(1, 5, 3, 2), normal(3, 3, 1, 6), in_two_groups, "*-e2-*"),
        ("bytes", pixels, whole, convolved, "*"),
        ("matmul", normal(9, 10), normal(10, 17), np.matmul, "*"),
        ("f16", normal(3, 10), np.float32(np.float16(normal(10, 17))), np.matmul, "*-e1-s0.*"),
        (
            "bf16",
            normal(3, 10),
            np.float32(normal(10, 17).astype(bfloat16)),
            np.matmul,
            "*-e1-s0.*",
        ),
        ("deep", normal(1, 769), normal(769, 10), np.matmul, "*-s[12].*"),
        ("deep-line", normal(1, 3, 130), long_filters, convolved, "*-e2-s1.*"),
    ]:
        np.savez(arrays := FOLDER / "arrays.npz", x=x, w=w)
        subprocess.run([encoder, arrays, FOLDER / stem], check=True)
        arrays.unlink()
        for path in FOLDER.glob(f"{stem}-e*.ingot"):
            scaling = int(path.stem.rpartition("-s")[2])
            if not path.match(forms):
                path.unlink()
                continue
            y = multiply(np.float64(x), w).astype(np.int32 if stem == "bytes" else np.float32)
            save_arrays(path.stem, EXACT if scaling < 2 else 2e-3, x=x, y=y)


def custom(plugin):
    model = graph_of(["com.example.Above<limit = 0.0>(x)"], inputs := {"x": normal(6)}, {})
    model.opset_import.add(domain="com.example", version=1)
    save("custom", model, inputs, lambda *_: [inputs["x"][inputs["x"] > 0]], plugins=[plugin])


if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    for write in (functions, dtypes, movement, control, images, recurrent, attention):
        write()
    for write in (convolutions, integers, blocks):
        write()
    encodings(sys.argv[1])
    custom(sys.argv[2])
