"""Answers a prompt with a language model that export.py wrote. The cache stays in the context."""

import argparse
from collections.abc import Iterator
from itertools import islice, takewhile
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer, TextStreamer

import ingot

CACHE = {"past_key_values.*": "present.*"}


def greedy_tokens(model: ingot.Model, prompt: list[int]) -> Iterator[int]:
    context = model.context()
    past, tokens = 0, prompt
    while True:
        total = past + len(tokens)
        inputs = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(past, total)[None],
        }
        logits = context.run(inputs)["logits"]
        past, tokens = total, [int(logits[0, -1].argmax())]
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("prompt")
    parser.add_argument("--weights", choices=["f32", "int8", "int4"], default="f32")
    parser.add_argument("--tokens", type=int, default=200, help="the most to generate")
    options = parser.parse_args()

    model = ingot.load(options.folder / "model.onnx", states=CACHE, weights=options.weights)
    tokenizer = AutoTokenizer.from_pretrained(options.folder)
    chat = [{"role": "user", "content": options.prompt}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]

    streamer = TextStreamer(tokenizer)
    answer = takewhile(lambda token: token != tokenizer.eos_token_id, greedy_tokens(model, prompt))
    for token in islice(answer, options.tokens):
        streamer.put(np.array([token]))
    streamer.end()


if __name__ == "__main__":
    main()
