"""Exports a language model to ONNX, with its key-value cache as inputs and outputs."""

import argparse
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


class _Step(nn.Module):
    """Takes and gives the cache as plain tensors, which is all that ONNX has."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, position_ids: Tensor, past: list[Tensor]
    ) -> tuple[Tensor, ...]:
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.model(
            input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=cache,
        ).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def export(model: Any, destination: Path, dynamo: bool = True) -> None:
    config = model.config
    batch, tokens, past = 2, 3, 4  # torch.export would take a size of 1 for a constant
    parts = [f"{n}.{part}" for n in range(config.num_hidden_layers) for part in ("key", "value")]
    cache_shape = (batch, config.num_key_value_heads, past, config.head_dim)
    axes = {
        "input_ids": {0: "batch", 1: "tokens"},
        "attention_mask": {0: "batch", 1: "total"},
        "position_ids": {0: "batch", 1: "tokens"},
    }
    cache_axes = {f"past_key_values.{part}": {0: "batch", 2: "past"} for part in parts}
    torch.onnx.export(
        _Step(model).eval(),
        (
            torch.ones(batch, tokens, dtype=torch.int64),
            torch.ones(batch, past + tokens, dtype=torch.int64),
            torch.arange(past, past + tokens).repeat(batch, 1),
            [torch.zeros(cache_shape) for _ in parts],
        ),
        destination,
        input_names=[*axes, *cache_axes],
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamo=dynamo,
        dynamic_shapes=(*axes.values(), list(cache_axes.values())) if dynamo else None,
        dynamic_axes=None if dynamo else axes | cache_axes,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets model.onnx and the tokenizer")
    parser.add_argument("--model", default=REPOSITORY, help="a name on Hugging Face, or a folder")
    options = parser.parse_args()
    AutoTokenizer.from_pretrained(options.model).save_pretrained(options.folder)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    export(model, options.folder / "model.onnx")


if __name__ == "__main__":
    main()
