"""A PyTorch module with its sample inputs, and its export through either exporter."""

import inspect
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import nn

from bench.tensors import Tensors
from bench.zoo import MAIN, OTHER


@dataclass(frozen=True)
class Network:
    module: nn.Module  # takes the tensors of a sample as positional arguments
    outputs: list[str]
    samples: dict[str, Tensors]
    dynamic_axes: dict[str, dict[int, str]] = field(default_factory=dict)

    def export(self, destination: Path, *, dynamo: bool, dynamic: bool) -> None:
        # torch.export takes a size of 1 for a constant, so dynamic variants trace the other sample.
        sample = self.samples[OTHER if dynamic else MAIN]
        axes = {name: self.dynamic_axes[name] for name in sample} if dynamic else None
        torch.onnx.export(
            self.module.eval(),
            as_arguments(sample),
            destination,
            input_names=list(sample),
            output_names=self.outputs,
            dynamo=dynamo,
            external_data=dynamo,
            dynamic_shapes=self._by_position(axes) if dynamo and axes else None,
            dynamic_axes=self.dynamic_axes if dynamic and not dynamo else None,
        )

    def float64_outputs(self, sample: Tensors) -> Tensors:
        """Leaves the module in double precision."""
        arguments = (x.double() if x.is_floating_point() else x for x in as_arguments(sample))
        with torch.no_grad():
            result = self.module.eval().double()(*arguments)
        tensors = result if len(self.outputs) > 1 else [result]
        return {name: tensor.numpy() for name, tensor in zip(self.outputs, tensors, strict=True)}

    def _by_position(self, axes: dict[str, dict[int, str]]) -> tuple[object, ...]:
        """torch.export wants the axes nested as the arguments of `forward` are."""
        flat = tuple(axes.values())
        arguments = inspect.getfullargspec(self.module.forward)
        named = len(arguments.args) - 1
        return (*flat[:named], flat[named:]) if arguments.varargs else flat


def as_arguments(sample: Tensors) -> tuple[torch.Tensor, ...]:
    return tuple(torch.from_numpy(array) for array in sample.values())
