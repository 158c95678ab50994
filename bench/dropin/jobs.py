"""Each package's own job. Imports are late, so that Ingot can first take onnxruntime's place."""

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.tensors import Array
from bench.zoo import MODELS, ROOT


@dataclass(frozen=True)
class Answer:
    verdict: str  # what a user would see, which must be the same
    numbers: Array  # what it was drawn from, which must be close


Work = Callable[[], Answer]


@dataclass(frozen=True)
class Job:
    prepare: Callable[[], Any]  # runs once, and makes the material that both engines get
    start: Callable[[Any], Work]


def _speech() -> Array:
    from bench.export.speech import PHRASES, SAMPLE_RATE, spoken

    pause = np.zeros(SAMPLE_RATE, np.float32)
    return np.concatenate([pause, spoken(PHRASES[0]), pause, spoken(PHRASES[1]), pause])


def _silero_vad(audio: Array) -> Work:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, samples = load_silero_vad(onnx=True), torch.from_numpy(audio)

    def work() -> Answer:
        spans = get_speech_timestamps(samples, model)
        verdict = " ".join(f"{span['start']}..{span['end']}" for span in spans)
        return Answer(verdict, model.audio_forward(samples[None], 16_000).numpy())

    return work


def scanned_pages() -> list[Array]:
    from skimage import data

    page = np.repeat(data.page()[..., None], 3, axis=2)
    return [page, page[:70, :300].repeat(2, axis=0).repeat(2, axis=1), np.rot90(page, 2).copy()]


def _rapidocr(pages: list[Array]) -> Work:
    from rapidocr import RapidOCR

    reader = RapidOCR(params={"Global.log_level": "error"})

    def work() -> Answer:
        results = [reader(page) for page in pages]
        text = " / ".join(line for result in results for line in result.txts)
        return Answer(text, np.concatenate([result.scores for result in results]))

    return work


def _files() -> list[bytes]:
    paths = [argparse.__file__, sys.executable, f"{ROOT}/dev", f"{ROOT}/src/core/dim.cc"]
    listing = json.dumps({name: str(model.path) for name, model in MODELS.items()}, indent=2)
    return [*(Path(path).read_bytes() for path in paths), listing.encode()]


def _magika(files: list[bytes]) -> Work:
    from magika import Magika

    detector = Magika()

    def work() -> Answer:
        results = [detector.identify_bytes(content) for content in files]
        labels = " ".join(result.output.label for result in results)
        return Answer(labels, np.array([result.score for result in results]))

    return work


_MINILM = "Xenova/all-MiniLM-L6-v2"


def _documents() -> tuple[str, list[str]]:
    from huggingface_hub import hf_hub_download

    from bench.export.text import SENTENCES

    names = ["onnx/model.onnx", "tokenizer_config.json", "tokenizer.json"]
    files = [Path(hf_hub_download(_MINILM, name)) for name in names]
    return str(files[-1].parent), list(SENTENCES)


def _fastembed(material: tuple[str, list[str]]) -> Work:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    folder, documents = material
    TextEmbedding.add_custom_model(_MINILM, PoolingType.MEAN, True, ModelSource(hf=_MINILM), 384)
    model = TextEmbedding(_MINILM, specific_model_path=folder)

    def work() -> Answer:
        vectors = np.stack(list(model.embed(documents)))
        (query,) = model.query_embed("How is metal cast?")
        return Answer(documents[int((vectors @ query).argmax())], vectors)

    return work


def _voice() -> tuple[Path, Path]:
    from bench.export.speech import voice_file

    return voice_file(), voice_file(".onnx.json")


def _piper(files: tuple[Path, Path]) -> Work:
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(*files)
    # Without noise, engines with different generators can agree.
    settings = SynthesisConfig(noise_scale=0, noise_w_scale=0)

    def work() -> Answer:
        chunks = voice.synthesize("The ferry left the harbor before dawn. Good morning.", settings)
        audio = np.concatenate([chunk.audio_float_array for chunk in chunks])
        return Answer(f"{audio.size} samples", audio)

    return work


@dataclass(frozen=True)
class _Recording:
    spectrogram: Array
    tokenizer_file: str
    # The exported decoder takes each layer's keys and values of the audio as inputs.
    projections: dict[str, tuple[Array, Array | float]]


_WHISPER_MODELS = ("whisper-encoder.dynamo.dynamic", "whisper-decoder")


def _recording() -> _Recording:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    repository = "openai/whisper-tiny"
    for name in _WHISPER_MODELS:
        MODELS[name].ensure_cached()
    weights = load_file(hf_hub_download(repository, "model.safetensors"))
    projections = {}
    for layer in range(4):
        for part in ("key", "value"):
            stem = f"model.decoder.layers.{layer}.encoder_attn.{part[0]}_proj"
            projections[f"{layer}.{part}"] = (
                weights[f"{stem}.weight"],
                weights.get(f"{stem}.bias", 0.0),
            )
    spectrogram = np.load(MODELS[_WHISPER_MODELS[0]].sample_path())["input_features"]
    return _Recording(spectrogram, hf_hub_download(repository, "tokenizer.json"), projections)


def _whisper(recording: _Recording) -> Work:
    import onnxruntime
    from tokenizers import Tokenizer

    encoder, decoder = (onnxruntime.InferenceSession(MODELS[name].path) for name in _WHISPER_MODELS)
    tokenizer = Tokenizer.from_file(recording.tokenizer_file)
    marks = ["startoftranscript", "en", "transcribe", "notimestamps", "endoftext"]
    *prompt, end = (tokenizer.token_to_id(f"<|{mark}|>") for mark in marks)

    def work() -> Answer:
        (states,) = encoder.run(None, {"input_features": recording.spectrogram})
        inputs = {}
        for name, (weight, bias) in recording.projections.items():
            # einsum, since the threads of BLAS would go on spinning beside the engine's.
            heads = (np.einsum("btk,nk->btn", states, weight) + bias).reshape(1, -1, 6, 64)
            inputs[f"audio.{name}"] = heads.transpose(0, 2, 1, 3).copy()
            inputs[f"past.{name}"] = np.empty((1, 6, 0, 64), np.float32)
        tokens, scores = list(prompt), list[Array]()
        while tokens[-1] != end and len(tokens) < 64:
            logits, *present = decoder.run(None, {"token": [[tokens[len(scores)]]], **inputs})
            inputs.update(
                zip((f"past.{name}" for name in recording.projections), present, strict=True)
            )
            scores.append(logits)
            if len(scores) == len(tokens):
                tokens.append(int(logits.argmax()))
        return Answer(tokenizer.decode(tokens).strip(), np.stack(scores))

    return work


JOBS = {
    "silero-vad": Job(_speech, _silero_vad),
    "rapidocr": Job(scanned_pages, _rapidocr),
    "magika": Job(_files, _magika),
    "fastembed": Job(_documents, _fastembed),
    "piper": Job(_voice, _piper),
    "whisper": Job(_recording, _whisper),
}
