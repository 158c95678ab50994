"""An operator that is a Python function, and whose size depends on its data."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import ingot


def above_types(x: ingot.Type, limit: float) -> ingot.Type:
    return ingot.Type(x.dtype, [ingot.AtMost(x.shape[0])])


@ingot.operator("com.example.Above", types=above_types)
def above(x: NDArray[Any], limit: float) -> NDArray[Any]:
    return x[x > limit]


g = ingot.Graph(plugins=[above])  # ingot.load and ingot.compile take plugins too
x = g.input("x", np.float32, [g.dim("n")])
g.output("y", 10 * g.op("com.example.Above", x, limit=1.5))

print(g.compile().run({"x": [3, 1, 4, 1, 5]})["y"])
