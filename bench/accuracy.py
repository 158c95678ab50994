"""The error of Ingot and of ONNX Runtime against the PyTorch module in double precision."""

import sys

from bench.engines import Engine, Ingot, OnnxRuntime
from bench.isolation import Isolated
from bench.report import table
from bench.rows import GROUPS, ROWS, Row
from bench.tensors import TOLERANCE, Tensors, relative_error

# The rows whose trained weights exist as a PyTorch module.
TRAINED = {name: ROWS[name] for name in (*GROUPS["core"], "vit-b16", "whisper-decoder")}


def _largest_error(kind: type[Engine], row: Row, expected: Tensors) -> float:
    with Isolated(kind) as engine:
        engine.call(kind.load, row.model.path, threads=2)
        outputs = engine.call(kind.outputs, row.sample())
    return max(relative_error(array, expected[name]) for name, array in outputs.items())


def measure_accuracy(rows: list[Row]) -> bool:
    """Prints a table, and returns whether Ingot is within the tolerance on every row."""
    # Imported late: torch takes seconds to load.
    from bench.export.recipes import network_of

    errors = {}
    for row in rows:
        print(row.name, file=sys.stderr, flush=True)
        row.model.ensure_cached()
        expected = network_of(row.model).float64_outputs(row.sample())
        errors[row.name] = [_largest_error(kind, row, expected) for kind in (Ingot, OnnxRuntime)]
    lines = ([name, *(f"{error:.1e}" for error in pair)] for name, pair in errors.items())
    print("The relative L2 error of the worst output, against PyTorch in float64.\n")
    print(table([["Row", Ingot.package, OnnxRuntime.package], *lines]))
    return all(ours <= TOLERANCE for ours, _ in errors.values())
