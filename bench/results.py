"""What a run of the benchmark found."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from bench.engines import INGOT, INGOT_SAVED


@dataclass(frozen=True)
class Measurement:
    seconds: float  # of one call
    load_seconds: float
    first_run_seconds: float
    private_bytes: int
    relative_error: float
    new_shape_ratio: float | None = None  # for Ingot on a stream: see Trial.new_shape_ratio


@dataclass
class RowResult:
    """One row at one thread count. Each engine is in either `measured` or `failures`."""

    row: str
    threads: int
    flops: int | None = None
    measured: dict[str, Measurement] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def ours(self) -> Measurement | None:
        return self.measured.get(INGOT) or self.measured.get(INGOT_SAVED)

    def speedup(self, peers: Iterable[str]) -> float | None:
        """Ingot's speed over that of the fastest of those `peers` that ran."""
        times = [self.measured[peer].seconds for peer in peers if peer in self.measured]
        return min(times) / self.ours.seconds if times and self.ours else None


@dataclass
class Results:
    processor: str
    instruction_set: str
    engines: list[str]
    versions: dict[str, str]
    peak_gflops: dict[int, float]  # by thread count
    rows: list[RowResult]

    @property
    def thread_counts(self) -> list[int]:
        return sorted({row.threads for row in self.rows})

    def rows_with(self, threads: int) -> dict[str, RowResult]:
        return {row.row: row for row in self.rows if row.threads == threads}

    def share_of_peak(self, row: RowResult, found: Measurement | None) -> float | None:
        peak = self.peak_gflops.get(row.threads)
        return row.flops / found.seconds / (peak * 1e9) if row.flops and found and peak else None

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=2) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        fields = json.loads(path.read_bytes())
        for row in fields["rows"]:
            row["measured"] = {name: Measurement(**m) for name, m in row["measured"].items()}
        fields["rows"] = [RowResult(**row) for row in fields["rows"]]
        fields["peak_gflops"] = {int(count): peak for count, peak in fields["peak_gflops"].items()}
        return cls(**fields)
