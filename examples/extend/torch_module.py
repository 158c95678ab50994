"""Runs a PyTorch module in both ways, before and after its parameters change."""

import torch
from torch import nn

import ingot

layer = nn.Conv2d(3, 8, 3)
module = nn.Sequential(layer, nn.BatchNorm2d(8), nn.ReLU()).eval()
x = torch.randn(2, 3, 16, 16)

through_dynamo = torch.compile(module, backend="ingot")
whole = ingot.compile(module, (x,))

with torch.no_grad():
    for _ in range(2):
        print([torch.allclose(run(x), module(x), atol=1e-5) for run in (through_dynamo, whole)])
        layer.weight *= 2
