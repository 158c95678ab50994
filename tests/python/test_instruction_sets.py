"""Every instruction set gives right results, also from a file compiled for a better one."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from oracles import compiled, normal, unoptimised_onnxruntime
from test_precision import NETWORKS, relative_error

import ingot

LESSER = {"avx512": ["avx512", "avx2", "baseline"], "avx2": ["baseline"]}
OTHERS = LESSER.get(ingot.instruction_set().split("-")[0], [])


@pytest.mark.parametrize("isa", [ingot.instruction_set(), *OTHERS])
def test_large_operators_agree_with_onnxruntime(isa):
    script = Path(__file__).with_name("large_operators.py")
    subprocess.run([sys.executable, script], env=os.environ | {"INGOT_ISA": isa}, check=True)


@pytest.mark.parametrize("isa", OTHERS)
@pytest.mark.parametrize(
    ("name", "options", "error"),
    [
        ("cnn", {}, 1e-5),
        ("mlp", {}, 1e-5),
        ("cnn", {"precision": "fast"}, 1e-3),
        ("mlp", {"precision": "fast"}, 1e-3),
        ("mlp", {"weights": "int8"}, 0.012),
        ("mlp", {"weights": "int4"}, 0.15),
    ],
)
def test_a_file_runs_on_lesser_kernels(isa, name, options, error, tmp_path):
    build, shape = NETWORKS[name]
    x = normal(3, *shape)
    np.save(tmp_path / "x.npy", x)
    compiled(build(), **options).save(tmp_path / "m.ingot")
    command = ["ingot", "run", "m.ingot", "x=x.npy", "-o", "."]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"INGOT_ISA": isa}, check=True)
    (expected,) = unoptimised_onnxruntime(build(), {"x": x})
    assert relative_error(np.load(tmp_path / "y.npy"), expected) < error
