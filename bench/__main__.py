"""The command line of the benchmark."""

import argparse
import json
import sys
from collections.abc import Mapping
from dataclasses import asdict
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

from bench.check import check
from bench.dropin import compare
from bench.dropin.jobs import JOBS
from bench.engines import ENGINES, PEERS
from bench.memory import measure_memory
from bench.operators import time_operators
from bench.operators_cases import CASES
from bench.report import markdown
from bench.rows import ROWS
from bench.speed import measure
from bench.zoo import MODELS, ExportError

Item = TypeVar("Item")


def _select(items: Mapping[str, Item], patterns: list[str]) -> dict[str, Item]:
    """The items that match a name or glob. `resnet18` also stands for `resnet18.*`."""
    chosen = set()
    for pattern in ",".join(patterns).split(","):
        matches = {name for name in items if fnmatchcase(f"{name}.", f"{pattern}.*")}
        if not matches:
            sys.exit(f"nothing matches {pattern!r}; choose from: {', '.join(items)}")
        chosen |= matches
    return {name: item for name, item in items.items() if name in chosen}


def _thread_counts(text: str) -> list[int]:
    parts = text.split(",")
    if not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise argparse.ArgumentTypeError(f"expected counts of 1 or more, got {text!r}")
    return [int(part) for part in parts]


def _speed(options: argparse.Namespace) -> bool:
    rows = list(_select(ROWS, options.rows).values())
    engines = list(_select(ENGINES, options.engines))
    thread_counts = sorted({count for counts in options.threads for count in counts})
    results = measure(rows, engines, thread_counts, options.seconds)
    print(markdown(results))
    if options.json:
        options.json.write_text(json.dumps(asdict(results), indent=2) + "\n")
    return all(engine in PEERS for row in results.rows for engine in row.failures)


def _check(options: argparse.Namespace) -> bool:
    return check(list(_select(MODELS, options.rows).values()))


def _dropin(options: argparse.Namespace) -> bool:
    return compare(list(_select(JOBS, options.rows)))


def _memory(options: argparse.Namespace) -> bool:
    measure_memory(list(_select(ROWS, options.rows).values()), max(map(max, options.threads)))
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


_COMMANDS = {
    "speed": _speed,
    "check": _check,
    "dropin": _dropin,
    "memory": _memory,
    "export": _export,
    "operators": _operators,
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="./dev bench", epilog=f"rows: {', '.join(ROWS)}")
    add = parser.add_argument
    add(
        "command",
        nargs="?",
        choices=_COMMANDS,
        default="speed",
        help="speed (the default) times Ingot beside its peers; check compares the outputs of "
        "every model variant with ONNX Runtime's; dropin runs packages written for onnxruntime on "
        "both engines; memory measures memory and start-up; export only fills the cache of models; "
        "operators times single operators, which --rows then names, beside ONNX Runtime",
    )
    add("--rows", nargs="+", default=["*"], help="names or globs (default: all)")
    add("--engines", nargs="+", default=["*"], help=f"of {', '.join(ENGINES)} (default: all)")
    add("--threads", nargs="+", type=_thread_counts, default=[[1, 2]], help="default: 1 2")
    add("--seconds", type=float, default=3, help="of timing per row and thread count (default: 3)")
    add("--json", type=Path, metavar="FILE", help="also write the measurements here")
    return parser


def main() -> int:
    options = _parser().parse_args()
    return 0 if _COMMANDS[options.command](options) else 1


if __name__ == "__main__":
    sys.exit(main())
