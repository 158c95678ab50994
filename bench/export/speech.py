"""Speech inputs. A piper voice reads them out, so that no recording has to be fetched."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from scipy.signal import resample_poly

from bench.tensors import Array, Tensors

SAMPLE_RATE = 16_000

# "The ferry left the harbor before dawn." and "Good morning.", in the phonetic alphabet.
PHRASES = ("ðə fˈɛɹi lˈɛft ðə hˈɑːɹbɚ bᵻfˌoːɹ dˈɔːn.", "ɡˈʊd mˈɔːɹnɪŋ.")  # noqa: RUF001

_VOICE_SAMPLE_RATE = 22_050


def voice_file(suffix: str = ".onnx") -> Path:
    stem = "en/en_US/ljspeech/medium/en_US-ljspeech-medium"
    return Path(hf_hub_download("rhasspy/piper-voices", stem + suffix))


def voice_inputs(phrase: str) -> Tensors:
    id_of = json.loads(voice_file(".onnx.json").read_bytes())["phoneme_id_map"]
    # Piper expects start and end marks, with a blank between any two symbols.
    ids = [id_of[symbol][0] for symbol in "_".join(f"^{phrase}$")]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        # Both noise scales are zero, so that engines with different generators can agree.
        "scales": np.array([0, 1, 0], np.float32),
    }


@cache
def spoken(phrase: str) -> Array:
    """The phrase as a waveform at SAMPLE_RATE."""
    (audio,) = onnxruntime.InferenceSession(voice_file()).run(None, voice_inputs(phrase))
    return np.asarray(resample_poly(audio.ravel(), SAMPLE_RATE, _VOICE_SAMPLE_RATE), np.float32)
