"""The rows of the benchmark: a model, and the requests to time it on."""

from dataclasses import dataclass

import numpy as np

from bench.tensors import Tensors, read_tensors
from bench.zoo import CNNS, EXTRAS, MAIN, MODELS, SHIPPED, Model


@dataclass(frozen=True)
class Row:
    name: str
    model: Model
    label: str = MAIN  # which of the model's samples
    core: bool = False  # in the headline mean, which leaves out overhead-bound models
    stream: bool = False  # every request is a cut of the sample with a random batch and length

    def sample(self) -> Tensors:
        return read_tensors(self.model.sample_path(self.label))

    def first_request(self, sample: Tensors) -> Tensors:
        """The inputs on which the outputs are checked."""
        return stream_requests(sample, seed=0)[0] if self.stream else sample


def stream_requests(sample: Tensors, seed: int) -> list[Tensors]:
    """A few requests of 1 to 4 rows, and of 4 tokens up to the sample's length."""
    longest = next(iter(sample.values())).shape[1]
    shapes = np.random.default_rng(seed).integers((1, 4), (4, longest), (4, 2), endpoint=True)
    return [
        {name: tokens[:batch, :length].copy() for name, tokens in sample.items()}
        for batch, length in shapes
    ]


def _exported(network: str, *, core: bool = True) -> Row:
    return Row(network, MODELS[f"{network}.dynamo.fixed"], core=core)


ROWS = {
    row.name: row
    for row in (
        *(_exported(network) for network in CNNS),
        Row("minilm-1x16", MODELS["minilm"], "1x16", core=True),
        Row("minilm-1x128", MODELS["minilm"], core=True),
        Row("minilm-16x256", MODELS["minilm"], "16x256", core=True),
        _exported("bert-base"),
        _exported("whisper-encoder"),
        _exported("vit-b16", core=False),
        Row("minilm-stream", MODELS["minilm"], "16x256", stream=True),
        *(Row(name, MODELS[name]) for name in EXTRAS + SHIPPED),
    )
}
