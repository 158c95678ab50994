"""Reads the text of images with RapidOCR's three models, as a flow.

usage: python examples/ocr/read_pages.py IMAGE...

The settings are RapidOCR's defaults, and the geometry is its library's, so the text is the same.
"""

import math
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
import rapidocr
from numpy.typing import NDArray
from rapidocr.ch_ppocr_det import TextDetector
from rapidocr.ch_ppocr_det.utils import DBPostProcess, DetPreProcess
from rapidocr.ch_ppocr_rec.utils import CTCLabelDecode
from rapidocr.utils import process_img
from rapidocr.utils.load_image import LoadImage

import ingot
from ingot.flow import Edge, Flow, Graph

Array = NDArray[Any]
Outputs = dict[str, Array]

MODELS = Path(rapidocr.__file__).parent / "models"
DETECTOR = MODELS / "PP-OCRv6_det_small.onnx"
CLASSIFIER = MODELS / "ch_ppocr_mobile_v2.0_cls_mobile.onnx"
RECOGNISER = MODELS / "PP-OCRv6_rec_small.onnx"

LINE_HEIGHT = 48
GROUP = 6  # lines that are padded to one width, which the recogniser's answer depends on


def only(outputs: Outputs) -> Array:
    (array,) = outputs.values()
    return array


def load(source: Any) -> Array:
    page, *_ = process_img.resize_image_within_bounds(LoadImage()(source), 30, 2000)
    return np.asarray(process_img.apply_vertical_padding(page, {}, 8, 30)[0])


def cut_lines(page: Array, likelihoods: Outputs) -> list[Array]:
    find_boxes = DBPostProcess(box_thresh=0.5, unclip_ratio=1.6, use_dilation=True)
    boxes, _ = find_boxes(only(likelihoods), page.shape[:2])
    return [process_img.get_rotate_crop_image(page, b) for b in TextDetector.sorted_boxes(boxes)]


def aspect(line: Array) -> float:
    return float(line.shape[1] / line.shape[0])


def strip(line: Array, width: int) -> Array:
    """A batch of one line, from -1 to 1 and padded on the right."""
    used = min(math.ceil(LINE_HEIGHT * aspect(line)), width)
    pixels = cv2.resize(line, (used, LINE_HEIGHT)).transpose(2, 0, 1).astype(np.float32)
    result = np.zeros((1, 3, LINE_HEIGHT, width), np.float32)
    result[0, ..., :used] = (pixels / 255 - 0.5) / 0.5
    return result


def short_strips(lines: list[Array]) -> Iterator[Array]:
    for line in lines:
        yield strip(line, 192)


def upright_strips(lines: list[Array], directions: list[Outputs]) -> Iterator[Array]:
    aspects = np.array([aspect(line) for line in lines])
    order = np.argsort(aspects)
    widths = np.empty(len(lines), int)
    for group in (order[first : first + GROUP] for first in range(0, len(lines), GROUP)):
        widths[group] = LINE_HEIGHT * max(320 / LINE_HEIGHT, aspects[group].max())
    for line, direction, width in zip(lines, directions, widths, strict=True):
        is_upside_down = only(direction)[0, 1] > 0.9
        yield strip(cv2.rotate(line, cv2.ROTATE_180) if is_upside_down else line, int(width))


def spell(decode: CTCLabelDecode, likelihoods: Outputs) -> Iterator[str]:
    [(text, score)], _ = decode(only(likelihoods))
    if text.strip() and score >= 0.5:
        yield text


def reader() -> Graph:
    """Takes an image or its path, and gives its lines of text."""
    graph = Graph()
    add = partial(graph.add, queue=4)  # pages and likelihoods take megabytes

    def run(path: Path, name: str, edge: Edge, batch: int = 1) -> Edge:
        # A page for each core wastes less than all cores on each page.
        model, cores = ingot.load(path, threads=1), len(os.sched_getaffinity(0))
        return add(model, edge, name=name, replicas=cores, batch=batch)

    properties = {entry.key: entry.value for entry in onnx.load(RECOGNISER).metadata_props}
    decode = CTCLabelDecode(properties["character"].splitlines())

    page = add(load, graph.input("image"))
    likelihoods = run(DETECTOR, "detect", add(DetPreProcess(), page, name="scale"))
    lines = add(cut_lines, page, likelihoods)
    directions = run(CLASSIFIER, "classify", add(short_strips, lines), batch=GROUP)
    characters = run(RECOGNISER, "recognise", add(upright_strips, lines, directions))
    graph.output(add(partial(spell, decode), characters), "lines")
    return graph


def main(paths: list[str]) -> None:
    with Flow(reader(), capacity=16) as flow:
        for path, lines in zip(paths, flow.map(paths), strict=True):
            print(f"# {path}", *lines, sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
