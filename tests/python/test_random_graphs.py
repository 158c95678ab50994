"""Rewrites never change a result.

INGOT_SEEDS=1000..50000 tries those seeds instead of the first few hundred.
"""

import os

import numpy as np
import onnx
import pytest
from oracles import assert_same, compiled
from random_graphs import RandomGraph

import ingot

SEEDS = range(*map(int, os.environ.get("INGOT_SEEDS", "0..500").split("..")))


@pytest.mark.parametrize("seed", SEEDS)
def test_optimised_plain_and_reference_agree(seed):
    model, feeds = RandomGraph(seed).model()
    print(onnx.printer.to_text(model.graph).split("\n{\n")[-1])
    plain, optimised = compiled(model, opt="none"), compiled(model, threads=1 + seed % 2)
    for inputs, expected in feeds:
        before, after = plain.run(inputs), optimised.run(inputs)
        for name, value in expected.items():
            atol = 1e-4 * max(1, np.abs(value).max())
            assert_same(before[name], value, atol=atol, where=f"{name} without rewrites")
            assert_same(after[name], value, atol=atol, where=f"{name} with rewrites")
            assert_same(after[name], before[name], atol=atol, where=f"{name} with and without")


@pytest.mark.parametrize("name", ingot.rewrites())
def test_no_rewrite_is_needed(name):
    for seed in SEEDS[:20]:
        model, [(inputs, expected), *_] = RandomGraph(seed).model()
        actual = compiled(model, disable=[name]).run(inputs)
        for output, value in expected.items():
            atol = 1e-4 * max(1, np.abs(value).max())
            assert_same(actual[output], value, atol=atol, where=f"{output} of seed {seed}")
