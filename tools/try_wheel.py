"""Installs a wheel in a new venv, and compiles and runs a model with it, outside the checkout.

usage: try_wheel.py WHEEL [PACKAGE...]

The venv is of the Python that runs this. The packages, by default onnx and onnxruntime, are
installed too, and imported both before Ingot and after it.
"""

import subprocess
import sys
import venv
from pathlib import Path
from tempfile import TemporaryDirectory

MOST_BYTES = 25_000_000
EXAMPLE = Path(__file__).resolve().parents[1] / "examples/digits"

# Nothing may come from the build's environment, which a user does not have.
SCRIPT = """
import {imports}, importlib.metadata, pathlib, runpy
runpy.run_path({demo!r}, run_name="__main__")
assert (pathlib.Path(ingot.__file__).parent / "_native.pyi").exists()
files = importlib.metadata.files("ingot-engine")
assert any("licenses/libprotobuf/" in str(file) for file in files)
ours = [line for line in open("/proc/self/maps") if "libonnx-" in line or "libhwy" in line]
assert ours and all("/ingot_engine.libs/" in line for line in ours), ours
"""


def try_wheel(wheel: Path, packages: list[str], folder: Path) -> None:
    def run(program: str, *arguments: str | Path) -> None:
        command = [folder / "bin" / program, *arguments]
        variables = {"INGOT_CACHE_SIZE": "0", "ORT_DISABLE_TELEMETRY": "1"}
        subprocess.run(command, cwd=folder, env=variables, stdout=subprocess.DEVNULL, check=True)

    venv.create(folder, with_pip=True)
    # -I leaves out PYTHONPATH, on which the build's own package lies.
    pip = [str(folder / "bin/python"), "-I", "-m", "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, str(wheel), *packages], check=True)
    run("ingot", "compile", EXAMPLE / "digits.onnx", "-o", "digits.ingot")
    run("ingot", "bench", "digits.ingot", "--seconds", "0")
    for names in (["ingot", *packages], [*packages, "ingot"]):
        run("python", "-c", SCRIPT.format(imports=", ".join(names), demo=str(EXAMPLE / "demo.py")))


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    wheel = Path(sys.argv[1]).resolve()
    size = wheel.stat().st_size
    if size > MOST_BYTES:
        sys.exit(f"{wheel} has {size:,} bytes, past the limit of {MOST_BYTES:,}")
    with TemporaryDirectory() as folder:
        try_wheel(wheel, sys.argv[2:] or ["onnx", "onnxruntime"], Path(folder))
    print(f"{wheel} has {size / 1e6:.1f} MB, and works")


if __name__ == "__main__":
    main()
