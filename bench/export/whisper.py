"""Whisper-tiny, as an encoder and as one step of the decoder with a key-value cache."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import WhisperFeatureExtractor, WhisperModel

from bench.export.network import Network
from bench.export.speech import PHRASES, SAMPLE_RATE, spoken
from bench.tensors import Array, Tensors
from bench.zoo import MAIN, OTHER

_REPOSITORY = "openai/whisper-tiny"
# The tokens for: start of transcript, English, transcribe, no timestamps.
_PROMPT = (50258, 50259, 50359, 50363)


def _spectrograms(batch: int) -> Array:
    extractor = WhisperFeatureExtractor.from_pretrained(_REPOSITORY)
    audio = [spoken(phrase) for phrase in PHRASES[:batch]]
    return np.ascontiguousarray(extractor(audio, sampling_rate=SAMPLE_RATE).input_features)


class _Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = WhisperModel.from_pretrained(_REPOSITORY).encoder

    def forward(self, features: Tensor) -> Tensor:
        states: Tensor = self.encoder(features).last_hidden_state
        return states


def encoder() -> Network:
    return Network(
        _Encoder(),
        ["last_hidden_state"],
        {MAIN: {"input_features": _spectrograms(1)}, OTHER: {"input_features": _spectrograms(2)}},
        {"input_features": {0: "batch"}, "last_hidden_state": {0: "batch"}},
    )


def _split_heads(attention: Any, x: Tensor) -> Tensor:
    return x.reshape(x.shape[0], -1, attention.num_heads, attention.head_dim).transpose(1, 2)


def _keys_and_values(attention: Any, x: Tensor) -> list[Tensor]:
    return [_split_heads(attention, project(x)) for project in (attention.k_proj, attention.v_proj)]


def _attend(attention: Any, x: Tensor, keys: Tensor, values: Tensor) -> Any:
    mixed = scaled_dot_product_attention(_split_heads(attention, attention.q_proj(x)), keys, values)
    return attention.out_proj(mixed.transpose(1, 2).flatten(2))


class _DecoderStep(nn.Module):
    """Decodes one token. Spelled out because the cache classes of transformers do not export.

    `cache` holds the keys and values of each layer's earlier tokens, then those of the audio.
    """

    def __init__(self) -> None:
        super().__init__()
        self.decoder: Any = WhisperModel.from_pretrained(_REPOSITORY).decoder

    def forward(self, token: Tensor, *cache: Tensor) -> tuple[Tensor, ...]:
        decoder = self.decoder
        past, audio = cache[: len(cache) // 2], cache[len(cache) // 2 :]
        x = decoder.embed_tokens(token) + decoder.embed_positions.weight[past[0].shape[2]]
        present: list[Tensor] = []
        for index, layer in enumerate(decoder.layers):
            pair = slice(2 * index, 2 * index + 2)
            normed = layer.self_attn_layer_norm(x)
            latest = _keys_and_values(layer.self_attn, normed)
            present += [torch.cat(parts, dim=2) for parts in zip(past[pair], latest, strict=True)]
            x = x + _attend(layer.self_attn, normed, *present[pair])
            x = x + _attend(layer.encoder_attn, layer.encoder_attn_layer_norm(x), *audio[pair])
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        return decoder.layer_norm(x) @ decoder.embed_tokens.weight.T, *present

    def cache_names(self, kind: str) -> list[str]:
        layers = range(len(self.decoder.layers))
        return [f"{kind}.{layer}.{part}" for layer in layers for part in ("key", "value")]

    def inputs_after(self, steps: int, batch: int) -> Tensors:
        """The inputs that greedy transcription has reached after `steps` tokens."""
        states = _Encoder().eval()(torch.from_numpy(_spectrograms(batch)))
        layers = self.decoder.layers
        audio = [part for layer in layers for part in _keys_and_values(layer.encoder_attn, states)]
        past = [part[:, :, :0] for part in audio]
        token = torch.full((batch, 1), _PROMPT[0])
        for step in range(1, steps + 1):
            logits, *past = self(token, *past, *audio)
            token = (
                torch.full((batch, 1), _PROMPT[step]) if step < len(_PROMPT) else logits.argmax(2)
            )
        names = ["token", *self.cache_names("past"), *self.cache_names("audio")]
        tensors = [token, *past, *audio]
        return {
            name: t.detach().contiguous().numpy() for name, t in zip(names, tensors, strict=True)
        }


def decoder() -> Network:
    step = _DecoderStep().eval()
    return Network(
        step,
        ["logits", *step.cache_names("present")],
        {MAIN: step.inputs_after(10, batch=1), OTHER: step.inputs_after(5, batch=2)},
        {
            **{name: {0: "batch"} for name in ("token", "logits", *step.cache_names("audio"))},
            **{name: {0: "batch", 2: "past"} for name in step.cache_names("past")},
            **{name: {0: "batch", 2: "present"} for name in step.cache_names("present")},
        },
    )
