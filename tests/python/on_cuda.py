"""With `pytest -p on_cuda`, tests of results compile for CUDA.

Each run is made twice, so that both the launches and the graph that is captured from them count.
"""

import gpu
import pytest

from ingot import _model


@pytest.fixture(autouse=True)
def on_cuda(monkeypatch):
    native_options, run = _model.native_options, _model.Model.run

    def twice(model, inputs, out=None):
        first = run(model, inputs, out)
        if "Random" in model.graph():
            return first
        second = run(model, inputs, out)
        for name, value in first.items():
            assert not hasattr(value, "tobytes") or value.tobytes() == second[name].tobytes(), name
        return second

    monkeypatch.setattr(
        _model, "native_options", lambda options: native_options({**options, "device": "cuda"})
    )
    monkeypatch.setattr(_model.Model, "run", twice)
    with gpu.plugged_in():
        yield
