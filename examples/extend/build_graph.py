"""Builds a model by hand and runs it, and then makes a mistake."""

import numpy as np

import ingot

g = ingot.Graph()
batch = g.dim("batch", (1, 32))
x = g.input("x", np.float32, [batch, 2])
weights = np.array([[1, 2], [3, 4]], np.float32)
y = g.LeakyRelu(x @ weights - 5, alpha=0.5)
g.output("y", (2 * y).reshape(batch * 2))

print(g.compile().run({"x": [[1, 0], [1, 1]]})["y"])

try:
    g.output("z", x + np.zeros(3, np.float32))
except ingot.InvalidModel as error:
    print(error)
