"""Common architectures with seeded random weights."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from bench.export.network import Network, as_arguments
from bench.export.photos import photos
from bench.tensors import Tensors, relative_error
from bench.zoo import MAIN


def _convolution(
    inputs: int, outputs: int, size: int = 1, stride: int = 1, activation: type[nn.Module] = nn.SiLU
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(outputs),
        activation(),
    )


def _two_convolutions(
    inputs: int, outputs: int, activation: type[nn.Module] = nn.SiLU
) -> nn.Sequential:
    return nn.Sequential(
        _convolution(inputs, outputs, 3, activation=activation),
        _convolution(outputs, outputs, 3, activation=activation),
    )


class _CrossStage(nn.Module):
    """Sends half the channels through a chain of blocks, and merges every intermediate."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = False) -> None:
        super().__init__()
        half = outputs // 2
        self.residual = residual
        self.split = _convolution(inputs, outputs)
        self.blocks = nn.ModuleList(_two_convolutions(half, half) for _ in range(depth))
        self.merge = _convolution((2 + depth) * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.split(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]) if self.residual else block(parts[-1]))
        merged: Tensor = self.merge(torch.cat(parts, 1))
        return merged


class _PoolingPyramid(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = _convolution(channels, channels // 2)
        self.merge = _convolution(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.reduce(x)]
        for _ in range(3):
            levels.append(functional.max_pool2d(levels[-1], 5, 1, 2))
        merged: Tensor = self.merge(torch.cat(levels, 1))
        return merged


class _DetectionHead(nn.Module):
    """Predicts class scores, and a distribution over the distance to each side of a box."""

    BINS = 16
    CLASSES = 80

    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.sides, self.classes = (
            nn.Sequential(_two_convolutions(channels, width), nn.Conv2d(width, width, 1))
            for width in (4 * self.BINS, self.CLASSES)
        )

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        batch, _, height, width = x.shape
        odds = self.sides(x).reshape(batch, 4, self.BINS, -1).softmax(2)
        distances = torch.arange(float(self.BINS), device=x.device)[:, None]
        before, after = (odds * distances).sum(2).chunk(2, 1)
        grid = np.indices((height, width), np.float32).reshape(2, -1) + 0.5
        centres = torch.as_tensor(grid, device=x.device)
        boxes = torch.cat([centres - before, centres + after], 1) * self.stride
        return boxes, self.classes(x).flatten(2).sigmoid()


class _Detector(nn.Module):
    """A one-stage detector with the proportions of the smallest YOLO models."""

    def __init__(self) -> None:
        super().__init__()

        def stage(channels: int, depth: int) -> nn.Module:
            return nn.Sequential(
                _convolution(channels // 2, channels, 3, 2),
                _CrossStage(channels, channels, depth, residual=True),
            )

        self.to_fine = nn.Sequential(_convolution(3, 16, 3, 2), stage(32, 1), stage(64, 2))
        self.to_middle = stage(128, 2)
        self.to_coarse = nn.Sequential(stage(256, 1), _PoolingPyramid(256))
        self.upsample = nn.Upsample(scale_factor=2)
        self.up_middle, self.up_fine = _CrossStage(384, 128), _CrossStage(192, 64)
        self.shrink_fine, self.shrink_middle = (_convolution(c, c, 3, 2) for c in (64, 128))
        self.down_middle, self.down_coarse = _CrossStage(192, 128), _CrossStage(384, 256)
        self.heads = nn.ModuleList(_DetectionHead(8 * stride, stride) for stride in (8, 16, 32))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        fine = self.to_fine(image)
        middle = self.to_middle(fine)
        coarse = self.to_coarse(middle)
        middle = self.up_middle(torch.cat([self.upsample(coarse), middle], 1))
        fine = self.up_fine(torch.cat([self.upsample(middle), fine], 1))
        middle = self.down_middle(torch.cat([self.shrink_fine(fine), middle], 1))
        coarse = self.down_coarse(torch.cat([self.shrink_middle(middle), coarse], 1))
        found = [head(x) for head, x in zip(self.heads, (fine, middle, coarse), strict=True)]
        boxes, scores = zip(*found, strict=True)
        return torch.cat(boxes, 2), torch.cat(scores, 2)


class _UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = (32, 64, 128, 256, 512)
        rising = widths[-2::-1]
        self.down = nn.ModuleList(
            _two_convolutions(a, b, nn.ReLU) for a, b in pairwise((3, *widths))
        )
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in rising)
        self.up = nn.ModuleList(_two_convolutions(2 * w, w, nn.ReLU) for w in rising)
        self.classify = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(block(functional.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for enlarge, block in zip(self.enlarge, self.up, strict=True):
            x = block(torch.cat([skips.pop(), enlarge(x)], 1))
        logits: Tensor = self.classify(x)
        return logits


def _perceptron(*widths: int) -> nn.Sequential:
    layers = [layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class _Ranker(nn.Module):
    """Scores candidates from dense features, embeddings and their pairwise interactions."""

    DENSE = 13
    FIELDS = 36
    VOCABULARY = 10_000
    WIDTH = 16

    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(
            nn.Embedding(self.VOCABULARY, self.WIDTH) for _ in range(self.FIELDS)
        )
        self.bottom = _perceptron(self.DENSE, 64, self.WIDTH)
        self.top = _perceptron((self.FIELDS + 2) * self.WIDTH, 256, 128, 1)

    def forward(self, dense: Tensor, *ids: Tensor) -> Tensor:
        embedded = [table(i) for table, i in zip(self.tables, ids, strict=True)]
        vectors = torch.stack([self.bottom(dense), *embedded], 1)
        interactions = (vectors.sum(1).square() - vectors.square().sum(1)) / 2
        scores: Tensor = self.top(torch.cat([vectors.flatten(1), interactions], 1))
        return scores.sigmoid()


def responsive(module: nn.Module, outputs: list[str], sample: Tensors, other: Tensors) -> Network:
    """Refuses weights under which the input dies out: any engine would then seem correct."""
    with torch.no_grad():
        results = [module.eval()(*as_arguments(inputs)) for inputs in (sample, other)]
    first, second = (result if len(outputs) > 1 else [result] for result in results)
    for name, a, b in zip(outputs, first, second, strict=True):
        assert relative_error(a.numpy(), b.numpy()) > 5e-3, f"{name} hardly varies with the input"
    return Network(module, outputs, {MAIN: sample})


def calibrated(module: nn.Module, outputs: list[str], size: int, batch: int = 1) -> Network:
    images = photos(max(4, batch + 1), size, size)
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.uniform_(layer.weight, 0.5, 1.0)
            nn.init.uniform_(layer.bias, 0.0, 0.5)
    update_bn([torch.from_numpy(images)], module)
    return responsive(module, outputs, {"image": images[:batch]}, {"image": images[-batch:]})


def detector() -> Network:
    return calibrated(_Detector(), ["boxes", "scores"], 640)


def unet() -> Network:
    return calibrated(_UNet(), ["logits"], 256)


def ranker() -> Network:
    def candidates(count: int = 64) -> Tensors:
        ids = torch.randint(_Ranker.VOCABULARY, (_Ranker.FIELDS, count)).numpy()
        fields = {f"field{index}": column for index, column in enumerate(ids)}
        return {"dense": torch.randn(count, _Ranker.DENSE).numpy(), **fields}

    return responsive(_Ranker(), ["scores"], candidates(), candidates())


def mlp() -> Network:
    sample, other = torch.randn(2, 1, 32).numpy()
    return responsive(_perceptron(32, 64, 64, 10), ["y"], {"x": sample}, {"x": other})
