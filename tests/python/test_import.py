"""How models are read, and what the importer says about those that it cannot take."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from oracles import assert_same, check, compiled, ints, normal, parse, reference

import ingot

SCALE = "g (float[N, 4] x) => (y) { y = Mul(x, w) }"


def with_external_weight(folder, **entries):
    model = parse(SCALE, w=normal(4))
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def assert_scales(path):
    assert_same(ingot.compile(path).run({"x": normal(2, 4)})["y"], normal(2, 4) * normal(4))


@pytest.mark.parametrize("offset", [0, 3, 64])
def test_external_data(tmp_path, offset):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w").write_bytes(bytes(offset) + normal(4).tobytes())
    assert_scales(with_external_weight(tmp_path, location="data/w", offset=offset))


def test_external_data_in_a_cache_of_links(tmp_path):
    blob = with_external_weight(tmp_path / "blobs", location="model.data")
    (tmp_path / "blobs/1f2e").write_bytes(normal(4).tobytes())
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to(blob)
    (snapshot / "model.data").symlink_to("../../blobs/1f2e")
    assert_scales(snapshot / "model.onnx")


@pytest.mark.parametrize(
    "location", ["../outside", "a/../../outside", "link", "{outside}", "", "."]
)
def test_external_data_stays_in_the_folder(tmp_path, location):
    outside = tmp_path / "outside"
    outside.write_bytes(normal(4).tobytes())
    path = with_external_weight(tmp_path / "model", location=location.format(outside=outside))
    (tmp_path / "model/link").symlink_to(outside)
    with pytest.raises(ingot.InvalidModel, match="not a file in the model's folder"):
        ingot.compile(path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "gone"}, 'cannot read external data "gone"'),
        ({"location": "w", "offset": 4}, "has 16 bytes, too few"),
        ({"location": "w", "offset": 2**63 - 1}, "too few"),
        ({"location": "w", "offset": -1}, "not a size"),
        ({"location": "w", "length": 8}, "takes 16 bytes, but has 8"),
    ],
)
def test_bad_external_data(tmp_path, entries, message):
    (tmp_path / "w").write_bytes(normal(4).tobytes())
    with pytest.raises(ingot.Error, match=message):
        ingot.compile(with_external_weight(tmp_path, **entries))


def test_external_data_needs_a_path(tmp_path):
    with pytest.raises(ingot.InvalidArgument, match="by its path"):
        ingot.compile(with_external_weight(tmp_path, location="w").read_bytes())


@pytest.mark.parametrize(
    "dtype", ["float32", "float16", "float64", "int8", "uint32", "int64", "bool"]
)
def test_constants_in_typed_fields(dtype):
    values = np.array([3, 0, -2]).astype(dtype)
    model = parse("g () => (w) {}")
    number = helper.np_dtype_to_tensor_dtype(values.dtype)
    model.graph.initializer.append(helper.make_tensor("w", number, [3], values))
    assert_same(compiled(model).run({})["w"], values)


@pytest.mark.parametrize("indices", [ints(1, 5), ints([0, 1], [1, 2])])
def test_sparse_initializer(indices):
    model = parse("g () => (y) { y = Identity(w) }")
    parts = numpy_helper.from_array(ints(7, 9), "w"), numpy_helper.from_array(indices)
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    assert_same(compiled(model).run({})["y"], ints([0, 7, 0], [0, 0, 9]))


def test_nodes_out_of_order():
    model = parse(
        """g (float[2] x, bool flag) => (y) {
            y = If <then_branch = a () => (t) { t = Neg(v) },
                    else_branch = b () => (e) { e = Abs(u) }> (flag)
            v = Exp(u)
            u = Sin(x)
        }"""
    )
    check(model, {"x": normal(2), "flag": np.array(True)})


def test_dims_without_a_size_or_a_name_are_independent():
    model = parse("g (float[1, 1, 1] x) => (y) { y = Shape(x) }")
    dims = model.graph.input[0].type.tensor_type.shape.dim
    dims[0].dim_value, dims[1].dim_param, dims[2].dim_param = -1, "?", "?"
    assert_same(compiled(model).run({"x": normal(2, 3, 4)})["y"], ints(2, 3, 4))


def test_a_size_that_compiling_needs_is_taken_from_each_run(tmp_path):
    model = parse("g (float[N, 2, H, W] x, float[3, 2, A, B] w) => (y) { y = Conv(x, w) }")
    shapes = [(1, 3, 3), (1, 2, 5), (2, 3, 3), (1, 3, 3)]
    feeds = [{"x": normal(n, 2, 8, 9), "w": normal(3, 2, a, b)} for n, a, b in shapes]
    check(model, *feeds)

    engine = compiled(model)
    with pytest.raises(ingot.InvalidArgument, match=r"size A must be known.*--shape"):
        engine.save(tmp_path / "m.ingot")
    engine.run(feeds[0])
    engine.save(tmp_path / "m.ingot")
    with pytest.raises(ingot.AssumptionFailed, match=r"A is 2.*--shape"):
        ingot.load(tmp_path / "m.ingot").run(feeds[1])


def test_inputs_of_any_rank_and_axes_from_an_input():
    model = parse("g (float[] x, int64[1] axes) => (y) { y = ReduceSum <keepdims = 0> (x, axes) }")
    cases = [((2, 3), 0), ((2, 3), 1), ((2, 3, 4), 1), ((2, 3), 0)]
    check(model, *({"x": normal(*s), "axes": ints(axis)} for s, axis in cases), oracle=reference)


@pytest.mark.parametrize("declared", ["y", "double[1] y"])
def test_an_output_has_its_true_dtype(declared):
    model = parse(f"g (int8[2, 3] x, int64[1] axes) => ({declared}) {{ y = ReduceMax(x, axes) }}")
    x = np.arange(6, dtype=np.int8).reshape(2, 3)
    assert_same(compiled(model).run({"x": x, "axes": ints(0)})["y"], x[1:])


def test_an_output_that_is_a_sequence_must_say_so():
    with pytest.raises(ingot.InvalidModel, match="is a sequence of float32"):
        compiled(parse("g (float x) => (float y) { y = SequenceConstruct(x) }"))


def test_one_message_lists_every_unsupported_operator():
    model = parse(
        """g (float[2] x, bool flag) => (y) {
            [one] a = Mystery(x)
            [two] b = Mystery(a)
            c = local.Wrapper(b)
            y = If <then_branch = t () => (u) { [deep] u = com.microsoft.Riddle(c) },
                    else_branch = e () => (v) { v = Neg(c) }> (flag)
        }
        <domain: "local", opset_import: ["": 21]> Wrapper (a) => (b) { [inner] b = Enigma(a) }"""
    )
    with pytest.raises(ingot.Unsupported) as caught:
        compiled(model)
    for part in (
        'Mystery (node "one" and 1 more)',
        'com.microsoft.Riddle (node "deep")',
        'Enigma (node "inner")',
    ):
        assert part in str(caught.value)


def test_an_opset_that_is_too_new():
    with pytest.raises(ingot.Unsupported, match="opset 1000"):
        compiled(parse(SCALE, 1000, w=normal(4)))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("MatMul(x, x)", "inner sizes"),
        ("Add(x, axes)", "cannot mix float32 and int64"),
        ("Add(x)", "input 1 is missing"),
        ("Add(x, nothing)", 'nothing makes the value "nothing"'),
        ("Add(x, y)", 'nothing makes the value "y"'),
        ("Concat(x, x)", '"axis" is missing'),
        ("Softmax <axis = 2> (x)", "axis 2 is out of range"),
        ('Softmax <axis = "last"> (x)', "wrong type"),
        ("Reshape(x, axes)", "element counts"),
        ("Squeeze(x, axes)", "does not have the size 1"),
        ("Transpose <perm = [0, 0]> (x)", "listed twice"),
        ('Gelu <approximate = "fast"> (x)', "not one of none, tanh"),
        ('Einsum <equation = "ijk"> (x)', "does not describe the shape"),
        ("Conv(x, x)", "rank of at least 3"),
        ("SequenceLength(x)", "must be a sequence"),
    ],
)
def test_an_invalid_node_is_named(node, message):
    model = parse(f"g (float[2, 3] x) => (y) {{ [culprit] y = {node} }}", axes=ints(1))
    with pytest.raises(ingot.InvalidModel, match=f'node "culprit" .*{message}'):
        compiled(model)


def test_a_function_that_calls_itself():
    model = parse(
        """g (float x) => (y) { y = local.Again(x) }
        <domain: "local", opset_import: ["local": 1]> Again (a) => (b) { b = local.Again(a) }"""
    )
    with pytest.raises(ingot.Unsupported, match="nest past the limit"):
        compiled(model)


def test_functions_that_multiply():
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    functions = [
        f"{header} F{n} (a) => (b) {{ c = local.F{n + 1}(a)  b = local.F{n + 1}(c) }}"
        for n in range(40)
    ]
    last = f"{header} F40 (a) => (b) {{ b = Identity(a) }}"
    with pytest.raises(ingot.Unsupported, match="too many nodes"):
        compiled(parse(" ".join(["g (float x) => (y) { y = local.F0(x) }", *functions, last])))


@pytest.mark.parametrize("data", [b"not a model", parse(SCALE).SerializeToString()[:40]])
def test_bytes_that_are_no_model(data):
    with pytest.raises(ingot.InvalidModel, match="not an ONNX model"):
        ingot.compile(data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"M": 2}}, r'"M".*\[N\]'),
        ({"shapes": {"z": [1]}}, r'"z".*"x"'),
        ({"values": {"z": [1]}}, '"z"'),
        ({"overridable": ["z"]}, '"z"'),
    ],
)
def test_an_option_names_what_the_model_lacks(options, message):
    with pytest.raises(ingot.InvalidArgument, match=message):
        compiled(parse(SCALE, w=normal(4)), **options)


def test_a_node_that_onnx_cannot_expand():
    model = parse(
        """g (seq(float[2]) x) => (seq(float[2]) y) {
        [culprit] y = SequenceMap <body = b () => (float[2] out) { out = Neg(w) }> (x)
    }""",
        w=normal(2),
    )
    with pytest.raises(ingot.InvalidModel, match=r"culprit.*Expected 1 or more inputs"):
        compiled(model)
