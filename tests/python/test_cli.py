import json
import resource
import shlex
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from small_models import BODY, HEAD, TOTAL, assert_close, build, mlp, mlp_answer, normal

X = normal(3, 24)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.onnx").write_bytes(mlp())
    np.save("x.npy", X)


def ingot(line, status=0, **options):
    done = subprocess.run(["ingot", *shlex.split(line)], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


@pytest.mark.parametrize("model", ["m.onnx", "m.ingot"])
def test_compiles_and_runs(model):
    ingot("compile m.onnx -o m.ingot --dim batch=1..32 --precision f32 --device cpu")
    assert "float32[3,20]" in ingot(f"run {model} x=x.npy -o out/")
    assert_close(np.load("out/y.npy"), mlp_answer(X))


@pytest.mark.parametrize("array", [np.asfortranarray(X), X.astype(">f4"), X[:0]])
def test_reads_every_form_that_numpy_writes(array):
    np.save("a=b.npy", array)
    np.savez("all.npz", x=array)
    for inputs in ("x=a=b.npy", "all.npz"):
        ingot(f"run m.onnx {inputs} -o out")
        assert_close(np.load("out/y.npy"), mlp_answer(array))


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_reads_later_versions_of_npy(version):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, np.asfortranarray(X.astype(">f4")), version)
    ingot("run m.onnx x=x.npy -o out")
    assert_close(np.load("out/y.npy"), mlp_answer(X))


def test_paths_may_have_spaces_and_accents():
    folder = Path("mes modèles")
    folder.mkdir()
    external = {"save_as_external_data": True, "location": "poids été.bin", "size_threshold": 0}
    onnx.save(onnx.load("m.onnx"), folder / "é 1.onnx", **external)
    np.save(folder / "entrée x.npy", X)
    ingot("compile 'mes modèles/é 1.onnx' -o 'mes modèles/é 1.ingot'")
    ingot("run 'mes modèles/é 1.ingot' 'x=mes modèles/entrée x.npy' -o 'résultat 1'")
    assert_close(np.load("résultat 1/y.npy"), mlp_answer(X))


@pytest.mark.parametrize("name", ["m.onnx", "m.data", "x.npy"])
def test_a_git_lfs_pointer_is_named(name):
    onnx.save(onnx.load("m.onnx"), "m.onnx", save_as_external_data=True, location="m.data")
    Path(name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0a\nsize 9\n")
    assert f"{name} is a Git LFS pointer" in ingot("run m.onnx x=x.npy", status=1)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float16", "float64"])
def test_scalars_of_each_dtype_pass_through(dtype):
    name = dtype.replace("float64", "double")
    Path("m.onnx").write_bytes(build(f"g ({name} x) => ({name} y) {{ y = Identity(x) }}"))
    np.save("x.npy", np.ones((), dtype))
    ingot("run m.onnx x=x.npy -o out")
    np.testing.assert_array_equal(np.load("out/y.npy"), np.ones((), dtype), strict=True)


def test_names_cannot_steer_or_share_files(tmp_path):
    names = ["../up", f"{tmp_path}/abs", "a/b", "a:b", "a_b", "A_B", "a_b-2", "..", "-f", "n" * 300]
    values = {
        name: helper.make_tensor("", TensorProto.INT64, [], [i]) for i, name in enumerate(names)
    }
    nodes = [helper.make_node("Constant", [], [name], value=v) for name, v in values.items()]
    outputs = [helper.make_tensor_value_info(name, TensorProto.INT64, []) for name in names]
    model = helper.make_model(helper.make_graph(nodes, "g", [], outputs))
    Path("m.onnx").write_bytes(model.SerializeToString())

    files = [Path(line.split()[-1]) for line in ingot("run m.onnx -o out").splitlines()]
    assert [int(np.load(file)) for file in files] == list(range(len(names)))
    assert sorted(files) == sorted(Path("out").iterdir())
    assert len({file.name.lower() for file in files}) == len(names)
    assert files[names.index("a_b")].name == "a_b.npy"
    assert {path.name for path in tmp_path.iterdir()} == {"m.onnx", "x.npy", "out"}


def test_info():
    ingot("compile m.onnx -o m.ingot --shape x=2..8,24")
    text = ingot("info m.ingot")
    assert all(part in text for part in ("float32[x[0]=2..8,24]", "lower bound", "without reuse"))
    text = "g (float[batch] x) => (y) { a = Softmax(x)  y = Softmax(a) }"
    Path("unbounded.onnx").write_bytes(build(text))
    assert "grows with batch" in ingot("info unbounded.onnx")
    assert "MatMul" in ingot("info m.ingot --graph")

    top, given = (json.loads(ingot(f"info m.ingot --json {s}")) for s in ("", "--shape x=2,24"))
    assert (top["inputs"][0]["range"], top["inputs"][0]["nbytes"]) == ([[2, 8], [24, 24]], 768)
    assert (given["outputs"][0]["shape"], given["outputs"][0]["nbytes"]) == ([2, 20], 160)
    assert given["memory"]["workspace"]["nbytes"] < top["memory"]["workspace"]["nbytes"]


def test_bench():
    assert "float32[3,24]" in ingot("bench m.onnx x=x.npy --seconds 0")
    ingot("compile m.onnx -o m.ingot")
    text = ingot("bench m.ingot --shape x=50,24 --threads 2 --profile --seconds 0.01")
    assert all(part in text for part in ("float32[50,24]", "[50,20]", "GFLOP/s", "median"))


def test_binds_weights_and_sets_states_from_files():
    ingot("compile m.onnx -o m.ingot --unbound head")
    np.save("head.npy", -HEAD)
    ingot("run m.ingot x=x.npy head=head.npy -o out")
    assert_close(np.load("out/y.npy"), mlp_answer(X, BODY, -HEAD))

    Path("m.onnx").write_bytes(TOTAL)
    np.save("x.npy", np.float32([[1, 2]]))
    ingot("run m.onnx --state sum=new_sum x=x.npy sum=x.npy -o out")
    assert np.load("out/new_sum.npy").tolist() == [[2, 4]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run m.onnx", '"x" is missing'),
        ("run m.onnx z=x.npy", 'no input "z"'),
        ("run m.onnx x.npy", "expected NAME=FILE.npy"),
        ("run m.onnx x=x.npy x=x.npy", "given twice"),
        ("run m.onnx x=m.onnx", "m.onnx: this is not a .npy file"),
        ("run m.onnx x=cut.npy", "cut.npy: the file is cut short"),
        ("run m.onnx x=double.npy", "float64"),
        ("run m.onnx x=x.npy -o x.npy", "x.npy"),
        ("info missing.onnx", "cannot open missing.onnx"),
        ("info x.npy", "ONNX"),
        ("compile m.onnx -o m.onnx", "would replace the model"),
        ("compile m.onnx -o no/m.ingot", "cannot write no/m.ingot"),
        ("compile m.onnx -o m.ingot --precision f16", "expected f32 or fast"),
        ("compile m.onnx -o m.ingot --device tpu", "expected cpu or cuda"),
        ("compile m.onnx -o m.ingot --dim batch", "expected NAME=LOW..HIGH"),
        ("compile m.onnx -o m.ingot --dim batch=8..2", "empty"),
        ("compile m.onnx -o m.ingot --shape x=-1,24", 'got "-1"'),
        ("compile m.onnx -o m.ingot --max-workspace 3.5", "64MiB"),
        ("bench m.onnx --threads -2", "threads"),
    ],
)
def test_errors_name_their_cause(line, message):
    np.save("double.npy", X.astype(np.float64))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    assert message in ingot(line, status=1)


def test_a_failed_compile_leaves_the_old_file_whole(tmp_path):
    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    Path("m.ingot").write_text("old")
    ingot("compile m.onnx -o m.ingot --shape x=1,23", status=1)
    assert "cannot write" in ingot("compile m.onnx -o m.ingot", status=1, preexec_fn=fill_the_disk)
    assert Path("m.ingot").read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"m.onnx", "x.npy", "m.ingot"}
