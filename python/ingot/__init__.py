"""Compiles ONNX models and runs them."""

from ingot._describe import Memory, Region, TensorDesc
from ingot._device import DeviceTensor
from ingot._errors import (
    AssumptionFailed,
    Error,
    InvalidArgument,
    InvalidFile,
    InvalidModel,
    IoError,
    RunError,
    Unsupported,
)
from ingot._model import Context, Model, compile, load
from ingot._native import instruction_set, onnx_operators, peak_gflops, version
from ingot._safetensors import map_safetensors

__version__ = version

__all__ = [
    "AssumptionFailed",
    "Context",
    "DeviceTensor",
    "Error",
    "InvalidArgument",
    "InvalidFile",
    "InvalidModel",
    "IoError",
    "Memory",
    "Model",
    "Region",
    "RunError",
    "TensorDesc",
    "Unsupported",
    "compile",
    "instruction_set",
    "load",
    "map_safetensors",
    "onnx_operators",
    "peak_gflops",
]
