"""What a run of the benchmark found."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Measurement:
    seconds: float  # of one call
    load_seconds: float
    first_run_seconds: float
    private_bytes: int
    relative_error: float


@dataclass
class RowResult:
    """One row at one thread count. Each engine is in either `measured` or `failures`."""

    row: str
    threads: int
    core: bool
    flops: int | None = None
    measured: dict[str, Measurement] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


@dataclass
class Results:
    processor: str
    engines: list[str]
    versions: dict[str, str]
    peak_gflops: dict[int, float]  # by thread count
    rows: list[RowResult] = field(default_factory=list)
