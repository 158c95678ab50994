"""Custom operators and rewrites, from shared libraries and from Python."""

import ctypes
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from small_models import assert_close, normal

import ingot

ROOT = Path(__file__).parents[2]
BUILT = Path(ingot.__file__).parents[2] / "tests/c"
OPERATORS, SNAKE, PROBES = (BUILT / f"lib{name}.so" for name in ("operators", "snake", "probes"))


def build(text):
    opsets = '["": 21, "com.example": 1, "probe": 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {opsets}> {text}")
    return model.SerializeToString()


def run(*command):
    return subprocess.run(command, capture_output=True, text=True)


MEDIAN = build("""m (float[rows, width] x) => (float[rows] y) {
    doubled = Add(x, x)
    [middle] median = com.example.Median(doubled)
    y = Neg(median)
}""")
ABOVE = build("""m (float[n] x) => (float[?] y) {
    [sieve] kept = com.example.Above<limit = 0.5>(x)
    y = Concat<axis = 0>(kept, x)
}""")
SNAKY = build("""m (float[n] x) => (float[n] y) {
    two = Constant<value_float = 2.0>()
    sine = Sin(x)
    square = Pow(sine, two)
    [last] y = Add(x, square)
}""")


def median_answer(x):
    return -2 * np.sort(x)[:, x.shape[1] // 2]


def above_type(x, limit):
    return ingot.Type(x.dtype, [ingot.AtMost(x.shape[0])])


def median_type(x):
    return ingot.Type(x.dtype, x.shape[:-1])


median = ingot.operator("com.example.Median", types=median_type)(lambda x: median_answer(x) / -2)
above = ingot.operator("com.example.Above", types=above_type)(lambda x, limit: x[x > limit])
either_language = pytest.mark.parametrize("plugins", [[OPERATORS], [median, above]])


@either_language
@pytest.mark.parametrize("threads", [1, 3])
def test_operators_run_from_onnx_and_from_a_file(tmp_path, plugins, threads):
    for source, shapes, answer in [
        (MEDIAN, [(1, 1), (300, 41), (0, 3), (5, 900)], median_answer),
        (ABOVE, [(100,), (0,), (1,), (7,)], lambda x: np.concatenate([x[x > 0.5], x])),
    ]:
        compiled = ingot.compile(source, plugins=plugins, threads=threads)
        compiled.save(tmp_path / "m.ingot")
        for model in compiled, ingot.load(tmp_path / "m.ingot", threads, plugins=plugins):
            for x in (normal(*shape) for shape in shapes):
                assert_close(model.run({"x": x})["y"], answer(x))


@either_language
def test_concurrent_runs(plugins):
    model = ingot.compile(MEDIAN, plugins=plugins, threads=2)
    inputs = [normal(50 + i, 60) for i in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(lambda x: model.run({"x": x})["y"], inputs), strict=True):
            assert_close(y, median_answer(x))


@either_language
def test_an_operator_in_a_loop_survives_saving(tmp_path, plugins):
    source = build("""m (float[n, n] x) => (float[n, n] y) {
        count = Constant<value_int = 3>()
        y = Loop(count, , x) <body = b (int64 i, bool go, float[n, n] v)
            => (bool on, float[n, n] w) {
            on = Identity(go)
            median = com.example.Median(v)
            w = Add(v, median)
        }>
    }""")
    ingot.compile(source, plugins=plugins, dims={"n": 5}).save(tmp_path / "m.ingot")
    x = y = normal(5, 5)
    for _ in range(3):
        y = y + np.sort(y)[:, 2]
    assert_close(ingot.load(tmp_path / "m.ingot", plugins=plugins).run({"x": x})["y"], y)
    with pytest.raises(ingot.Unsupported, match=r"com.example.Median"):
        ingot.load(tmp_path / "m.ingot")


def test_outputs_and_scratch_are_in_the_memory_plan():
    g = ingot.Graph(plugins=[OPERATORS])
    x = g.input("x", np.float32, [g.dim("rows", (1, 400)), g.dim("width", (1, 160))])
    g.output("y", g.op(median.name, g.op(median.name, x)))
    model = g.compile(threads=2)
    memory = model.memory()
    assert memory.growable.nbytes == 0
    # The medians of the rows, and as much scratch on each thread to sort them.
    assert 3 * 1600 <= memory.workspace.nbytes <= 3 * 1600 + 64
    backing = np.zeros(memory.workspace.nbytes + 128, np.uint8)
    start = -backing.ctypes.data % 64
    end = start + memory.workspace.nbytes
    x = normal(400, 160)
    assert model.context(backing[start:end]).run({"x": x})["y"] == np.sort(np.sort(x)[:, 80])[200]
    assert not backing[end:].any()


def probe(name, threads=1, prepare=lambda x: x, **attributes):
    g = ingot.Graph(plugins=[PROBES], disable="misbehave")
    x = g.input("x", np.float32, [2, 3])
    g.output("y", g.op(f"probe.{name}", prepare(x), **attributes))
    return g.compile(threads)


def seen_by(model):
    return model.run({"x": normal(2, 3)})["y"].tolist()


def test_inputs_are_dense_unless_the_operator_takes_strides():
    assert seen_by(probe("Strides", prepare=ingot.Value.transpose)) == [1, 3]
    assert seen_by(probe("DenseStrides", prepare=ingot.Value.transpose)) == [2, 1]


def test_attributes_keep_their_types_through_a_file(tmp_path):
    given = {"a": 7, "b": 1.5, "c": "four", "d": [1, 2], "e": [0.5], "f": ["x", "yy"], "g": []}
    probe("Attributes", **given, h=np.int32([8, 9])).save(tmp_path / "m.ingot")
    model = ingot.load(tmp_path / "m.ingot", plugins=[PROBES])
    assert seen_by(model) == [0, 7, 0, 15, 0, 4, 1, 1, 2, 1, 5, 1, 1, 2, 1, 0, 9]

    seen = {}
    spy = ingot.operator("my.Spy")(lambda x, **attributes: seen.update(attributes) or x)
    g = ingot.Graph(plugins=[spy])
    g.output("y", g.op("my.Spy", g.input("x", np.float32, [2, 3]), **given, h=np.int32([8, 9])))
    seen_by(g.compile())
    assert seen.pop("h").tolist() == [8, 9]
    assert repr(seen) == repr(given)


def test_a_parallel_loop_has_the_pool_between_other_parallel_steps():
    def heavy(x):
        return x.graph.Exp(x.graph.Expand(x, [20000, 2, 3]))

    assert seen_by(probe("Threads", threads=2, prepare=heavy)) == [2]


def test_a_type_rule_can_demand_equal_sizes(tmp_path):
    source = build("m (float[n] a, float[k] b) => (float[n] y) { [r] y = probe.ReverseAdd(a, b) }")
    ingot.compile(source, plugins=[PROBES]).save(tmp_path / "m.ingot")
    model = ingot.load(tmp_path / "m.ingot", plugins=[PROBES])
    assert model.run({"a": [1, 2, 3], "b": [10, 20, 30]})["y"].tolist() == [13, 22, 31]
    with pytest.raises(ingot.InvalidArgument, match=r'node "r".*lengths differ: 3 and 2'):
        model.run({"a": [1, 2, 3], "b": [1, 2]})
    with pytest.raises(ingot.InvalidModel, match=r'node "r".*lengths differ: 3 and 2'):
        ingot.compile(source, plugins=[PROBES], dims={"n": 3, "k": 2})


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("problem", "out of luck"),
        ("exception", "thrown"),
        ("anything", "threw an exception"),
        ("loop", "thrown in a loop"),
        ("nest", "do not nest"),
        ("size", "must be set to 0..32, but is 33"),
        ("nothing", "must be set to 0..32, but is -1"),
    ],
)
def test_a_failure_in_a_library_names_the_node(how, message):
    model = probe("Fail", threads=2, how=how)
    for _ in range(2):
        with pytest.raises(
            ingot.RunError, match=rf'node "test_plugins.py:\d+" \(Fail\).*{message}'
        ):
            seen_by(model)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("com.example.Above(x)", "expected a float as the attribute limit"),
        ("com.example.Median(x, x)", "takes 1 inputs, but has 2"),
        ("probe.NoType(x)", "the type of output 0"),
    ],
)
def test_a_failure_in_a_type_rule_names_the_node(node, message):
    source = build(f"m (float[n] x) => (float[n] y) {{ [odd] y = {node} }}")
    with pytest.raises(ingot.Error, match=f'node "odd".*{message}'):
        ingot.compile(source, plugins=[OPERATORS, PROBES])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x, r"output 0 is float32\[2,3\], but the type rule gave float32\[2\]"),
        (lambda x: x[0], r"output 0 is float32\[3\], but the type rule gave float32\[2\]"),
        (lambda x: np.zeros(2), r"output 0 is float64\[2\]"),
        (lambda x: (x, x), "gave 2 outputs"),
        (lambda x: None, "no dtype object"),
        (lambda x: {}["key"], "KeyError"),
    ],
)
def test_a_failure_in_python_names_the_node(function, message):
    wrong = ingot.operator("com.example.Median", types=median_type)(function)
    with pytest.raises(ingot.Error, match=f'node "middle".*{message}') as caught:
        seen_by(ingot.compile(MEDIAN, plugins=[wrong]))
    assert isinstance(caught.value.__cause__, KeyError) == (message == "KeyError")


@pytest.mark.parametrize(
    "use",
    [
        # The flow lets go of these failures under its lock, which `stats` takes with the GIL held.
        """flow = Flow(graph)
        assert isinstance(flow.submit({"x": -x}).result().error.__cause__, KeyError)
        for count in range(2, 30):
            flow.submit({"x": -x})
            while flow.stats()["model"].items < count: pass""",
        "flow = Flow(graph); flow.feed({'x': x})",
        "threading.Thread(target=model.run, args=[{'x': x}], daemon=True).start()",
    ],
    ids=["failures in a flow", "exit during a flow", "exit during a run"],
)
def test_a_function_on_another_thread_neither_hangs_nor_aborts_python(use, tmp_path):
    script = f"""if True:
        import sys, threading, time, ingot, numpy
        from ingot.flow import Flow, Graph
        @ingot.operator("probe.Endless")
        def endless(x):
            while x[0] > 0:
                time.sleep(0.001)
            raise KeyError
        model, x = ingot.compile(sys.argv[1], plugins=[endless]), numpy.ones(1, "f4")
        graph = Graph()
        graph.output(graph.add(model, graph.input()))
        {use}
        time.sleep(0.05)
    """
    path = tmp_path / "m.onnx"
    path.write_bytes(build("g (float[1] x) => (float[1] y) { y = probe.Endless(x) }"))
    assert subprocess.run([sys.executable, "-c", script, path], timeout=60).returncode == 0


def test_a_function_runs_on_the_callers_thread_and_can_be_interrupted():
    def interrupted(x):
        raise KeyboardInterrupt(threading.get_ident())

    plugin = ingot.operator("com.example.Median", types=median_type)(interrupted)
    with pytest.raises(KeyboardInterrupt, match=str(threading.get_ident())):
        ingot.compile(MEDIAN, plugins=[plugin], threads=2).run({"x": normal(500, 500)})


def test_several_outputs_with_several_bounded_axes():
    def types(x):
        corner = [ingot.AtMost(x.shape[0]), 2, ingot.AtMost(x.shape[2] + 1), x.shape[3]]
        return ingot.Type(x.dtype, corner), ingot.Type(np.int64, [])

    crop = ingot.operator("my.Crop", types=types)(lambda x: (x[1:, :, 2:], x.size))
    g = ingot.Graph(plugins=[crop])
    x = g.input("x", np.float32, [g.dim("n"), 2, g.dim("k"), 3])
    for name, value in zip("yz", g.op("my.Crop", x, outputs=2), strict=True):
        g.output(name, value)
    x = normal(4, 2, 5, 3)
    y, z = g.compile().run({"x": x}).values()
    assert_close(y, x[1:, :, 2:])
    assert z == x.size


def test_a_file_names_its_operators_and_checks_what_it_is_given(tmp_path):
    path = tmp_path / "m.ingot"
    ingot.compile(MEDIAN, plugins=[median]).save(path)
    with pytest.raises(ingot.Unsupported, match=r'com.example.Median version 1, for node "middle"'):
        ingot.load(path, plugins=[SNAKE])
    newer = ingot.operator(median.name, types=median_type, version=2)(median)
    with pytest.raises(ingot.InvalidArgument, match=r'node "middle".*version 1.*has 2'):
        ingot.load(path, plugins=[newer])
    with pytest.raises(ingot.InvalidArgument, match=r'node "middle".*other types'):
        ingot.load(path, plugins=[ingot.operator(median.name)(median)])
    with pytest.raises(ingot.Unsupported, match=r'com.example.Median .node "middle"'):
        ingot.compile(MEDIAN)


def compile_library(source, path):
    include = f"-I{ROOT / 'include'}"
    command = ["gcc", "-std=c23", "-shared", "-fPIC", include, "-xc", "-", "-o", path]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def test_a_library_that_is_no_plugin_of_this_version_is_refused(tmp_path):
    newer = "#include <ingot/plugin.h>\nconst ingot_plugin ingot_plugin_contents = {99};"
    for library, message in [
        (tmp_path / "absent.so", "absent.so"),
        (compile_library("int other;", tmp_path / "other.so"), "define ingot_plugin_contents"),
        (compile_library(newer, tmp_path / "newer.so"), "version 99 of the interface"),
    ]:
        with pytest.raises(ingot.Error, match=message):
            ingot.compile(MEDIAN, plugins=[library])


def test_a_rewrite_replaces_a_subgraph_unless_it_is_off():
    x = normal(9)
    for options, applies in [
        ({}, True),
        ({"disable": ["find-snake"]}, False),
        ({"opt": "none"}, False),
    ]:
        model = ingot.compile(SNAKY, plugins=[SNAKE], **options)
        assert ('com.example.Snake  # node "last"' in model.graph()) == applies
        assert ("Map" in model.graph()) != applies
        assert_close(model.run({"x": x})["y"], x + np.sin(x) ** 2)
    assert next(iter(ingot.rewrites(plugins=[SNAKE]))) == "find-snake"


def test_a_rewrite_cannot_break_the_graph(tmp_path):
    def compiled(function):
        source = build(f"m (float[n, n] x) => (float[n, n] y) {{ [odd] y = {function}(x) }}")
        ingot.compile(source, plugins=[PROBES]).save(tmp_path / "m.ingot")
        return ingot.load(tmp_path / "m.ingot")

    x = normal(3, 3) / 4
    assert_close(compiled("Sinh").run({"x": x})["y"], np.sinh(2 * x))
    assert_close(compiled("Atanh").run({"x": x})["y"], np.arctanh(x))
    assert_close(compiled("Transpose").run({"x": x})["y"], x)
    for function, message in [("Cosh", "is int64"), ("Asinh", "cannot read"), ("Acosh", "thrown")]:
        with pytest.raises(ingot.InvalidModel, match=f'node "odd".*rewrite misbehave.*{message}'):
            compiled(function)


def test_the_cache_tells_plugins_and_rewrites_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("INGOT_CACHE_SIZE", "1GB")
    monkeypatch.setenv("INGOT_CACHE_DIR", str(tmp_path))
    choices = [{}, {"plugins": [SNAKE]}, {"plugins": [SNAKE], "disable": ["find-snake"]}]
    for options in choices * 2:
        model = ingot.load(SNAKY, **options)
        assert ("Snake" in model.graph()) == (options is choices[1])
        assert_close(model.run({"x": [1]})["y"], np.float32([1 + np.sin(1) ** 2]))
    assert len(os.listdir(tmp_path)) == 3
    # Nothing tells whether a Python function has changed.
    ingot.load(MEDIAN, plugins=[median])
    assert len(os.listdir(tmp_path)) == 3


def test_the_command_line_takes_plugins_and_sees_them_change(tmp_path, monkeypatch):
    monkeypatch.setenv("INGOT_CACHE_SIZE", "1GB")
    monkeypatch.setenv("INGOT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    Path("m.onnx").write_bytes(MEDIAN)
    np.save("x.npy", normal(4, 5))
    shutil.copy(OPERATORS, "ops.so")
    assert run("ingot", "compile", "m.onnx", "-o", "m.ingot", "--plugin", "ops.so").returncode == 0
    assert 'node "middle"' in run("ingot", "run", "m.ingot", "x=x.npy").stderr
    for model in "m.ingot", "m.onnx":
        assert run("ingot", "run", model, "x=x.npy", "--plugin", "ops.so", "-o", model + "_").stdout
        assert_close(np.load(f"{model}_/y.npy"), median_answer(normal(4, 5)))

    source = (ROOT / "examples/extend/operators.c").read_text()
    compile_library(source.replace(".version = 1", ".version = 2"), "ops.so")
    assert run("ingot", "run", "m.onnx", "x=x.npy", "--plugin", "ops.so").returncode == 0
    assert "has 2" in run("ingot", "run", "m.ingot", "x=x.npy", "--plugin", "ops.so").stderr

    listed = run("ingot", "rewrites", "--plugin", SNAKE).stdout.splitlines()
    assert [line.split()[0] for line in listed] == list(ingot.rewrites(plugins=[SNAKE]))


def test_the_runtime_only_library_takes_plugins(tmp_path):
    ingot.compile(MEDIAN, plugins=[OPERATORS]).save(tmp_path / "m.ingot")
    library = ctypes.CDLL(BUILT.parents[1] / "lib/libingot-runtime.so")
    library.ingot_last_error.restype = ctypes.c_char_p
    option = (ctypes.c_char_p * 2)(b"plugin", bytes(OPERATORS))
    model = ctypes.c_void_p()

    def load(count):
        path, count = bytes(tmp_path / "m.ingot"), ctypes.c_size_t(count)
        return library.ingot_model_load_with(path, option, count, 1, ctypes.byref(model))

    assert load(0) != 0
    assert b'node "middle"' in library.ingot_last_error()
    assert load(1) == 0
    library.ingot_model_free(model)


def test_the_builder_in_cpp(tmp_path):
    done = run(BUILT / "ingot_graph_checks", OPERATORS, tmp_path / "m.ingot")
    answer, *errors = done.stdout.splitlines()
    assert (done.returncode, answer) == (0, "3")
    causes = [
        'node "graph_checks.cc:',
        "another graph",
        "another graph",
        "17",
        "28 bytes",
        "integers",
    ]
    for error, cause in zip(errors, causes, strict=True):
        assert cause in error


def test_the_example_of_a_python_operator():
    done = run(sys.executable, ROOT / "examples/extend/python_operator.py")
    assert done.stdout == "[30. 40. 50.]\n"
