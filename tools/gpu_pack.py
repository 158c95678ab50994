"""Packs what tools/gpu_check.py needs into a small folder, for a GPU machine with no network."""

import argparse
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / ".dev" / "build"
MOST_BYTES = 60 << 20


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def configure_for(python: str | Path) -> None:
    forget = ["-U", "*Python*", "-U", "SKBUILD*"]  # a wheel's build leaves the module's suffix
    run("cmake", "-S", ROOT, "-B", BUILD, *forget, f"-DPython_EXECUTABLE={python}")


def build_module(python: Path) -> None:
    """The extension module is for one version of Python. Those of several lie side by side."""
    configure_for(python)
    try:
        subprocess.run(["ninja", "-C", BUILD, "--quiet", "_native"], check=True)
    finally:
        configure_for(sys.executable)


def gather(tree: Path, cases: Path) -> None:
    package = BUILD / "python/ingot"
    folders = {"python/ingot": package, "tests": ROOT / "tests/python", "bench": ROOT / "bench"}
    if cases.is_dir():
        folders["shared/cases"] = cases
    for name, source in folders.items():
        shutil.copytree(source, tree / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("bin/ingot", "lib/libingot-cuda.so"):
        (tree / name).parent.mkdir()
        shutil.copy(BUILD / name, tree / name)
    # The environment's libraries. The C library and NVIDIA's are the machine's own.
    needed = run("ldd", BUILD / "bin/ingot", BUILD / "lib/libingot-cuda.so", *package.glob("*.so"))
    for library in set(map(Path, re.findall(r"=> (/\S+)", needed))):
        if library.resolve().is_relative_to(Path(sys.prefix).resolve()):
            shutil.copy(library, tree / "lib")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--python", type=Path, required=True, help="of that machine's version, with numpy and pip"
    )
    parser.add_argument("--cases", type=Path, default=ROOT.parent / "shared" / "cases")
    options = parser.parse_args()
    if not (BUILD / "lib/libingot-cuda.so").exists():
        sys.exit("this build has no CUDA back end")
    build_module(options.python.absolute())

    options.folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(ROOT / "tools/gpu_check.py", options.folder)
    with TemporaryDirectory() as tree, tarfile.open(options.folder / "ingot.tgz", "w:gz") as tar:
        gather(Path(tree), options.cases)
        tar.add(tree, ".")
    # The operator tests are the files in this very release.
    download = ["-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--dest"]
    run(options.python, *download, options.folder, f"onnx=={onnx.__version__}")

    size = sum(file.stat().st_size for file in options.folder.iterdir())
    print(f"{options.folder}: {size / 2**20:.1f} MiB")
    sys.exit(0 if size <= MOST_BYTES else f"that is more than {MOST_BYTES >> 20} MiB")


if __name__ == "__main__":
    main()
