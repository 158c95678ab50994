"""More architectures and input sizes, most with seeded random weights."""

import timm
import torch
from torch import Tensor, nn
from torchvision import models
from transformers import AutoModel, LlamaConfig, LlamaModel

from bench.export.network import Network
from bench.export.photos import photos
from bench.export.untrained import calibrated, responsive


def swin() -> Network:
    module = timm.create_model("swin_tiny_patch4_window7_224", img_size=256, window_size=8)
    return calibrated(module, ["logits"], 256)


def resnext() -> Network:
    return calibrated(models.resnext50_32x4d(), ["logits"], 288)


def shufflenet() -> Network:
    return calibrated(models.shufflenet_v2_x1_0(), ["logits"], 320)


def densenet() -> Network:
    return calibrated(models.densenet121(), ["logits"], 192, batch=2)


class _Llama(nn.Module):
    VOCABULARY = 8000

    def __init__(self) -> None:
        super().__init__()
        config = LlamaConfig(
            vocab_size=self.VOCABULARY,
            hidden_size=512,
            intermediate_size=1376,
            num_hidden_layers=8,
            num_attention_heads=8,
            num_key_value_heads=2,
            initializer_range=0.05,  # at the default, attention is all but uniform
        )
        self.llama = LlamaModel(config)

    def forward(self, ids: Tensor) -> Tensor:
        hidden: Tensor = self.llama(input_ids=ids, use_cache=False).last_hidden_state
        return hidden


def llama() -> Network:
    prompt, other = torch.randint(_Llama.VOCABULARY, (2, 1, 300)).numpy()
    return responsive(_Llama(), ["last_hidden_state"], {"input_ids": prompt}, {"input_ids": other})


def inception() -> Network:
    return calibrated(timm.create_model("inception_v3"), ["logits"], 299)


def efficientnet() -> Network:
    return calibrated(timm.create_model("tf_efficientnetv2_b1"), ["logits"], 240)


def hrnet() -> Network:
    return calibrated(timm.create_model("hrnet_w18_small"), ["logits"], 256)


class Encoder(nn.Module):
    def __init__(self, repository: str) -> None:
        super().__init__()
        self.model = AutoModel.from_pretrained(repository)

    def forward(self, x: Tensor) -> Tensor:
        hidden: Tensor = self.model(x).last_hidden_state
        return hidden


def dino() -> Network:
    image, other = photos(2, 336, 336)[:, None]
    module = Encoder("facebook/dinov2-small")
    return responsive(module, ["last_hidden_state"], {"image": image}, {"image": other})


def mpnet() -> Network:
    ids, other = torch.randint(5, 30000, (2, 3, 90)).numpy()
    module = Encoder("sentence-transformers/all-mpnet-base-v2")
    return responsive(module, ["last_hidden_state"], {"input_ids": ids}, {"input_ids": other})
