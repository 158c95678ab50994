"""What is measured of a language model, on each engine."""

import json
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import ingot
from bench.decode.files import PROSE, gguf_file, output_of, tokens_of
from bench.tensors import Array, Tensors

PROMPT_TOKENS = 64
NEW_TOKENS = 64
TRIALS = 3
# Errors are over the second half of each passage, as llama-perplexity has them.
PASSAGES = 3
PASSAGE_TOKENS = 512
_SCORED = slice(PASSAGE_TOKENS // 2, -1)

Step = Callable[[Tensors], Array]


@dataclass(frozen=True)
class Speed:
    """In tokens a second."""

    prompt: float
    decoding: float


@dataclass(frozen=True)
class Error:
    """Of the next token's distribution, against f32."""

    divergence: float
    same_choice: float


class OnnxDecoder(ABC):
    @abstractmethod
    def start(self, threads: int) -> Callable[[], Step]:
        """Loads the model. Each call of the result begins a text, and gives what continues it."""

    @staticmethod
    def _logits(step: Step, past: int, tokens: Sequence[int]) -> Array:
        total = past + len(tokens)
        inputs = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(past, total)[None],
        }
        logits: Array = step(inputs)[0]
        return logits

    def _extend(self, step: Step, past: int, text: list[int], count: int) -> None:
        for _ in range(count):
            logits = self._logits(step, past, text[past:])
            past = len(text)
            text.append(int(logits[-1].argmax()))

    def answer(self, prompt: list[int], count: int) -> list[int]:
        text = list(prompt)
        self._extend(self.start(2)(), 0, text, count)
        return text[len(prompt) :]

    def speed(self, threads: int) -> Speed:
        begin = self.start(threads)
        self._extend(begin(), 0, [1], 1)
        seconds = []
        for _ in range(TRIALS):
            step, text = begin(), tokens_of(PROSE)[:PROMPT_TOKENS]
            start = time.perf_counter()
            self._extend(step, 0, text, 1)
            middle = time.perf_counter()
            self._extend(step, PROMPT_TOKENS, text, NEW_TOKENS)
            seconds.append((middle - start, time.perf_counter() - middle))
        prompt, decoding = np.min(seconds, axis=0)
        return Speed(PROMPT_TOKENS / prompt, NEW_TOKENS / decoding)

    def log_probabilities(self) -> Array:
        begin = self.start(2)
        passages = np.reshape(tokens_of(PROSE)[: PASSAGES * PASSAGE_TOKENS], (PASSAGES, -1))
        logits = np.concatenate([self._logits(begin(), 0, p)[_SCORED] for p in passages.tolist()])
        logits -= logits.max(axis=1, keepdims=True)
        result: Array = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
        return result

    def error(self, exact: Array) -> Error:
        found = self.log_probabilities()
        divergence = (np.exp(exact) * (exact - found)).sum(axis=1).mean()
        return Error(divergence, (exact.argmax(axis=1) == found.argmax(axis=1)).mean())


class Ingot(OnnxDecoder):
    def __init__(self, source: Path, destination: Path, weights: str = "f32") -> None:
        model = ingot.compile(source, states={"past_key_values.*": "present.*"}, weights=weights)
        model.save(destination)
        self._path = destination
        self.weight_bytes = model.memory().weights.nbytes or 0

    def start(self, threads: int) -> Callable[[], Step]:
        context = ingot.load(self._path, threads).context()

        def begin() -> Step:
            context.reset_state()
            return lambda inputs: context.run(inputs)["logits"]

        return begin


class OnnxRuntime(OnnxDecoder):
    def __init__(self, source: Path) -> None:
        self._source = source

    def start(self, threads: int) -> Callable[[], Step]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(self._source, options, ["CPUExecutionProvider"])
        past = [port for port in session.get_inputs() if port.name.startswith("past_")]

        def begin() -> Step:
            cache: dict[str, Any] = {
                port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
                for port in past
            }

            def step(inputs: Tensors) -> Array:
                logits: Array
                logits, *present = session.run(None, inputs | cache)
                cache.update(zip(list(cache), present, strict=True))
                return logits

            return step

        return begin


class LlamaCpp:
    """Measured by its own programs."""

    def __init__(self, weights: str, folder: Path) -> None:
        self._path = gguf_file(weights)
        self._folder = folder

    def speed(self, threads: int) -> Speed:
        def rate(*test: object) -> float:
            options = ("-m", self._path, "-t", threads, "-r", TRIALS, "-o", "json")
            return float(
                max(json.loads(output_of("llama-bench", *options, *test))[0]["samples_ts"])
            )

        return Speed(
            rate("-p", PROMPT_TOKENS, "-n", 0), rate("-p", 0, "-n", NEW_TOKENS, "-d", PROMPT_TOKENS)
        )

    def error(self, exact: Array) -> Error:
        """Against its own f32, which it saves in a form of its own."""
        text, saved = self._folder / "prose.txt", self._folder / "f32.logits"
        text.write_text(PROSE)
        command = ("llama-perplexity", "-f", text, "-c", PASSAGE_TOKENS, "--chunks", PASSAGES)
        if not saved.exists():
            output_of(*command, "-m", gguf_file(), "--kl-divergence-base", saved)
        # Larger batches would go to BLAS in f32, and hide the error of decoding.
        options = ("-m", self._path, "-ub", 16, "--kl-divergence-base", saved, "--kl-divergence")
        report = output_of(*command, *options)
        divergence, same = (
            float(re.findall(rf"{label}: +([\d.]+)", report)[0])
            for label in ("Mean +KLD", "Same top p")
        )
        return Error(divergence, same / 100)
