"""Inputs for BERT-like encoders."""

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from bench.tensors import Tensors

SENTENCES = (
    "The ferry left the harbour before dawn, and the gulls followed it as far as the lighthouse.",
    "Molten copper is poured into a mould, where it cools for several hours.",
    "Why does bread rise faster in a warm kitchen than in a cold one?",
    "She tuned the old piano herself, one string at a time, over three rainy weekends.",
    "Glaciers carve wide valleys, whereas rivers cut narrow ones.",
    "The 7:45 train was cancelled again, so we shared a taxi to the airport.",
    "A compiler turns a program into instructions that a processor can execute directly.",
    "Nobody on the committee could remember who had ordered two hundred folding chairs.",
)


def tokens(repository: str, batch: int, length: int, *, padded: bool = False) -> Tensors:
    """Text that fills every row or, if `padded`, one sentence a row with the rest masked."""
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(length=length)
    sentences_per_row = 1 if padded else length
    rows = tokenizer.encode_batch(
        [
            " ".join(SENTENCES[(row + i) % len(SENTENCES)] for i in range(sentences_per_row))
            for row in range(batch)
        ]
    )
    return {
        "input_ids": np.array([row.ids for row in rows], np.int64),
        "attention_mask": np.array([row.attention_mask for row in rows], np.int64),
        "token_type_ids": np.array([row.type_ids for row in rows], np.int64),
    }
