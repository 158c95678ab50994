"""Sequences and optionals: lists and None in Python, and plain tensors inside the engine."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from ingot._arrays import Array, convert, numpy_dtype
from ingot._describe import Part, Port
from ingot._errors import InvalidArgument


@dataclass(frozen=True)
class Container:
    elements: Port
    shapes: Port
    present: Port | None

    @property
    def is_sequence(self) -> bool:
        return "seq(" in self.elements.type

    def flatten(self, value: Any) -> dict[str, Array]:
        name, dtype = self.elements.name, self.elements.dtype
        if value is None and self.present:
            items = []
        elif not self.is_sequence:
            items = [value]
        elif isinstance(value, list | tuple):
            items = list(value)
        else:
            raise InvalidArgument(f'input "{name}": expected a list, got {type(value).__name__}')
        arrays = [convert(name, item, dtype) for item in items]
        declared_rank = len(self.elements.shape or ())
        rank = max((array.ndim for array in arrays), default=declared_rank)
        shapes = np.full((len(arrays), rank), -1, np.int64)
        for row, array in zip(shapes, arrays, strict=True):
            row[: array.ndim] = array.shape
        flat = [np.empty(0, numpy_dtype(dtype)), *(array.ravel() for array in arrays)]
        parts = {name: np.concatenate(flat), self.shapes.name: shapes}
        if self.present:
            parts[self.present.name] = np.array(value is not None)
        return parts

    def gather(self, parts: dict[str, Any]) -> None:
        """Replaces the parts by the value that they make."""
        elements, start, arrays = parts[self.elements.name], 0, []
        for row in parts.pop(self.shapes.name).tolist():
            shape = [size for size in row if size >= 0]
            arrays.append(elements[start : start + prod(shape)].reshape(shape))
            start += prod(shape)
        if self.present and not parts.pop(self.present.name):
            parts[self.elements.name] = None
        else:
            parts[self.elements.name] = arrays if self.is_sequence else arrays[0]


def containers(ports: list[Port]) -> Iterator[Container]:
    for index, port in enumerate(ports):
        if port.part == Part.ELEMENTS:
            present = (p for p in ports[index + 2 : index + 3] if p.part == Part.PRESENT)
            yield Container(port, ports[index + 1], next(present, None))


def flatten_all(inputs: Mapping[str, Any], among: list[Container]) -> dict[str, Any]:
    flat = dict(inputs)
    for container in among:
        if container.present or container.elements.name in flat:
            flat |= container.flatten(flat.get(container.elements.name))
    return flat
