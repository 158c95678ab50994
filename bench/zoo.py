"""The list of models, and the cache of their files.

`NAME.onnx` has its sample inputs in `NAME.npz`, and any of other shapes in `NAME.LABEL.npz`.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / ".dev" / "models"

# The label of the sample that every model has, and of the second one that dynamic models have.
MAIN = ""
OTHER = "other"


class ExportError(Exception):
    """A model could not be exported or downloaded."""


@dataclass(frozen=True)
class Model:
    name: str
    samples: tuple[str, ...] = (MAIN,)

    @property
    def path(self) -> Path:
        return CACHE / f"{self.name}.onnx"

    def sample_path(self, label: str = MAIN) -> Path:
        return self.path.with_suffix(f".{label}.npz" if label else ".npz")

    def ensure_cached(self) -> None:
        if self.path.exists() and all(self.sample_path(s).exists() for s in self.samples):
            return
        print(f"exporting {self.name}", file=sys.stderr, flush=True)
        # A process of its own keeps torch and its thread pools away from the measurements.
        command = [sys.executable, "-m", "bench.export", self.name]
        export = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        if export.returncode != 0:
            print(export.stderr, file=sys.stderr)
            raise ExportError(f"could not export {self.name}")


@contextmanager
def staging_folder() -> Iterator[Path]:
    """A folder whose files move into the cache on success, so that none is seen half written."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=CACHE, prefix=".staging-") as folder:
        yield Path(folder)
        # The model goes last: whoever finds it also finds its weights and samples.
        for file in sorted(Path(folder).iterdir(), key=lambda f: f.suffix == ".onnx"):
            file.replace(CACHE / file.name)


CNNS = (
    "resnet18",
    "resnet50",
    "mobilenetv2",
    "mobilenetv3-small",
    "efficientnet-b0",
    "convnext-t",
)
TRANSFORMERS = ("vit-b16", "bert-base", "whisper-encoder")
EXTRAS = ("yolo", "unet", "ranker", "mlp", "resnet50-batch16", "gpt2")
VARIED = (
    "swin-t",
    "resnext50",
    "shufflenetv2",
    "densenet121",
    "llama",
    "inception-v3",
    "efficientnetv2-b1",
    "hrnet",
    "dinov2-small",
    "mpnet",
)
# Architectures and input sizes that came after the kernels and their cost models.
UNTUNED = ("dla34", "rexnet", "vovnet", "pit-xs", "distilbert")
SHIPPED = (
    "silero-vad",
    "rapidocr-det",
    "rapidocr-cls",
    "rapidocr-rec",
    "magika",
    "piper",
    "whisper-decoder",
)

MODELS = {
    model.name: model
    for model in (
        *(
            Model(f"{network}.{exporter}.{shapes}", samples)
            for network in CNNS + TRANSFORMERS
            for exporter in ("dynamo", "script")
            for shapes, samples in (("fixed", (MAIN,)), ("dynamic", (MAIN, OTHER)))
        ),
        Model("minilm", (MAIN, "1x16", "16x256", "padded")),
        *(Model(name) for name in EXTRAS + VARIED + UNTUNED),
        *(Model(name, (MAIN, OTHER)) for name in SHIPPED),
    )
}

# What onnxruntime.quantization makes of these. They stand apart, as no two engines round alike.
QUANTISED = {
    Model("minilm-int8"): MODELS["minilm"],
    Model("bert-base-int8"): MODELS["bert-base.script.fixed"],
    **{
        Model(f"{name}-qdq"): MODELS[f"{name}.script.fixed"]
        for name in ("resnet18", "resnet50", "mobilenetv2", "efficientnet-b0")
    },
}
