"""Runs the checks of tests/c, and builds the examples against the installed library."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from small_models import BODY, HEAD, HISTORY, TOTAL, mlp, mlp_answer, normal

import ingot

BUILD = Path(ingot.__file__).parents[2]
EXAMPLES = Path(__file__).parents[2] / "examples"

CHECKS = "files report workspace bindings allocations weights state growth budget threads"


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.parametrize("check", CHECKS.split())
def test_capability(tmp_path, check):
    (tmp_path / "mlp.onnx").write_bytes(mlp())
    (tmp_path / "total.onnx").write_bytes(TOTAL)
    (tmp_path / "history.onnx").write_bytes(HISTORY)
    x = normal(256, 24)
    for name, array in {"x": x, "y": mlp_answer(x), "body": BODY, "head": HEAD}.items():
        array.tofile(tmp_path / name)
    assert output_of(BUILD / "tests/c/ingot_c_checks", check, cwd=tmp_path) == "passed\n"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    output_of("cmake", "--install", BUILD, "--prefix", folder, "--strip")
    return folder


def test_the_runtime_library_is_small_and_has_no_compiler(prefix):
    (library,) = prefix.glob("lib*/libingot-runtime.so")
    assert library.stat().st_size < 5e6
    assert not any(name in output_of("ldd", library) for name in ("onnx", "protobuf"))


@pytest.mark.parametrize(
    ("header", "standard"),
    [("ingot.h", "c99"), ("plugin.h", "c99"), ("ingot.hpp", "c++20"), ("graph.hpp", "c++20")],
)
def test_older_programs_can_include_the_headers(prefix, header, standard):
    options = [f"-std={standard}", "-pedantic-errors", "-fsyntax-only", f"-I{prefix}/include"]
    language = "-x" + standard.rstrip("0123456789")
    assert output_of("gcc", *options, language, "-include", f"ingot/{header}", os.devnull) == ""


def build_outside(example, prefix, tmp_path):
    source = shutil.copytree(EXAMPLES / example, tmp_path / "source")
    tools = {**os.environ, "CC": "gcc", "CXX": "g++"}
    output_of(
        "cmake", source, "-B", tmp_path, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", env=tools
    )
    output_of("ninja", "-C", tmp_path)
    return source


def test_the_examples_build_outside_the_tree(prefix, tmp_path):
    source = build_outside("embed", prefix, tmp_path)

    (description,) = prefix.glob("lib*/pkgconfig/ingot-runtime.pc")
    flags = shlex.split(output_of("pkgconf", "--cflags", "--libs", description))
    rpath = f"-Wl,-rpath,{description.parents[1]}"
    output_of("gcc", "-std=c23", source / "classify.c", *flags, rpath, "-o", tmp_path / "by_flags")

    model = ingot.compile(EXAMPLES / "digits/digits.onnx", dims={"batch": 1})
    model.save(tmp_path / "digits.ingot")
    stroke = np.zeros((1, 1, 8, 8), np.float32)
    stroke[..., 3:5] = 1
    digit = model.run({"image": stroke})["probabilities"].argmax()
    for program in ("classify_c", "classify_cpp", "pipeline", "by_flags"):
        assert output_of(tmp_path / program, tmp_path / "digits.ingot") == f"{digit}\n"


def test_the_extending_examples_build_outside_the_tree(prefix, tmp_path):
    build_outside("extend", prefix, tmp_path)
    *numbers, error = output_of(tmp_path / "build_graph").splitlines()
    assert numbers == ["-4", "-3", "-1", "2"]
    assert error.startswith('node "build_graph.cc:20" (Add)')
    assert "libingot" not in output_of("ldd", tmp_path / "libsnake.so")
    assert "find-snake" in ingot.rewrites(plugins=[tmp_path / "libsnake.so"])
