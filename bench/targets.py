"""The project's targets for speed, beside what a run measured."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean

from bench.engines import INGOT, PEERS, OnnxRuntime
from bench.report import table, threads_title
from bench.results import Results, RowResult
from bench.rows import GROUPS, ROWS

Metric = Callable[[Results, RowResult], float | None]


def _over_onnxruntime(_: Results, row: RowResult) -> float | None:
    return row.speedup([OnnxRuntime.package])


def _over_faster_peer(_: Results, row: RowResult) -> float | None:
    return row.speedup(PEERS)


def _share_of_peak(results: Results, row: RowResult) -> float | None:
    return results.share_of_peak(row, row.ours)


def _over_one_thread(results: Results, row: RowResult, shortest: float = 0) -> float | None:
    single = results.rows_with(1).get(row.row)
    if row.threads == 1 or not (row.ours and single and single.ours):
        return None
    return single.ours.seconds / row.ours.seconds if single.ours.seconds > shortest else None


def _new_shape(_: Results, row: RowResult) -> float | None:
    return row.ours.new_shape_ratio if row.ours else None


def _compile_time(_: Results, row: RowResult) -> float | None:
    ours, theirs = row.measured.get(INGOT), row.measured.get(OnnxRuntime.package)
    return ours.load_seconds / theirs.load_seconds if ours and theirs else None


@dataclass(frozen=True)
class _Target:
    title: str
    metric: Metric
    goals: tuple[float, ...]  # for one thread and for two, or one for both
    rows: Sequence[str] = ()  # whose geometric mean counts; if none, the worst of all rows does
    is_ceiling: bool = False
    form: str = "{:.2f}x"

    def figure(self, results: Results, threads: int) -> tuple[str, bool] | None:
        """What was measured, and whether that meets the target."""
        values = {
            name: value
            for name, row in results.rows_with(threads).items()
            if name in (self.rows or ROWS) and (value := self.metric(results, row))
        }
        if not values:
            return None
        if self.rows:
            value = geometric_mean(values.values())
            note = f" ({len(values)} of {len(self.rows)} rows)" * (len(values) < len(self.rows))
        else:
            worst = (max if self.is_ceiling else min)(values, key=values.__getitem__)
            value, note = values[worst], f" ({worst})"
        goal = self.goals[0 if threads == 1 else -1]
        is_met = value <= goal if self.is_ceiling else value >= goal
        return self.form.format(value) + note, is_met and len(values) >= len(self.rows)


_TARGETS = (
    *(
        _Target(f"Mean of the {group} rows against {rival}", metric, goals, GROUPS[group])
        for group in ("core", "untuned")
        for rival, metric, goals in (
            ("ONNX Runtime", _over_onnxruntime, (1.5, 1.8)),
            ("the faster peer", _over_faster_peer, (1.3, 1.4)),
        )
    ),
    _Target("Worst row against its faster peer", _over_faster_peer, (1.05,)),
    *(
        _Target(f"{row} against ONNX Runtime", _over_onnxruntime, (2,), [row])
        for row in ("resnet18", "mobilenetv3-small", "silero-vad", "mlp")
    ),
    *(
        _Target(f"{row}, share of peak", _share_of_peak, (0.88,), [row], form="{:.0%}")
        for row in ("bert-base", "vit-b16", "minilm-16x256", "whisper-encoder")
    ),
    _Target(
        "Two threads against one, worst row over 1 ms",
        partial(_over_one_thread, shortest=1e-3),
        (1.8,),
    ),
    _Target("Two threads against one, worst row", _over_one_thread, (1,)),
    _Target(
        "Time of a new shape over a repeated one",
        _new_shape,
        (1.03,),
        ["minilm-stream"],
        is_ceiling=True,
    ),
    _Target(
        "Time to compile over ONNX Runtime's load, worst row", _compile_time, (2,), is_ceiling=True
    ),
)


def _rows_passed(results: Results, threads: int) -> tuple[str, bool]:
    passed = sum(row.ours is not None for row in results.rows_with(threads).values())
    return f"{passed} of {len(ROWS)}", passed == len(ROWS)


def _line(title: str, goal: str, figures: list[tuple[str, bool] | None]) -> list[str]:
    is_met = all(figure[1] for figure in figures if figure)
    cells = (figure[0] if figure else "-" for figure in figures)
    return [title, goal, *cells, "yes" if is_met else "no"]


def targets_markdown(results: Results) -> str:
    """Leaves out the targets that the run says nothing about."""
    counts = [threads for threads in results.thread_counts if threads <= 2]
    lines = [
        ["Measure", "Target", *map(threads_title, counts), "Met"],
        _line("Rows timed, with right outputs", "all", [_rows_passed(results, n) for n in counts]),
    ]
    for target in _TARGETS:
        figures = [target.figure(results, threads) for threads in counts]
        goal = "at most " * target.is_ceiling + ", ".join(map(target.form.format, target.goals))
        if any(figures):
            lines.append(_line(target.title, goal, figures))
    return f"### Targets\n\nMeans are geometric.\n\n{table(lines)}" if len(lines) > 2 else ""
