"""Image inputs, from the pictures that scikit-image ships."""

from itertools import cycle, islice

import numpy as np
from skimage import data
from skimage.transform import resize

from bench.tensors import Array

Colour = tuple[float, float, float]

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
HALF = (0.5, 0.5, 0.5)


def _batch(images: list[Array], height: int, width: int, mean: Colour, std: Colour) -> Array:
    pixels = np.stack([resize(image, (height, width, 3)) for image in images])
    return np.ascontiguousarray(((pixels - mean) / std).transpose(0, 3, 1, 2), np.float32)


def photos(
    batch: int, height: int, width: int, mean: Colour = IMAGENET_MEAN, std: Colour = IMAGENET_STD
) -> Array:
    """Normalised NCHW photos. The first is a cat, and the first eight all differ."""
    originals = [data.chelsea(), data.coffee(), data.astronaut(), data.rocket()]
    mirrored = [image[:, ::-1] for image in originals]
    return _batch(list(islice(cycle(originals + mirrored), batch)), height, width, mean, std)


def printed_page(height: int, width: int) -> Array:
    return _batch([data.page()[..., None]], height, width, HALF, HALF)


def printed_lines(batch: int, height: int, width: int) -> Array:
    """Up to four single lines, cut from the printed page."""
    rows = [(10, 36), (46, 66), (64, 84), (82, 102)][:batch]
    lines = [data.page()[top:bottom, :, None] for top, bottom in rows]
    return _batch(lines, height, width, HALF, HALF)
