"""Ingot's speed over each peer as a small SVG, in colours that suit light and dark pages."""

import io
import math
import re
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from bench.report import threads_title
from bench.results import Results
from bench.rows import GROUPS

_GREY = "#777f89"
_PEERS = {"onnxruntime": ("ONNX Runtime", "#3b82d6"), "openvino": ("OpenVINO", "#e08a2b")}
_TICKS = (0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4)
_LONGEST = _TICKS[-1]  # a longer bar would squeeze the rest, so it is cut and gets its figure
_STYLE: Any = {
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "ingot",  # the same results give the same file
    "font.size": 9,
    "text.color": _GREY,
    "lines.solid_capstyle": "butt",
    "path.simplify": False,
}

Segment = tuple[tuple[float, float], tuple[float, float]]


def _draw(axes: Any, segments: list[Segment], **style: Any) -> None:
    """As one broken line, which takes far fewer bytes than an element for each."""
    points = [point for segment in segments for point in (*segment, (math.nan, math.nan))]
    axes.plot(*zip(*points, strict=True), clip_on=False, **style)


def _places(results: Results) -> dict[str, float]:
    """Where each row is drawn, with a gap between groups."""
    measured = {row.row for row in results.rows}
    groups = (rows for group in GROUPS.values() if (rows := [r for r in group if r in measured]))
    ordered = [(name, gaps) for gaps, rows in enumerate(groups) for name in rows]
    return {name: index + 0.7 * gaps for index, (name, gaps) in enumerate(ordered)}


def _draw_bars(axes: Any, results: Results, threads: int, places: dict[str, float]) -> None:
    for offset, (peer, (title, colour)) in zip((-0.19, 0.19), _PEERS.items(), strict=True):
        bars: list[Segment] = []
        for name, row in results.rows_with(threads).items():
            if speedup := row.speedup([peer]):
                y = places[name] + offset
                bars.append(((1, y), (min(speedup, _LONGEST), y)))
                if speedup > _LONGEST:
                    label = f"{speedup:.1f}x"
                    axes.text(_LONGEST * 1.02, y + offset / 2, label, va="center", size=7, c=colour)
        _draw(axes, bars, color=colour, linewidth=4.5, label=f"Ingot's speed over {title}")


def _figure(results: Results) -> Figure:
    places = _places(results)
    top, bottom = -0.7, max(places.values()) + 0.7
    speedups = [1, *filter(None, (row.speedup([peer]) for row in results.rows for peer in _PEERS))]
    low, high = min(speedups) / 1.1, min(max(speedups), _LONGEST) * 1.1
    ticks = [tick for tick in _TICKS if low <= tick <= high]
    figure = Figure((8.5, 1.1 + 0.2 * (bottom - top)), layout="constrained")
    panels: Any = figure.subplots(1, len(results.thread_counts), squeeze=False)[0]
    for axes, threads in zip(panels, results.thread_counts, strict=True):
        axes.set(xscale="log", xlim=(low, high), ylim=(bottom, top), title=threads_title(threads))
        axes.set_axis_off()
        _draw(axes, [((x, top), (x, bottom)) for x in ticks], color=_GREY, linewidth=0.5, alpha=0.4)
        _draw_bars(axes, results, threads, places)
        _draw(axes, [((1, top), (1, bottom))], color=_GREY, linewidth=1)
        for tick in ticks:
            axes.text(tick, bottom + 0.2, f"{tick:g}x", ha="center", va="top")
    for name, place in places.items():
        panels[0].text(low / 1.03, place, name, ha="right", va="center")
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=2, frameon=False)
    return figure


def _compact(svg: str) -> str:
    svg = re.sub(r"(\d\.\d\d)\d+", r"\1", svg[svg.index("<svg") :])
    svg = re.sub(r"font-family: [^;\"]*", "font-family: sans-serif", svg)
    svg = re.sub(r' transform="rotate\(-0 [^)]*\)"', "", svg)
    return re.sub(r"\s+", " ", svg).replace("> <", "><").strip() + "\n"


def save_chart(results: Results, path: Path) -> None:
    svg = io.StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with rc_context(_STYLE):
        _figure(results).savefig(svg, format="svg", transparent=True, metadata=no_metadata)
    path.write_text(_compact(svg.getvalue()))
