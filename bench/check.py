"""Compares Ingot with ONNX Runtime through Python and the CLI, from ONNX and from a saved file."""

import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench.engines import Ingot, reference_outputs
from bench.isolation import TIMEOUT_SECONDS, EngineError, Isolated
from bench.tensors import MismatchError, Tensors, read_tensors, require_close
from bench.zoo import ExportError, Model

_THREADS = 2

# Takes a model file, samples and an empty folder, and returns the outputs for each sample.
Route = Callable[[Path, list[Tensors], Path], list[Tensors]]


def _python(model: Path, samples: list[Tensors], folder: Path) -> list[Tensors]:
    with Isolated(Ingot) as ingot:
        ingot.call(Ingot.load, model, _THREADS)
        return [ingot.call(Ingot.outputs, sample) for sample in samples]


def _python_saved(model: Path, samples: list[Tensors], folder: Path) -> list[Tensors]:
    with Isolated(Ingot) as ingot:
        ingot.call(Ingot.compile, model, folder / "model.ingot")
    return _python(folder / "model.ingot", samples, folder)


def run_command(*arguments: str | Path) -> str:
    try:
        done = subprocess.run(
            ["ingot", *arguments], capture_output=True, text=True, timeout=TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise EngineError(error) from error
    if done.returncode != 0:
        raise EngineError(f"exit status {done.returncode}: {done.stderr}")
    return done.stdout


def input_arguments(sample: Tensors, folder: Path) -> list[str]:
    """Writes the sample into the folder, and names its files as the CLI wants them."""
    for index, array in enumerate(sample.values()):
        np.save(folder / f"{index}.npy", array)
    return [f"{name}={folder}/{index}.npy" for index, name in enumerate(sample)]


def _cli_once(model: Path, sample: Tensors, folder: Path) -> Tensors:
    folder.mkdir()
    out = folder / "out"
    run_command("run", model, *input_arguments(sample, folder), "-o", f"{out}/")
    return {str(f.relative_to(out).with_suffix("")): np.load(f) for f in out.rglob("*.npy")}


def _cli(model: Path, samples: list[Tensors], folder: Path) -> list[Tensors]:
    return [_cli_once(model, sample, folder / str(i)) for i, sample in enumerate(samples)]


def _cli_saved(model: Path, samples: list[Tensors], folder: Path) -> list[Tensors]:
    run_command("compile", model, "-o", folder / "model.ingot")
    return _cli(folder / "model.ingot", samples, folder)


_ROUTES: dict[str, Route] = {
    "python": _python,
    "python-saved": _python_saved,
    "cli": _cli,
    "cli-saved": _cli_saved,
}


def _with_plain_names(outputs: Tensors) -> Tensors:
    """A name such as `scope/y:0` cannot keep its punctuation as the name of a file."""
    return {re.sub(r"\W", "_", name): array for name, array in outputs.items()}


def _largest_error(
    route: Route, model: Model, samples: list[Tensors], expected: list[Tensors]
) -> float:
    with TemporaryDirectory() as folder:
        actual = route(model.path, samples, Path(folder))
    return max(
        require_close(_with_plain_names(got), _with_plain_names(want))
        for got, want in zip(actual, expected, strict=True)
    )


def _check_model(model: Model) -> tuple[bool, str]:
    try:
        model.ensure_cached()
    except ExportError as error:
        return False, str(error)
    samples = [read_tensors(model.sample_path(label)) for label in model.samples]
    expected = reference_outputs(model.path, samples)
    errors = []
    routes_by_failure: dict[str, list[str]] = {}
    for name, route in _ROUTES.items():
        try:
            errors.append(f"{name} {_largest_error(route, model, samples, expected):.1e}")
        except (EngineError, MismatchError) as error:
            routes_by_failure.setdefault(" ".join(str(error).split()), []).append(name)
    failures = [f"{', '.join(names)}: {reason}" for reason, names in routes_by_failure.items()]
    return not failures, "; ".join(errors + failures)


def check(models: list[Model]) -> bool:
    """Prints a line for each model, and returns whether all passed."""
    width = max(len(model.name) for model in models)
    passes = 0
    for model in models:
        passed, details = _check_model(model)
        print(f"{'ok' if passed else 'FAIL':4} {model.name:{width}}  {details}", flush=True)
        passes += passed
    print(f"{passes} of {len(models)} passed")
    return passes == len(models)
