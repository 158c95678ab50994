"""Text generation beside ONNX Runtime, and beside llama.cpp if its programs are on the PATH."""

import ctypes
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from bench.decode.engines import NEW_TOKENS, PROMPT_TOKENS, Ingot, LlamaCpp, OnnxRuntime
from bench.decode.files import onnx_file, pytorch_answer
from bench.report import table

FORMATS = {name: name for name in ("f32", "int8", "int4")}

_ENGINES = ("Ingot", "Ingot, MatMulNBits", "ONNX Runtime", "llama.cpp")
_ABSENT = "-"
# Of this model: the keys and values of one token, and the f32 table of which a token reads one row.
_CACHE_BYTES = 30 * 2 * 3 * 64 * 4
_TABLE_BYTES = 49152 * 576 * 4


def _bandwidth(threads: int) -> float:
    """The bytes a second at which the C library searches far more memory than the caches hold."""
    memory = np.ones(1 << 29, np.uint8)
    search = ctypes.CDLL(None).memchr
    search.argtypes = [ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t]
    shares = np.array_split(memory, threads)
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(20):
            start = time.perf_counter()
            list(pool.map(lambda share: search(share.ctypes.data, 0, share.nbytes), shares))
            seconds.append(time.perf_counter() - start)
    return memory.nbytes / median(seconds)


def _cells(found: dict[str, str]) -> list[str]:
    return [found.get(engine, _ABSENT) for engine in _ENGINES]


def measure_decoding(formats: list[str], thread_counts: list[int]) -> bool:
    has_llama = shutil.which("llama-bench") is not None
    if not has_llama:
        print("llama-bench is not on the PATH: see docs/decoding.md", file=sys.stderr)
    decoding = [["Decoding, tokens/s", "Threads", *_ENGINES, "Bandwidth, GB/s", "Ingot's share"]]
    prompts = [["Prompt, tokens/s", "Threads", *_ENGINES]]
    errors = [["KL divergence / same token", *_ENGINES]]
    prompt, answer = pytorch_answer()
    with TemporaryDirectory() as name:
        folder = Path(name)
        exact = Ingot(onnx_file(), folder / "f32.ingot")
        is_right = exact.answer(prompt, len(answer)) == answer
        expected = exact.log_probabilities()
        for weights in formats:
            is_exact = weights == "f32"
            own = exact if is_exact else Ingot(onnx_file(), folder / "own.ingot", weights)
            engines: dict[str, Ingot | OnnxRuntime | LlamaCpp] = {"Ingot": own}
            if not is_exact:
                engines["Ingot, MatMulNBits"] = Ingot(onnx_file(weights), folder / "same.ingot")
            engines["ONNX Runtime"] = OnnxRuntime(onnx_file(weights))
            if has_llama:
                engines["llama.cpp"] = LlamaCpp(weights, folder)

            read = own.weight_bytes - (_TABLE_BYTES if is_exact else 0)
            read += _CACHE_BYTES * (PROMPT_TOKENS + NEW_TOKENS // 2)
            for threads in thread_counts:
                bandwidth = _bandwidth(threads)
                speeds = {name: engine.speed(threads) for name, engine in engines.items()}
                share = read * speeds["Ingot"].decoding / bandwidth
                row = [weights, str(threads)]
                rates = _cells({name: f"{s.decoding:.0f}" for name, s in speeds.items()})
                decoding.append([*row, *rates, f"{bandwidth / 1e9:.1f}", f"{share:.0%}"])
                prompts.append(row + _cells({n: f"{s.prompt:.0f}" for n, s in speeds.items()}))
            if not is_exact:
                found = {name: engine.error(expected) for name, engine in engines.items()}
                texts = {n: f"{e.divergence:.4f} / {e.same_choice:.1%}" for n, e in found.items()}
                errors.append([weights, *_cells(texts)])
    print(*map(table, (decoding, prompts, errors)), sep="\n\n")
    print(
        f"\nIn f32, {len(answer)} greedy tokens {'equal' if is_right else 'differ from'} PyTorch's."
    )
    return is_right
