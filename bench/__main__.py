"""The command line of the benchmark."""

import argparse
import sys
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

from bench.accuracy import TRAINED, measure_accuracy
from bench.check import check
from bench.dropin import compare
from bench.dropin.jobs import JOBS
from bench.engines import ENGINES, INGOT, PEERS, hold_to_avx2
from bench.entry_points import SMALLEST, time_entry_points
from bench.memory import measure_memory
from bench.operators import time_operators
from bench.operators_cases import CASES
from bench.precision import PRECISION_ROWS, measure_precision
from bench.pytorch import MODULES, time_modules
from bench.report import markdown
from bench.results import Results
from bench.rows import GROUPS, ROWS
from bench.scale import GRAPHS, measure_scale
from bench.speed import measure
from bench.targets import targets_markdown
from bench.zoo import MODELS, ExportError

Item = TypeVar("Item")


def _select(items: Mapping[str, Item], patterns: list[str]) -> dict[str, Item]:
    """The items that match a name, glob or group. `resnet18` also stands for `resnet18.*`."""
    chosen = set()
    for pattern in ",".join(patterns).split(","):
        matches = {name for name in items if fnmatchcase(f"{name}.", f"{pattern}.*")}
        matches |= items.keys() & GROUPS.get(pattern, [])
        if not matches:
            sys.exit(f"nothing matches {pattern!r}; choose from: {', '.join(items)}")
        chosen |= matches
    return {name: item for name, item in items.items() if name in chosen}


def _thread_counts(text: str) -> list[int]:
    parts = text.split(",")
    if not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise argparse.ArgumentTypeError(f"expected counts of 1 or more, got {text!r}")
    return [int(part) for part in parts]


def _distinct_thread_counts(options: argparse.Namespace) -> list[int]:
    return sorted({count for counts in options.threads for count in counts})


def _show(results: Results, chart: Path | None) -> bool:
    print(*filter(None, (markdown(results), targets_markdown(results))), sep="\n\n")
    if chart:
        from bench.chart import save_chart  # matplotlib is slow to import

        save_chart(results, chart)
    return all(engine in PEERS for row in results.rows for engine in row.failures)


def _speed(options: argparse.Namespace) -> bool:
    rows = list(_select(ROWS, options.rows).values())
    results = measure(rows, options.engines, _distinct_thread_counts(options), options.seconds)
    if options.json:
        results.save(options.json)
    return _show(results, options.chart)


def _report(options: argparse.Namespace) -> bool:
    if not options.json or not options.json.is_file():
        sys.exit("report needs --json FILE, with a file that speed wrote")
    return _show(Results.load(options.json), options.chart)


def _accuracy(options: argparse.Namespace) -> bool:
    return measure_accuracy(list(_select(TRAINED, options.rows).values()))


def _precision(options: argparse.Namespace) -> bool:
    rows = list(_select(PRECISION_ROWS, options.rows).values())
    return measure_precision(rows, _distinct_thread_counts(options), options.seconds)


def _entry_points(options: argparse.Namespace) -> bool:
    rows = list(_select(SMALLEST, options.rows).values())
    time_entry_points(rows, _distinct_thread_counts(options), options.seconds)
    return True


def _check(options: argparse.Namespace) -> bool:
    return check(list(_select(MODELS, options.rows).values()))


def _dropin(options: argparse.Namespace) -> bool:
    return compare(list(_select(JOBS, options.rows)))


def _memory(options: argparse.Namespace) -> bool:
    measure_memory(list(_select(ROWS, options.rows).values()), max(map(max, options.threads)))
    return True


def _torch(options: argparse.Namespace) -> bool:
    time_modules(_select(MODULES, options.rows), max(map(max, options.threads)), options.seconds)
    return True


def _export(options: argparse.Namespace) -> bool:
    for model in _select(MODELS, options.rows).values():
        try:
            model.ensure_cached()
        except ExportError as error:
            sys.exit(str(error))
        print(model.path)
    return True


def _operators(options: argparse.Namespace) -> bool:
    return time_operators(_select(CASES, options.rows))


def _flows(options: argparse.Namespace) -> bool:
    from bench.flows import MEASURES, measure_flows  # which loads Ingot

    return measure_flows(list(_select(MEASURES, options.rows)))


def _decode(options: argparse.Namespace) -> bool:
    from bench.decode import FORMATS, measure_decoding  # which loads both engines

    return measure_decoding(list(_select(FORMATS, options.rows)), _distinct_thread_counts(options))


def _serve(options: argparse.Namespace) -> bool:
    from bench.serve import measure_serving  # which loads onnxruntime

    return measure_serving(options.seconds)


def _scale(options: argparse.Namespace) -> bool:
    measure_scale(_select(GRAPHS, options.rows))
    return True


_COMMANDS = {
    "speed": _speed,
    "report": _report,
    "accuracy": _accuracy,
    "precision": _precision,
    "entry-points": _entry_points,
    "check": _check,
    "dropin": _dropin,
    "memory": _memory,
    "flows": _flows,
    "decode": _decode,
    "serve": _serve,
    "torch": _torch,
    "export": _export,
    "operators": _operators,
    "scale": _scale,
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="./dev bench", epilog=f"rows: {', '.join(ROWS)}")
    add = parser.add_argument
    add(
        "command",
        nargs="?",
        choices=_COMMANDS,
        default="speed",
        help="speed (the default) times Ingot beside its peers; report shows the results in "
        "--json again, without measuring; accuracy compares outputs with a float64 reference; "
        "precision times `fast` and quantised models, and gives their errors; "
        "entry-points times calls from C++ and from Python; check compares the outputs of "
        "every model variant with ONNX Runtime's; dropin runs packages written for onnxruntime on "
        "both engines; memory measures memory and start-up; export only fills the cache of models; "
        "flows measures pipelines against their targets; "
        "decode generates text with the weights that --rows names, beside llama.cpp too; "
        "serve loads an HTTP server beside onnxruntime behind FastAPI; "
        "scale measures compiling very large models; "
        "torch times PyTorch modules on Ingot, in eager mode and on Inductor; "
        "operators times single operators, which --rows then names, beside ONNX Runtime",
    )
    add("--rows", nargs="+", default=["*"], help=f"names, globs or {', '.join(GROUPS)}")
    add("--engines", nargs="+", default=[INGOT, *PEERS], help=f"of {', '.join(ENGINES)}")
    add("--isa", choices=["avx2"], help="hold Ingot and OpenVINO to it, and time no other engine")
    add("--threads", nargs="+", type=_thread_counts, default=[[1, 2]], help="default: 1 2")
    add("--seconds", type=float, default=3, help="of timing per row and thread count (default: 3)")
    add("--json", type=Path, metavar="FILE", help="also write the measurements here")
    add("--chart", type=Path, metavar="FILE", help="also draw the speed over each peer, as SVG")
    return parser


def main() -> int:
    options = _parser().parse_args()
    options.engines = list(_select(ENGINES, options.engines))
    if options.isa:
        options.engines = hold_to_avx2(options.engines)
    return 0 if _COMMANDS[options.command](options) else 1


if __name__ == "__main__":
    sys.exit(main())
