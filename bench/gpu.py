"""Checks the CUDA back end on networks with random weights, and times it beside PyTorch.

tools/gpu_check.py runs it. It needs no network.
"""

import argparse
import copy
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import gettempdir
from typing import TypeVar

import timm
import torch
from torch import Tensor, nn
from transformers import BertConfig, BertModel

import ingot
from bench.export import untrained, varied
from bench.export.network import Network, as_arguments
from bench.export.pretrained import TIMM_NAMES
from bench.tensors import TOLERANCE, Tensors, relative_error
from bench.zoo import MAIN

T = TypeVar("T")

TIMED = ["resnet50", "mobilenetv2", "minilm", "bert-base"]
TORCH_DTYPES = {"f32": torch.float32, "fast": torch.float16}


class _Encoder(nn.Module):
    def __init__(self, **sizes: int) -> None:
        super().__init__()
        self.bert = BertModel(BertConfig(**sizes), add_pooling_layer=False)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        hidden: Tensor = self.bert(input_ids=ids, attention_mask=mask).last_hidden_state
        return hidden


def _encoder(batch: int = 1, **sizes: int) -> Network:
    mask = (torch.arange(128) < 120).long().repeat(batch, 1).numpy()
    samples = ({"ids": ids, "mask": mask} for ids in torch.randint(30_000, (2, batch, 128)).numpy())
    return untrained.responsive(_Encoder(**sizes), ["hidden"], *samples)


def _classifier(name: str, batch: int = 1) -> Network:
    return untrained.calibrated(timm.create_model(name), ["logits"], 224, batch)


NETWORKS: dict[str, Callable[[], Network]] = {
    **{name: partial(_classifier, timm_name) for name, timm_name in TIMM_NAMES.items()},
    "vit-b16": partial(_classifier, "vit_base_patch16_224"),
    "minilm": partial(_encoder, hidden_size=384, num_hidden_layers=6, intermediate_size=1536),
    "bert-base": _encoder,
    "yolo": untrained.detector,
    "unet": untrained.unet,
    "ranker": untrained.ranker,
    "swin-t": varied.swin,
    "resnext50": varied.resnext,
    "densenet121": varied.densenet,
    "llama": varied.llama,
    "resnet50-b32": partial(_classifier, TIMM_NAMES["resnet50"], 32),
    "mobilenetv2-b32": partial(_classifier, TIMM_NAMES["mobilenetv2"], 32),
    "bert-base-b32": partial(_encoder, 32),
}


def exported(name: str) -> tuple[Network, Path]:
    torch.manual_seed(0)
    network = NETWORKS[name]()
    path = Path(gettempdir(), "ingot-gpu-models", f"{name}.onnx")
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        network.export(path, dynamo=True, dynamic=False)
    return network, path


def on_gpu(network: Network, dtype: torch.dtype) -> tuple[nn.Module, list[Tensor]]:
    def moved(x: Tensor) -> Tensor:
        x = x.to("cuda", dtype if x.is_floating_point() else x.dtype)
        return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x

    module = copy.deepcopy(network.module).eval().to("cuda", dtype)
    arguments = [moved(x) for x in as_arguments(network.samples[MAIN])]
    return module.to(memory_format=torch.channels_last), arguments


def side_by_side(job: Callable[[str], T], names: list[str]) -> Iterator[T]:
    """Exporting takes far longer than what the GPU has to do."""
    with ProcessPoolExecutor(None, get_context("spawn"), torch.set_num_threads, (2,)) as pool:
        yield from pool.map(job, names)


def _export(name: str) -> None:
    exported(name)


def _check_row(name: str) -> tuple[str, bool]:
    network, path = exported(name)
    sample = network.samples[MAIN]
    module, arguments = on_gpu(network, torch.float16)
    halves = _by_name(network, module, arguments)
    expected = _by_name(network, *on_gpu(network, torch.float64))
    results, on_cpu = [halves], []
    for precision in TORCH_DTYPES:
        model = ingot.compile(path, device="cuda", precision=precision)
        model.run(sample)
        results.append(model.run(sample))  # from the graph
        on_cpu += model.memory().on_cpu
    half, f32, fast = (
        max(relative_error(result[key], value) for key, value in expected.items())
        for result in results
    )
    holds = f32 <= TOLERANCE and fast <= 2 * half and not on_cpu
    errors = f"{f32:.1e} | {fast:.1e} | {half:.1e}"
    return f"| {name} | {errors} | {len(on_cpu)} | {'yes' if holds else 'NO'} |", holds


def _by_name(network: Network, module: nn.Module, arguments: list[Tensor]) -> Tensors:
    with torch.no_grad():
        result = module(*arguments)
    tensors = result if len(network.outputs) > 1 else [result]
    return dict(zip(network.outputs, (y.cpu().numpy() for y in tensors), strict=True))


def check(names: list[str]) -> bool:
    """Errors are against float64. `fast` may have twice that of PyTorch's float16."""
    rows = dict(side_by_side(_check_row, names))
    print("| Model | Error in f32 | In fast | PyTorch fp16 | Nodes on the CPU | Holds |")
    print("|---|--:|--:|--:|--:|---|", *rows, sep="\n")
    return all(rows.values())


def timed(prepare: Callable[[], Callable[[], object]]) -> tuple[float, float]:
    """The seconds until three runs are done, and the median milliseconds of later runs."""

    def seconds_of(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            run()
        return time.perf_counter() - start

    start = time.perf_counter()
    run = prepare()
    seconds_of(3)
    ready = time.perf_counter() - start
    seconds_of(100)
    return ready, 1e3 * statistics.median(seconds_of(1) for _ in range(500))


def _ingot_run(network: Network, path: Path, precision: str) -> Callable[[], object]:
    model = ingot.compile(path, device="cuda", precision=precision)

    def pointer(x: Tensor) -> ingot.DeviceTensor:
        return ingot.DeviceTensor(x.data_ptr(), str(x.dtype).removeprefix("torch."), x.shape, x)

    inputs = {k: pointer(torch.from_numpy(x).cuda()) for k, x in network.samples[MAIN].items()}
    out = {y.name: pointer(torch.empty(y.shape, device="cuda")) for y in model.outputs}
    return partial(model.context().run, inputs, out)


def _torch_run(module: nn.Module, arguments: list[Tensor], compiles: bool) -> Callable[[], object]:
    forward = torch.compile(module, mode="reduce-overhead") if compiles else module

    def run() -> None:
        forward(*arguments)
        torch.cuda.synchronize()

    return run


def speed(names: list[str], precision: str) -> None:
    """Inputs and outputs stay on the GPU, and each run is waited for."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    list(side_by_side(_export, names))
    rows = []
    for name in names:
        network, path = exported(name)
        module, arguments = on_gpu(network, TORCH_DTYPES[precision])
        ready, ours = timed(partial(_ingot_run, network, path, precision))
        with torch.inference_mode():
            _, eager = timed(partial(_torch_run, module, arguments, False))
            compiling, compiled = timed(partial(_torch_run, module, arguments, True))
        rows.append(
            f"| {name} | {ours:.3f} | {eager:.3f} ({eager / ours:.2f}x) "
            f"| {compiled:.3f} ({compiled / ours:.2f}x) | {ready:.1f} | {compiling:.1f} |"
        )
        print(rows[-1], file=sys.stderr, flush=True)
    print(f"{precision} on {torch.cuda.get_device_name()}, beside PyTorch {torch.__version__}\n")
    print("| Model | Ingot, ms | Eager, ms | Compiled, ms | Ingot ready, s | Compiled ready, s |")
    print("|---|--:|--:|--:|--:|--:|", *rows, sep="\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "job", choices=["check", *TORCH_DTYPES], help="check, or time in a precision"
    )
    parser.add_argument("names", nargs="*", help=f"of {', '.join(NETWORKS)}")
    options = parser.parse_args()
    if options.job == "check":
        return 0 if check(options.names or list(NETWORKS)) else 1
    speed(options.names or TIMED, options.job)
    return 0


if __name__ == "__main__":
    sys.exit(main())
