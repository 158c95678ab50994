"""The part of onnxruntime's interface that applications use, on Ingot."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from itertools import zip_longest
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np

from ingot import _errors, _native
from ingot._arrays import Array, adopt
from ingot._describe import Part, Port
from ingot._device import DeviceTensor
from ingot._errors import InvalidArgument, Unsupported
from ingot._model import load

# The release of onnxruntime whose interface this follows: packages compare it with their minimum.
__version__ = "1.26.0"

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass
class SessionOptions:
    """The first two options and the free dimensions apply. The others only tune onnxruntime."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict)
    _dims: dict[str, int] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise InvalidArgument(f"the session options have no entry {key}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        self._dims[name] = value

    def register_custom_ops_library(self, path: str) -> None:
        raise Unsupported(f"cannot load {path}: Ingot does not run onnxruntime's custom operators")


@dataclass
class RunOptions:
    """`terminate` refuses runs that start later, and does not stop one that is under way."""

    terminate: bool = False
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


class ModelMetadata(NamedTuple):
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def _require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise Unsupported(
            f"an OrtValue cannot be on {device_type}: bind that memory by its address"
        )


def _dtype(element_type: Any) -> np.dtype[Any]:
    """Takes a numpy type, or the number that ONNX has for one."""
    codes = ["f4", "u1", "i1", "u2", "i2", "i4", "i8", "O", "?", "f2", "f8", "u4", "u8"]
    dtype: np.dtype[Any] = np.dtype(dict(enumerate(codes, 1)).get(element_type, element_type))
    return dtype


def _memory_at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    class Memory:
        def __init__(self) -> None:
            self.__array_interface__ = {
                "version": 3,
                "data": (address, False),
                "shape": tuple(shape),
                "typestr": _dtype(element_type).str,
            }

    if not address:
        if 0 not in shape:
            raise InvalidArgument(f"expected the address of a buffer for {shape}, got {address}")
        return np.empty(shape, _dtype(element_type))
    return np.asarray(Memory())


def _bound(
    device_type: str, address: int, element_type: Any, shape: Sequence[int]
) -> Array | DeviceTensor:
    if device_type.lower() == "cuda":
        return DeviceTensor(address, _dtype(element_type), shape)
    _require_cpu(device_type)
    return _memory_at(address, element_type, shape)


class OrtValue:
    """A tensor on the CPU, which shares the memory of the array that it was made from."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        _require_cpu(device_type)
        return cls(adopt("value", numpy_obj))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        _require_cpu(device_type)
        return cls(np.empty(shape, _dtype(element_type)))

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def data_type(self) -> str:
        name = self._array.dtype.name
        return "tensor({})".format({"float32": "float", "float64": "double"}.get(name, name))

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return isinstance(self._array, np.ndarray)

    def has_value(self) -> bool:
        return self._array is not None

    def update_inplace(self, values: Array) -> None:
        np.copyto(self._array, values, casting="no")

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()


class IOBinding:
    def __init__(self, session: "InferenceSession") -> None:
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, Array | DeviceTensor | None] = {}
        self._results: list[Any] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue.numpy()

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self._inputs[name] = _bound(device_type, buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue.numpy()

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] = (),
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            _require_cpu(device_type)
            self._outputs[name] = None
        else:
            self._outputs[name] = _bound(device_type, buffer_ptr, element_type, shape)

    def _results_on_cpu(self) -> list[Any]:
        if any(isinstance(result, DeviceTensor) for result in self._results):
            _require_cpu("cuda")
        return self._results

    def get_outputs(self) -> list[OrtValue]:
        return [OrtValue(result) for result in self._results_on_cpu()]

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [result.copy() for result in self._results_on_cpu()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """A run has waited for all its work."""

    synchronize_outputs = synchronize_inputs


def _copies_of_shared(inputs: dict[str, Any], out: dict[str, Any]) -> dict[str, Array]:
    """Of the inputs on the CPU that overlap an output."""
    written = [array for array in out.values() if not isinstance(array, DeviceTensor)]
    return {
        name: np.array(value)
        for name, value in inputs.items()
        if not isinstance(value, DeviceTensor)
        and any(np.may_share_memory(value, array) for array in written)
    }


def _node_args(ports: list[Any]) -> list[NodeArg]:
    wholes = (port for port in map(Port._make, ports) if port.part <= Part.ELEMENTS)
    return [NodeArg(p.name, p.type, [] if "seq(" in p.type else p.shape or []) for p in wholes]


def _first_available(providers: Any, provider_options: Sequence[Mapping[str, Any]] | None) -> str:
    listed = [providers] if isinstance(providers, str) else providers or [_CPU]
    reason = f"Ingot has {_CPU} and {_CUDA}"
    for item, given in zip_longest(listed, (provider_options or [])[: len(listed)]):
        name, options = (item, given or {}) if isinstance(item, str) else item
        if name == _CPU:
            return _CPU
        if name != _CUDA:
            continue
        if int(options.get("device_id", 0)) != 0 or "user_compute_stream" in options:
            reason = f"{_CUDA} takes only device_id 0, and no user_compute_stream"
            continue
        try:
            _native.require_gpu()
            return _CUDA
        except Unsupported as error:
            reason = str(error)
    raise Unsupported(f"none of the providers {list(listed)} is available: {reason}")


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **_: Any,
    ) -> None:
        self._source = path_or_bytes
        self._options = sess_options or SessionOptions()
        self._open(_first_available(providers, provider_options))

    def _open(self, provider: str) -> None:
        options = self._options
        optimizes = options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL
        open_model = partial(
            load,
            self._source,
            options.intra_op_num_threads,
            opt="all" if optimizes else "none",
            device="cuda" if provider == _CUDA else "cpu",
        )
        self._model = open_model()
        self._inputs, self._outputs, self._frozen = map(_node_args, self._model._native.ports())
        named = {dim for arg in self._inputs for dim in arg.shape}
        if dims := {name: size for name, size in options._dims.items() if name in named}:
            self._model = open_model(dims=dims)
            for arg in self._inputs + self._outputs:
                arg.shape[:] = [dims.get(str(dim), dim) for dim in arg.shape]
        self._provider = provider
        self._output_names = [output.name for output in self._outputs]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        return self._run(output_names, input_feed, None, run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        inputs = {name: value.numpy() for name, value in input_dict_ort_values.items()}
        return [OrtValue(output) for output in self.run(output_names, inputs, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        out = {name: array for name, array in iobinding._outputs.items() if array is not None}
        names, inputs = list(iobinding._outputs), iobinding._inputs
        try:
            iobinding._results = self._run(names, inputs, out, run_options)
        except InvalidArgument:
            # onnxruntime lets an output share memory with an input, as a cache in place does.
            if not (copies := _copies_of_shared(inputs, out)):
                raise
            iobinding._results = self._run(names, inputs | copies, out, run_options)

    def _run(
        self,
        names: Sequence[str] | None,
        inputs: Mapping[str, Any],
        out: Mapping[str, Any] | None,
        options: RunOptions | None,
    ) -> list[Any]:
        if options is not None and options.terminate:
            raise _errors.RunError("the run options ask to terminate")
        outputs = self._model.run(inputs, out)
        try:
            return [outputs[name] for name in names or self._output_names]
        except KeyError as error:
            raise InvalidArgument(
                f"the model has no output {error}: its outputs are {self._output_names}"
            ) from None

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._frozen)

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(*self._model._native.metadata())

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {self._provider: {}, _CPU: {}}

    def set_providers(
        self,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        if (provider := _first_available(providers, provider_options)) != self._provider:
            self._open(provider)

    def disable_fallback(self) -> None:
        """A session keeps the provider that it has."""

    enable_fallback = disable_fallback


def get_available_providers() -> list[str]:
    """Packages pass this list to their sessions, and CUDA is only for those who name it."""
    return [_CPU]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def set_default_logger_severity(level: int) -> None:
    """Ingot writes no log."""


set_default_logger_verbosity = set_default_logger_severity


def disable_telemetry_events() -> None:
    """Ingot sends no telemetry."""


def install() -> None:
    """Makes `import onnxruntime` give this module. Call it before importing what uses that."""
    this = sys.modules[__name__]
    if sys.modules.setdefault("onnxruntime", this) is not this:
        raise _errors.Error("onnxruntime is already imported: call ingot.ort.install() earlier")
    # Packages reach into these for types and errors.
    errors = {
        "Fail": _errors.Error,
        "InvalidArgument": InvalidArgument,
        "InvalidGraph": _errors.InvalidModel,
        "InvalidProtobuf": _errors.InvalidModel,
        "NoSuchFile": _errors.IoError,
        "NotImplemented": Unsupported,
        "RuntimeException": _errors.RunError,
    }
    public = {name: value for name, value in vars(this).items() if not name.startswith("_")}
    capi = sys.modules["onnxruntime.capi"] = vars(this)["capi"] = ModuleType("onnxruntime.capi")
    for name in ("onnxruntime_pybind11_state", "_pybind_state", "onnxruntime_inference_collection"):
        module = ModuleType(f"onnxruntime.capi.{name}")
        vars(module).update(public | errors)
        sys.modules[module.__name__] = vars(capi)[name] = module
