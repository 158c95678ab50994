"""The `onnx.backend` interface, through which ONNX's own tests and tools run a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from ingot._errors import InvalidArgument, Unsupported
from ingot._model import compile


class PreparedModel(base.BackendRep):
    def __init__(self, model: onnx.ModelProto, **options: Any) -> None:
        self._model = compile(model.SerializeToString(), **options)
        graph = model.graph
        defaults = {tensor.name for tensor in graph.initializer}
        self._inputs = [value.name for value in graph.input]
        self._required = [name for name in self._inputs if name not in defaults]
        self._outputs = [value.name for value in graph.output]
        self._results = base.namedtupledict("Outputs", self._outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes inputs by name or in order. The outputs answer to both."""
        if not isinstance(inputs, Mapping):
            values = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
            names = self._required if len(values) == len(self._required) else self._inputs
            if not len(self._required) <= len(values) <= len(names):
                raise InvalidArgument(f"expected the inputs {self._required}, got {len(values)}")
            inputs = dict(zip(names, values, strict=False))
        outputs = self._model.run(inputs)
        return self._results(*(outputs[name] for name in self._outputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """Takes the options of `ingot.compile`."""
        if not cls.supports_device(device):
            raise Unsupported(f"the device {device} is not available")
        # ONNX's test runner passes its tolerances on to the back end.
        return PreparedModel(
            model, **{k: v for k, v in kwargs.items() if k not in ("rtol", "atol")}
        )

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node at `opset_version`, or else at the newest opset."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise InvalidArgument(f"expected the inputs {names}, got {len(inputs)}")
            inputs = dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        graph = helper.make_graph(
            [node],
            node.op_type,
            [_declaration(name, array) for name, array in arrays.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opset = helper.make_opsetid("", kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        return cls.run_model(
            helper.make_model(graph, opset_imports=[opset]), arrays, device, **kwargs
        )


def _declaration(name: str, array: np.ndarray[Any, Any]) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element_type, array.shape)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
