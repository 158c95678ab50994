"""Gives the bundled model the pixels of a picture, dark ink on white paper, as they are."""

from pathlib import Path

import numpy as np

import ingot

# The model wants floats with the channel first, from 0 for paper to 1 for ink.
model = ingot.compile(
    Path(__file__).parents[1] / "digits/digits.onnx", images={"image": ingot.Image(mean=1, std=-1)}
)
pixels = np.full((1, 8, 8, 1), 255, np.uint8)
pixels[:, :, 3:5] = 0

print(model.run({"image": pixels})["probabilities"].argmax())
