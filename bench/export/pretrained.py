"""Image and text models with their trained weights."""

import timm
from torch import Tensor, nn
from transformers import BertModel, GPT2Model, ViTForImageClassification

from bench.export.network import Network
from bench.export.photos import HALF, photos
from bench.export.text import tokens
from bench.zoo import MAIN, OTHER

TIMM_NAMES = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "mobilenetv2": "mobilenetv2_100.ra_in1k",
    "mobilenetv3-small": "mobilenetv3_small_100.lamb_in1k",
    "efficientnet-b0": "efficientnet_b0.ra_in1k",
    "convnext-t": "convnext_tiny.fb_in1k",
}


def cnn(name: str, batch: int = 1) -> Network:
    return Network(
        timm.create_model(TIMM_NAMES[name], pretrained=True),
        ["logits"],
        {MAIN: {"image": photos(batch, 224, 224)}, OTHER: {"image": photos(3, 160, 200)}},
        {"image": {0: "batch", 2: "height", 3: "width"}, "logits": {0: "batch"}},
    )


class _Vit(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.vit = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")

    def forward(self, image: Tensor) -> Tensor:
        logits: Tensor = self.vit(image).logits
        return logits


def vit() -> Network:
    return Network(
        _Vit(),
        ["logits"],
        {label: {"image": photos(n, 224, 224, HALF, HALF)} for label, n in ((MAIN, 1), (OTHER, 2))},
        {"image": {0: "batch"}, "logits": {0: "batch"}},
    )


class _Bert(nn.Module):
    REPOSITORY = "google-bert/bert-base-uncased"

    def __init__(self, repository: str = REPOSITORY) -> None:
        super().__init__()
        self.bert = BertModel.from_pretrained(repository)

    def forward(self, ids: Tensor, mask: Tensor, types: Tensor) -> tuple[Tensor, Tensor]:
        result = self.bert(input_ids=ids, attention_mask=mask, token_type_ids=types)
        return result.last_hidden_state, result.pooler_output


class _Gpt2(nn.Module):
    REPOSITORY = "openai-community/gpt2"

    def __init__(self) -> None:
        super().__init__()
        self.gpt2 = GPT2Model.from_pretrained(self.REPOSITORY)

    def forward(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.gpt2(input_ids=ids, use_cache=False).last_hidden_state
        return hidden, hidden[:, -1] @ self.gpt2.wte.weight.T


def gpt2() -> Network:
    ids = tokens(_Gpt2.REPOSITORY, 1, 128)["input_ids"]
    return Network(_Gpt2(), ["last_hidden_state", "logits"], {MAIN: {"input_ids": ids}})


def minilm() -> Network:
    """The module that the published ONNX file came from."""
    module = _Bert("sentence-transformers/all-MiniLM-L6-v2")
    return Network(module, ["last_hidden_state", "pooler_output"], {})


def bert() -> Network:
    main = tokens(_Bert.REPOSITORY, 1, 128)
    per_token = {name: {0: "batch", 1: "sequence"} for name in (*main, "last_hidden_state")}
    return Network(
        _Bert(),
        ["last_hidden_state", "pooler_output"],
        {MAIN: main, OTHER: tokens(_Bert.REPOSITORY, 3, 37, padded=True)},
        {**per_token, "pooler_output": {0: "batch"}},
    )
