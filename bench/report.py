"""Results as Markdown."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean
from textwrap import shorten

from bench.engines import INGOT, INGOT_SAVED, PEERS
from bench.results import Measurement, Results, RowResult

_ABSENT = "-"

_LEGEND = """\
All in float32. "vs" is the peer's time over Ingot's, so above 1 Ingot is faster. "peak" is the
FLOPs of the matrix products and direct convolutions, per second, as a share of the measured peak.
"load" is the time to load / to load and run once. "MB" is private memory above the level after
import. `ingot` starts from the ONNX file, and `ingot-saved` from a compiled one."""


@dataclass(frozen=True)
class _Column:
    title: str
    cell: Callable[[RowResult], str]


def table(lines: Sequence[Sequence[str]]) -> str:
    """The first line is the header. The first column is text, and the others are numbers."""
    first, *widths = (max(3, *map(len, column)) for column in zip(*lines, strict=True))
    header, *body = (
        [name.ljust(first), *(cell.rjust(w) for cell, w in zip(cells, widths, strict=True))]
        for name, *cells in lines
    )
    rule = ["-" * first, *(":".rjust(width, "-") for width in widths)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *body))


def _row_table(rows: list[RowResult], columns: list[_Column]) -> str:
    header = ["Row", *(column.title for column in columns)]
    return table([header, *([row.row, *(column.cell(row) for column in columns)] for row in rows)])


def _number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:#.3g}".rstrip(".")


def _per_engine(
    engines: Iterable[str], unit: str, show: Callable[[RowResult, Measurement], str]
) -> list[_Column]:
    def cell(engine: str, row: RowResult) -> str:
        return show(row, row.measured[engine]) if engine in row.measured else "fails"

    return [_Column(f"{engine} {unit}", partial(cell, engine)) for engine in engines]


def _speedup(row: RowResult, ours: str, peers: list[str]) -> float | None:
    """Against the fastest of those `peers` that ran."""
    times = [row.measured[peer].seconds for peer in peers if peer in row.measured]
    return min(times) / row.measured[ours].seconds if times and ours in row.measured else None


def _speedup_cell(ours: str, peers: list[str], row: RowResult) -> str:
    speedup = _speedup(row, ours, peers)
    return f"{speedup:.2f}x" if speedup else _ABSENT


def _mean_cell(rows: list[RowResult], ours: str, peers: list[str]) -> str:
    speedups = [speedup for row in rows if (speedup := _speedup(row, ours, peers))]
    if not speedups:
        return _ABSENT
    coverage = "" if len(speedups) == len(rows) else f" ({len(speedups)} ran)"
    return f"{geometric_mean(speedups):.2f}x{coverage}"


def _means_table(rows: list[RowResult], ours: str, rivals: dict[str, list[str]]) -> str:
    lines = [["Geometric mean", *rivals]]
    for name, group in (("core", [row for row in rows if row.core]), ("all", rows)):
        cells = (_mean_cell(group, ours, peers) for peers in rivals.values())
        lines.append([f"{name} rows ({len(group)})", *cells])
    return table(lines)


def _speed_tables(rows: list[RowResult], engines: list[str], peak: float | None) -> list[str]:
    def share_of_peak(row: RowResult, found: Measurement) -> str:
        return f"{row.flops / found.seconds / (peak * 1e9):.0%}" if row.flops and peak else _ABSENT

    ours = next((engine for engine in (INGOT, INGOT_SAVED) if engine in engines), "")
    peers = [engine for engine in engines if engine in PEERS]
    rivals = {f"vs {peer}": [peer] for peer in peers if ours}
    columns = [
        *_per_engine(engines, "ms", lambda _, found: _number(found.seconds * 1e3)),
        *(_Column(title, partial(_speedup_cell, ours, peer)) for title, peer in rivals.items()),
        *_per_engine([ours, *peers] if ours else peers, "peak", share_of_peak),
    ]
    if len(rivals) > 1:
        rivals["vs the faster peer"] = peers
    return [_row_table(rows, columns), *([_means_table(rows, ours, rivals)] if rivals else [])]


def _footprint_table(rows: list[RowResult], engines: list[str]) -> str:
    def load(_: RowResult, found: Measurement) -> str:
        ready = found.load_seconds + found.first_run_seconds
        return f"{_number(found.load_seconds * 1e3)} / {_number(ready * 1e3)}"

    memory = _per_engine(engines, "MB", lambda _, found: f"{found.private_bytes / 1e6:.1f}")
    return _row_table(rows, [*_per_engine(engines, "load, ms", load), *memory])


def _section(results: Results, threads: int) -> list[str]:
    rows = [row for row in results.rows if row.threads == threads]
    peak = results.peak_gflops.get(threads)
    return [
        f"### {threads} thread{'s' * (threads > 1)}",
        f"Measured peak: {peak:.0f} GFLOP/s." if peak else "",
        *_speed_tables(rows, results.engines, peak),
        _footprint_table(rows, results.engines),
        "\n".join(
            f"- {engine} fails on {row.row}: {shorten(reason, 300)}"
            for row in rows
            for engine, reason in row.failures.items()
        ),
    ]


def markdown(results: Results) -> str:
    versions = ", ".join(f"{name} {version}".strip() for name, version in results.versions.items())
    core = ", ".join(dict.fromkeys(row.row for row in results.rows if row.core))
    blocks = [f"{results.processor}; {versions}.", _LEGEND, core and f"Core rows: {core}."]
    for threads in dict.fromkeys(row.threads for row in results.rows):
        blocks += _section(results, threads)
    return "\n\n".join(filter(None, blocks))
