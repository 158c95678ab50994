"""Puts the CUDA back end through its checks on a GPU, from the folder of tools/gpu_pack.py.

It needs compute-sanitizer, and a Python with PyTorch for CUDA 13, timm, transformers, onnxscript,
onnxruntime, scikit-image and pytest-xdist.
"""

import argparse
import os
import subprocess
import sys
import sysconfig
import tarfile
import time
from pathlib import Path
from tempfile import gettempdir
from zipfile import ZipFile

HERE = Path(__file__).resolve().parent
TREE = Path(gettempdir(), "ingot-gpu-check")

PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
ON_CUDA = [*PYTEST, "-p", "on_cuda"]
BENCH = [sys.executable, "-m", "bench.gpu"]
SUITES = ["shared_cases", "kernels", "operators", "fused_operators", "control_flow"]
NOT_OF_MEMORY = "not straight_into"  # what a test of the CPU's memory says does not hold here
KERNELS = [*PYTEST, "tests/test_cuda.py", "-k", "networks or generated or no_kernel or moving"]


def sanitized(tool: str, command: list[str]) -> list[str]:
    # Some tests provoke errors of the API, and the libraries probe with others.
    quiet = ["--report-api-errors", "no"] if tool == "memcheck" else []
    return ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *quiet, *command]


# In the order in which a fault is quickest to find. Each should end within ten minutes.
STAGES = {
    "basics": [[*PYTEST, "tests/test_cuda.py"]],
    "operators": [
        [*ON_CUDA, "-n", "8", *(f"tests/test_{name}.py" for name in SUITES), "-k", NOT_OF_MEMORY],
        [*ON_CUDA, "-n", "8", "tests/test_conformance.py", "-k", "test_standard"],
    ],
    "speed": [[*BENCH, "fast"]],
    "models": [[*BENCH, "check"]],
    "sanitizer": [
        *(sanitized(tool, KERNELS) for tool in ("memcheck", "racecheck", "synccheck")),
        sanitized("memcheck", [*ON_CUDA, "tests/test_shared_cases.py", "tests/test_kernels.py"]),
        sanitized("memcheck", [*BENCH, "check", "mobilenetv2", "resnet18", "minilm"]),
    ],
    "speed-f32": [[*BENCH, "f32"]],
}


def unpack() -> None:
    with tarfile.open(HERE / "ingot.tgz") as tar:
        tar.extractall(TREE, filter="data")
    with ZipFile(next(HERE.glob("onnx-*.whl"))) as wheel:
        wheel.extractall(TREE / "onnx-for-tests")


def environment(command: list[str]) -> dict[str, str]:
    def before(name: str, *folders: Path) -> dict[str, str]:
        return {name: os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(name)]))}

    # PyTorch's own copies of NVIDIA's libraries come first, so that the process has one of each.
    nvidia = sorted(Path(sysconfig.get_path("purelib")).glob("nvidia/*/lib"))
    tests = [TREE / "tests", TREE / "onnx-for-tests"] if "pytest" in command else []
    return {
        "INGOT_TEST_GPU": "1",
        "INGOT_CUDA_LOG": "1",
        **os.environ,
        "INGOT_SHARED": str(TREE / "shared"),
        "PYTHONUNBUFFERED": "1",
        **before("PATH", TREE / "bin"),
        **before("PYTHONPATH", TREE / "python", *tests),
        **before("LD_LIBRARY_PATH", TREE / "lib", *nvidia, Path("/usr/local/cuda/lib64")),
    }


def passes(command: list[str], log: Path) -> bool:
    start = time.monotonic()
    with log.open("a") as file:
        file.write(f"$ {' '.join(command)}\n")
        file.flush()
        earlier = log.stat().st_size
        done = subprocess.run(command, cwd=TREE, env=environment(command), stdout=file, stderr=file)
    print(*log.read_bytes()[earlier:].decode(errors="replace").splitlines()[-20:], sep="\n")
    verdict = "passed" if done.returncode == 0 else "FAILED"
    print(f"{log.stem}: {verdict} in {time.monotonic() - start:.0f} s", flush=True)
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"of {', '.join(STAGES)}; by default all")
    parser.add_argument("--logs", type=Path, default=Path("logs"), help="gets a file a stage")
    parser.add_argument("--run", nargs=argparse.REMAINDER, help="a command of your own instead")
    options = parser.parse_args()
    if unknown := set(options.stages) - set(STAGES):
        parser.error(f"there is no stage {unknown.pop()}")
    stages = {"run": [options.run]} if options.run else {n: STAGES[n] for n in options.stages}
    unpack()
    options.logs.mkdir(parents=True, exist_ok=True)
    results = [
        passes(command, options.logs / f"{name}.log")
        for name, commands in (stages or STAGES).items()
        for command in commands
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
