"""Runs clang-tidy on each source file of a build that was compiled again since it last passed."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SETTINGS = ROOT / ".clang-tidy"


def passes(build: Path, source: Path, object_file: Path) -> bool:
    # The build already knows which headers a file reads: its object is newer than all of them.
    stamp = object_file.with_suffix(".tidy")
    changed = max(object_file.stat().st_mtime, SETTINGS.stat().st_mtime)
    if stamp.exists() and stamp.stat().st_mtime > changed:
        return True
    command = ["clang-tidy", "--quiet", "-p", str(build), str(source)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        stamp.touch()
    else:
        print(done.stdout, done.stderr, flush=True)
    return done.returncode == 0


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    entries = json.loads((build / "compile_commands.json").read_text())
    objects = {Path(entry["file"]): build / entry["output"] for entry in entries}
    ours = [s for s in objects if s.is_relative_to(ROOT) and not s.is_relative_to(ROOT / ".dev")]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda source: passes(build, source, objects[source]), ours))
    print(f"clang-tidy: {sum(results)} of {len(results)} files pass")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
