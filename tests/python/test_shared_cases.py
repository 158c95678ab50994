"""The optimiser stress cases that are kept outside the repository."""

import os
from pathlib import Path

import onnx
import pytest
from onnx import numpy_helper
from oracles import assert_same

import ingot

SHARED = Path(os.environ.get("INGOT_SHARED", Path(__file__).parents[3] / "shared"))
MODELS = sorted(SHARED.glob("cases/*/model.onnx"))


def tensors(folder, pattern):
    protos = map(onnx.load_tensor, folder.glob(pattern))
    return {proto.name: numpy_helper.to_array(proto) for proto in protos}


@pytest.mark.parametrize("path", MODELS, ids=[path.parent.name for path in MODELS])
def test_case(path):
    model = ingot.load(path, cache=False)
    for folder in sorted(path.parent.glob("test_data_set_*")):
        actual, expected = model.run(tensors(folder, "input_*.pb")), tensors(folder, "output_*.pb")
        assert actual.keys() == expected.keys()
        for name, value in expected.items():
            assert_same(actual[name], value, where=f"{folder.name}: {name}")
