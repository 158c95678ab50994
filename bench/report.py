"""Results as Markdown."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean
from textwrap import shorten

from bench.engines import PEERS
from bench.results import Measurement, Results, RowResult
from bench.rows import GROUPS, ROWS

_ABSENT = "-"

_LEGEND = """\
All in float32. Times of a call are medians over turns that the engines take, each in a process of
its own; on the stream of shapes they are means. "vs" is the peer's time over Ingot's, so above 1
Ingot is faster. "peak" is the FLOPs of the matrix products and direct convolutions, per second, as
a share of the best peak measured during the run. "load" is the time to load / to load and run once,
taken once in a new process. `ingot` compiles the ONNX file, with its cache off. "MB" is private
memory above the level after import."""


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


def _speedup_cell(peers: list[str], row: RowResult) -> str:
    speedup = row.speedup(peers)
    return f"{speedup:.2f}x" if speedup else _ABSENT


def _mean_cell(rows: list[RowResult], peers: list[str]) -> str:
    speedups = [speedup for row in rows if (speedup := row.speedup(peers))]
    if not speedups:
        return _ABSENT
    coverage = "" if len(speedups) == len(rows) else f" ({len(speedups)} ran)"
    return f"{geometric_mean(speedups):.2f}x{coverage}"


def _means_table(rows: list[RowResult], rivals: dict[str, list[str]]) -> str:
    lines = [["Geometric mean", *rivals]]
    for name, members in (*GROUPS.items(), ("all", list(ROWS))):
        if group := [row for row in rows if row.row in members]:
            cells = (_mean_cell(group, peers) for peers in rivals.values())
            lines.append([f"{name} rows ({len(group)})", *cells])
    return table(lines)


def _speed_tables(results: Results, rows: list[RowResult]) -> list[str]:
    def share_of_peak(row: RowResult, found: Measurement) -> str:
        share = results.share_of_peak(row, found)
        return f"{share:.0%}" if share else _ABSENT

    peers = [engine for engine in results.engines if engine in PEERS]
    rivals = {f"vs {peer}": [peer] for peer in peers if peers != results.engines}
    columns = [
        *_per_engine(results.engines, "ms", lambda _, found: _number(found.seconds * 1e3)),
        *(_Column(title, partial(_speedup_cell, peer)) for title, peer in rivals.items()),
        *_per_engine(results.engines, "peak", share_of_peak),
    ]
    if len(rivals) > 1:
        rivals["vs the faster peer"] = peers
    return [_row_table(rows, columns), *([_means_table(rows, rivals)] if rivals else [])]


def _footprint_table(rows: list[RowResult], engines: list[str]) -> str:
    def load(_: RowResult, found: Measurement) -> str:
        ready = found.load_seconds + found.first_run_seconds
        return f"{_number(found.load_seconds * 1e3)} / {_number(ready * 1e3)}"

    memory = _per_engine(engines, "MB", lambda _, found: f"{found.private_bytes / 1e6:.1f}")
    return _row_table(rows, [*_per_engine(engines, "load, ms", load), *memory])


def threads_title(threads: int) -> str:
    return f"{threads} thread{'s' * (threads > 1)}"


def _section(results: Results, threads: int) -> list[str]:
    rows = list(results.rows_with(threads).values())
    return [
        f"### {threads_title(threads)}",
        f"Measured peak: {results.peak_gflops[threads]:.0f} GFLOP/s.",
        *_speed_tables(results, rows),
        _footprint_table(rows, results.engines),
        "\n".join(
            f"- {engine} fails on {row.row}: {shorten(reason, 300)}"
            for row in rows
            for engine, reason in row.failures.items()
        ),
    ]


def markdown(results: Results) -> str:
    versions = ", ".join(f"{name} {version}".strip() for name, version in results.versions.items())
    blocks = [f"{results.processor}, {results.instruction_set}; {versions}.", _LEGEND]
    blocks += [f"The {group} rows: {', '.join(GROUPS[group])}." for group in ("core", "untuned")]
    for threads in results.thread_counts:
        blocks += _section(results, threads)
    return "\n\n".join(filter(None, blocks))
