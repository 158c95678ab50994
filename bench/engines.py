"""The engines behind one interface, held to a given precision and number of threads."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from bench.tensors import Tensors

Shapes = dict[str, tuple[int, ...]]


class Engine(ABC):
    """Construction imports the library, so that this is not counted as part of a load."""

    package: ClassVar[str]
    precision: ClassVar[str] = "f32"
    run: Callable[[Tensors], Any]  # set by `load`: the library's own call, which is what is timed

    def __init__(self, cache: Path | None = None) -> None:
        """With a `cache` folder, a peer keeps the model that it has optimised there."""
        self._cache = cache
        self.library: Any = import_module(self.package)

    def version(self) -> str:
        return str(getattr(self.library, "__version__", "")).partition("-")[0]

    @abstractmethod
    def load(self, path: Path, threads: int, shapes: Shapes | None = None) -> None:
        """`shapes` is a promise that every run has these input shapes."""

    @abstractmethod
    def outputs(self, inputs: Tensors) -> Tensors: ...


class Ingot(Engine):
    package = "ingot"

    def load(self, path: Path, threads: int, shapes: Shapes | None = None) -> None:
        options = {} if self.precision == "f32" else {"precision": self.precision}
        self.run = self.library.load(str(path), threads=threads, cache=False, **options).run

    def outputs(self, inputs: Tensors) -> Tensors:
        return dict(self.run(inputs))

    def compile(self, source: Path, destination: Path) -> None:
        self.library.compile(str(source)).save(str(destination))

    def instruction_set(self) -> str:
        return str(self.library.instruction_set())

    def peak_gflops(self, threads: int) -> float:
        return float(self.library.peak_gflops(threads))


class IngotFast(Ingot):
    precision = "fast"


class OnnxRuntime(Engine):
    package = "onnxruntime"

    def load(self, path: Path, threads: int, shapes: Shapes | None = None) -> None:
        options = self.library.SessionOptions()
        options.graph_optimization_level = self.library.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        if self._cache and (self._cache / "optimised.onnx").exists():
            path = self._cache / "optimised.onnx"
            options.graph_optimization_level = self.library.GraphOptimizationLevel.ORT_DISABLE_ALL
        elif self._cache:
            options.optimized_model_filepath = str(self._cache / "optimised.onnx")
            options.add_session_config_entry(
                "session.optimized_model_external_initializers_file_name", "optimised.data"
            )
        session = self.library.InferenceSession(path, options, ["CPUExecutionProvider"])
        self._names = [output.name for output in session.get_outputs()]
        self.run = partial(session.run, self._names)

    def outputs(self, inputs: Tensors) -> Tensors:
        return dict(zip(self._names, self.run(inputs), strict=True))


class OpenVino(Engine):
    package = "openvino"

    def __init__(self, cache: Path | None = None) -> None:
        # The model converter sends telemetry when imported, and openvino does well without it.
        sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
        super().__init__(cache)
        self._core = self.library.Core()
        self._core.get_versions("CPU")  # loads the CPU plug-in, which is part of the import

    def load(self, path: Path, threads: int, shapes: Shapes | None = None) -> None:
        # Given a path, it finds a model in its cache without reading the ONNX file.
        model: Any = path if self._cache else self._core.read_model(path)
        if self._cache:
            self._core.set_property({"CACHE_DIR": str(self._cache)})
        elif shapes and model.is_dynamic():
            model.reshape({name: self.library.PartialShape(list(s)) for name, s in shapes.items()})
        settings = {
            "INFERENCE_PRECISION_HINT": self.precision,  # the default is bf16 where the CPU has it
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads,
        }
        compiled = self._core.compile_model(model, "CPU", settings)
        precision = compiled.get_property("INFERENCE_PRECISION_HINT")
        if precision != getattr(self.library.Type, self.precision):
            raise RuntimeError(f"OpenVINO chose {precision} instead of {self.precision}")
        # Sharing spares it the copies of inputs and outputs that the others do not make either.
        self.run = partial(
            compiled.create_infer_request().infer, share_inputs=True, share_outputs=True
        )

    def outputs(self, inputs: Tensors) -> Tensors:
        return {port.any_name: value.copy() for port, value in self.run(inputs).items()}


class OpenVinoBf16(OpenVino):
    precision = "bf16"


INGOT = "ingot"
INGOT_SAVED = "ingot-saved"  # the same engine, given a compiled file in place of the ONNX one
INGOT_FAST = "ingot-fast"
OPENVINO_BF16 = "openvino-bf16"
PEERS = ("onnxruntime", "openvino")

ENGINES: dict[str, type[Engine]] = {
    INGOT: Ingot,
    INGOT_SAVED: Ingot,
    "onnxruntime": OnnxRuntime,
    "openvino": OpenVino,
    INGOT_FAST: IngotFast,
    OPENVINO_BF16: OpenVinoBf16,
}


def hold_to_avx2(engines: list[str]) -> list[str]:
    """Limits the processes that start from now on, and returns the engines that can be limited."""
    os.environ.update(INGOT_ISA="avx2", ONEDNN_MAX_CPU_ISA="AVX2")
    return [engine for engine in engines if ENGINES[engine] is not OnnxRuntime]


def reference_outputs(path: Path, samples: list[Tensors]) -> list[Tensors]:
    engine = OnnxRuntime()
    engine.load(path, threads=1)
    return [engine.outputs(sample) for sample in samples]
