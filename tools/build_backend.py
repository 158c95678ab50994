"""How pip builds Ingot: with scikit-build-core, into a wheel that holds the libraries it needs.

Where CMake does not find those libraries, they and the compiler come from environment.yml.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from scikit_build_core import build
from scikit_build_core.build import (
    build_sdist,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]

ROOT = Path(__file__).resolve().parents[1]


def finds_dependencies() -> bool:
    with TemporaryDirectory() as folder:
        options = [f"-DPython_EXECUTABLE={sys.executable}", "-DINGOT_BUILD_TESTS=OFF"]
        done = subprocess.run(["cmake", "-S", ROOT, "-B", folder, *options], capture_output=True)
    return done.returncode == 0


def use_environment() -> None:
    # pip's PYTHONPATH would hide the environment's own packages from its Python.
    subprocess.run([ROOT / "dev", "environment"], env=os.environ | {"PYTHONPATH": ""}, check=True)
    os.environ["CMAKE_TOOLCHAIN_FILE"] = str(ROOT / "cmake/toolchains/environment.cmake")


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, list[str] | str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    if not finds_dependencies():
        use_environment()
    with TemporaryDirectory() as folder:
        bare = Path(folder, build.build_wheel(folder, config_settings, metadata_directory))
        whole = Path(folder, "whole")
        repair = [sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", str(whole)]
        subprocess.run([*repair, bare], check=True)
        (wheel,) = whole.iterdir()
        Path(wheel_directory, wheel.name).write_bytes(wheel.read_bytes())
    return wheel.name
