"""Compiles a small trained model, saves it, loads it again and has it read a digit."""

from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from timeit import repeat

import numpy as np
from numpy.typing import NDArray

# isort: split
import ingot

MODEL = Path(__file__).with_name("digits.onnx")

SHADES = ".-+*#"  # from no ink to full ink
DRAWING = """\
. . * # # + . .
. + # - + # . .
. . . . + # . .
. . . * # + . .
. . . . + # + .
. . . . . * # .
. - * - - # * .
. . * # # * . .
"""


def to_image(drawing: str) -> NDArray[np.float32]:
    """A batch of one 8x8 image with one channel."""
    ink = [SHADES.index(mark) / (len(SHADES) - 1) for mark in drawing.split()]
    return np.array(ink, np.float32).reshape(1, 1, 8, 8)


def main() -> None:
    inputs = {"image": to_image(DRAWING)}
    with TemporaryDirectory() as folder:
        saved = Path(folder) / "digits.ingot"

        start = perf_counter()
        ingot.compile(MODEL, dims={"batch": (1, 32)}).save(saved)
        compiled = perf_counter()
        model = ingot.load(saved)
        loaded = perf_counter()

        (probabilities,) = model.run(inputs)["probabilities"]
        run_seconds = median(repeat(lambda: model.run(inputs), number=1, repeat=1000))
        memory = model.memory()

    print(DRAWING)
    print(f"answer     {probabilities.argmax()}, with probability {probabilities.max():.3f}")
    print(f"weights    {memory.weights.nbytes:,} bytes")
    print(f"workspace  {memory.workspace.nbytes:,} bytes, for any batch up to 32")
    print(f"compile    {(compiled - start) * 1e3:.2f} ms")
    print(f"load       {(loaded - compiled) * 1e3:.2f} ms")
    print(f"run        {run_seconds * 1e3:.4f} ms")


if __name__ == "__main__":
    main()
