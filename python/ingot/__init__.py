"""Compiles ONNX models and runs them."""

from ingot._custom import AtMost, Operator, Type, operator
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
from ingot._graph import Graph, Value
from ingot._model import Context, Model, compile, load
from ingot._native import Dim, instruction_set, onnx_operators, peak_gflops, version
from ingot._options import Image, rewrites
from ingot._safetensors import map_safetensors

__version__ = version

__all__ = [
    "AssumptionFailed",
    "AtMost",
    "Context",
    "DeviceTensor",
    "Dim",
    "Error",
    "Graph",
    "Image",
    "InvalidArgument",
    "InvalidFile",
    "InvalidModel",
    "IoError",
    "Memory",
    "Model",
    "Operator",
    "Region",
    "RunError",
    "TensorDesc",
    "Type",
    "Unsupported",
    "Value",
    "compile",
    "instruction_set",
    "load",
    "map_safetensors",
    "onnx_operators",
    "operator",
    "peak_gflops",
    "rewrites",
]
