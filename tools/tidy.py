"""Runs clang-tidy on each source file of a build that was compiled again since it last passed."""

import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SETTINGS = ROOT / ".clang-tidy"
ONLY_FOR_GCC = ("-fno-tree-", "-fvect-", "--param=")

Entry = dict[str, str]  # of compile_commands.json


def options_of(entry: Entry) -> list[str]:
    words = shlex.split(entry["command"])
    return [word for word in words[1 : words.index("-o")] if not word.startswith(ONLY_FOR_GCC)]


def is_newer(path: Path, *others: Path) -> bool:
    return path.exists() and all(path.stat().st_mtime > other.stat().st_mtime for other in others)


def precompile(entry: Entry) -> None:
    """Parsing is a third of the time, and Clang cannot read what GCC has precompiled."""
    for_gcc = Path(entry["output"])
    for_clang = for_gcc.with_suffix(".pch")
    if not is_newer(for_clang, for_gcc):
        for_clang.unlink(missing_ok=True)  # or it would be read in the making of itself
        command = ["clang++", *options_of(entry), "-w", "-fpch-instantiate-templates"]
        subprocess.run([*command, "-o", for_clang, "-c", entry["file"]], check=True)


def passes(entry: Entry) -> bool:
    # The build already knows which headers a file reads: its object is newer than all of them.
    object_file = Path(entry["output"])
    stamp = object_file.with_suffix(".tidy")
    if is_newer(stamp, object_file, SETTINGS):
        return True
    command = ["clang-tidy", "--quiet", entry["file"], "--", *options_of(entry)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        stamp.touch()
    else:
        print(done.stdout, done.stderr, flush=True)
    return done.returncode == 0


def is_ours(source: Path) -> bool:
    return source.is_relative_to(ROOT) and not source.is_relative_to(ROOT / ".dev")


def main() -> int:
    entries: list[Entry] = json.loads(Path(sys.argv[1], "compile_commands.json").read_text())
    ours = {entry["file"]: entry for entry in entries if is_ours(Path(entry["file"]))}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(precompile, [entry for entry in entries if entry["output"].endswith(".gch")]))
        results = list(pool.map(passes, ours.values()))
    print(f"clang-tidy: {sum(results)} of {len(results)} files pass")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
