"""Measures and checks Ingot beside ONNX Runtime and OpenVINO. Run it as `./dev bench`."""

import os

# Set here so that it precedes every import of these libraries, in child processes too.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# A cached compilation would hide both the compile time and the compiler's faults.
os.environ["INGOT_CACHE_SIZE"] = "0"
# numpy's BLAS threads would spin after each norm, beside the engine that is being timed.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
