"""Trains the demo's model and writes digits.onnx. Needs the packages of bench/requirements.txt.

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (1998), from
the UCI Machine Learning Repository, in the copy that scikit-learn ships. A digit is 8x8 counts of
ink from 0 to 16, which the model takes scaled to 0..1.
"""

from pathlib import Path

import onnx
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

MODEL = Path(__file__).with_name("digits.onnx")
EPOCHS = 30
BATCH = 50
HELD_OUT = 297


def build_network() -> nn.Module:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    return nn.Sequential(*block(1, 16), *block(16, 32), nn.Flatten(), nn.Linear(32 * 2 * 2, 10))


def train(network: nn.Module, images: Tensor, labels: Tensor) -> None:
    optimizer = torch.optim.AdamW(network.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            # Noise makes it tolerate digits that were typed as text and not scanned.
            noisy = images[batch] + 0.15 * torch.randn_like(images[batch])
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(noisy), labels[batch]).backward()
            optimizer.step()
        schedule.step()


def export(network: nn.Module, example: Tensor) -> None:
    program = torch.onnx.export(
        nn.Sequential(network, nn.Softmax(dim=1)).eval(),
        (example,),
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_shapes=({0: "batch"},),
        verbose=False,
    )
    assert program is not None
    model = program.model_proto
    # The exporter's notes hold stack traces, with the paths of the machine that ran it.
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("metadata_props")
    onnx.save(model, MODEL)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the order of summation, and so the weights, depend on the count
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
    labels = torch.tensor(digits.target)

    network = build_network()
    train(network, images[:-HELD_OUT], labels[:-HELD_OUT])
    answers = network.eval()(images[-HELD_OUT:]).argmax(1)
    print(f"{(answers == labels[-HELD_OUT:]).sum()} of {HELD_OUT} held-out digits are right")
    export(network, images[:2])


if __name__ == "__main__":
    main()
