"""Networks that show whether Ingot's speed carries over to other architectures and input sizes."""

import timm
import torch
from torch import Tensor, nn
from torchvision import models
from transformers import T5EncoderModel, Wav2Vec2Model

from bench.export.network import Network
from bench.export.untrained import calibrated, responsive


def regnet() -> Network:
    return calibrated(timm.create_model("regnety_016"), ["logits"], 288)


def inception() -> Network:
    return calibrated(timm.create_model("inception_v3"), ["logits"], 299)


class _Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)

    def forward(self, image: Tensor) -> Tensor:
        classes: Tensor = self.network(image)["out"]
        return classes


def lraspp() -> Network:
    return calibrated(_Segmenter(), ["classes"], 416)


class _Encoder(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        hidden: Tensor = self.model(x).last_hidden_state
        return hidden


def t5() -> Network:
    ids, other = torch.randint(32000, (2, 3, 90)).numpy()
    module = _Encoder(T5EncoderModel.from_pretrained("google-t5/t5-small"))
    return responsive(module, ["last_hidden_state"], {"input_ids": ids}, {"input_ids": other})


def wav2vec() -> Network:
    sound, other = torch.randn(2, 1, 40000).numpy()
    module = _Encoder(Wav2Vec2Model.from_pretrained("facebook/wav2vec2-base-960h"))
    return responsive(module, ["last_hidden_state"], {"sound": sound}, {"sound": other})
