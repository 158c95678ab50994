"""Models past a limit are refused by name, and large ones below it take little memory."""

import resource
import subprocess

import numpy as np
import pytest
from oracles import assert_same, compiled, ints, normal, parse

import ingot


def run_capped(model, folder, megabytes, **inputs):
    """The output y from the command line, or its error, with only that much memory to write."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (megabytes << 20, megabytes << 20))

    (folder / "m.onnx").write_bytes(model.SerializeToString())
    np.savez(folder / "in.npz", **inputs)
    command = ["ingot", "run", "m.onnx", "in.npz", "-o", ".", "--threads", "1"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, preexec_fn=cap)
    assert done.returncode in (0, 1), done.stderr
    return done.stderr if done.returncode else np.load(folder / "y.npy")


def repeated(count, text):
    return " ".join(text.format(i=i, next=i + 1) for i in range(count))


def test_rank():
    def identity(rank):
        return compiled(parse(f"g (float[{', '.join('1' * rank)}] x) => (y) {{ y = Neg(x) }}"))

    assert identity(16).run({"x": normal(*[1] * 16)})["y"].ndim == 16
    with pytest.raises(ingot.Error, match="is past the limit of 16"):
        identity(17)


def nested_branches(depth):
    text = """g (float[2] x, bool c) => (y) {
        y = If <then_branch = a () => (float[2] t) { t = Neg(x) },
                else_branch = b () => (float[2] e) { e = Abs(x) }> (c)
    }"""
    model = parse(text)
    level, node = parse(text).graph.node[0], model.graph.node[0]
    for _ in range(depth - 1):
        node = node.attribute[0].g.node[0]
        node.CopyFrom(level)
        node.output[0] = "t"
    return model


def test_the_depth_of_subgraphs(tmp_path):
    inputs = {"x": normal(2), "c": np.array(True)}
    assert_same(run_capped(nested_branches(30), tmp_path, 100, **inputs), -normal(2))
    assert "limit of 30" in run_capped(nested_branches(300), tmp_path, 100, **inputs)


def test_the_number_of_nodes(tmp_path):
    model = parse("g (float[2] x) => (y) { y = Neg(x) }")
    nodes = type(model)(graph={"node": model.graph.node}).SerializeToString()
    model.MergeFromString(nodes * 500_000)
    assert "500001 nodes are past the limit" in run_capped(model, tmp_path, 100, x=normal(2))


def test_a_huge_constant_is_left_to_the_run(tmp_path):
    model = parse("g () => (y) { y = ConstantOfShape(shape) }", shape=ints(1 << 20, 1 << 20))
    compiled(model).save(tmp_path / "m.ingot")
    assert (tmp_path / "m.ingot").stat().st_size < 10_000
    assert "out of memory" in run_capped(model, tmp_path, 100)


def test_folded_constants_do_not_pile_up(tmp_path):
    steps = repeated(100, "c{next} = Add(c{i}, one)")
    text = f"g () => (y) {{ c0 = ConstantOfShape(shape) {steps} y = ReduceMax(c100) }}"
    model = parse(text, shape=ints(4 << 20), one=np.float32(1))
    assert_same(run_capped(model, tmp_path, 800), np.float32([100]))


def test_many_tensors_that_are_live_at_once(tmp_path):
    count = 8000
    steps = repeated(count, "v{next} = CumSum(v{i}, axis)")
    names = ", ".join(f"v{i + 1}" for i in range(count))
    text = f"g (int64[2] v0) => (y) {{ {steps} y = Sum({names}) }}"
    y = run_capped(parse(text, axis=np.array(0)), tmp_path, 150, v0=ints(1, 0))
    assert_same(y, ints(count, count * (count + 1) // 2))


def test_a_sequence_that_is_built_node_by_node(tmp_path):
    count = 12_000
    steps = repeated(count, "s{next} = SequenceInsert(s{i}, x)")
    join = f"y = ConcatFromSequence <axis = 0> (s{count})"
    model = parse(f"g (float[2] x) => (y) {{ s0 = SequenceEmpty() {steps} {join} }}")
    assert_same(run_capped(model, tmp_path, 150, x=normal(2)), np.tile(normal(2), count))


@pytest.mark.parametrize("node", ["Gather(x, at)", "ScatterElements(x, at, x)"])
@pytest.mark.parametrize("index", [3, -4, 1 << 62])
def test_an_index_out_of_range_names_its_node(node, index):
    model = parse(f"g (float[3] x, int64[3] at) => (y) {{ [lookup] y = {node} }}")
    with pytest.raises(ingot.Error, match=f"lookup.*{index}"):
        compiled(model).run({"x": normal(3), "at": ints(0, index, 1)})


@pytest.mark.parametrize("weights", ["f32", "int4"])
@pytest.mark.parametrize("index", [1024, -1025])
def test_a_token_outside_an_embedding_names_its_node(weights, index):
    text = "g (int64[n] ids) => (y) { [embed] y = Gather(table, ids) }"
    model = compiled(parse(text, table=normal(1024, 320)), weights=weights)
    with pytest.raises(ingot.Error, match=f"embed.*{index}"):
        model.run({"ids": ints(0, index)})


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integer_division_never_traps(dtype):
    text = f"g ({dtype}[2] x, {dtype}[2] by) => (q, r) {{ q = Div(x, by)  r = Mod(x, by) }}"
    least = np.iinfo(dtype).min
    inputs = {"x": np.array([7, least], dtype), "by": np.array([0, -1], dtype)}
    results = compiled(parse(text)).run(inputs)
    assert (results["q"].tolist(), results["r"].tolist()) == ([0, least], [0, 0])
