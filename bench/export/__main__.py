"""`python -m bench.export NAME...` writes the named models into the cache."""

import sys
from pathlib import Path

import numpy as np

from bench.export.published import PUBLISHED
from bench.tensors import Tensors
from bench.zoo import MAIN, MODELS, QUANTISED, Model, staging_folder


def write_model(model: Model, destination: Path) -> dict[str, Tensors]:
    """Writes the ONNX file and returns its sample inputs by label."""
    if model.name in PUBLISHED:
        content, samples = PUBLISHED[model.name]()
        destination.write_bytes(content)
        return samples
    if model in QUANTISED:
        from bench.export.quantised import quantise

        return {MAIN: quantise(model, QUANTISED[model], destination)}
    # Imported late: torch takes seconds to load, and published files do not need it.
    from bench.export.recipes import export_variant

    return export_variant(model, destination)


def add_to_cache(model: Model) -> None:
    with staging_folder() as folder:
        samples = write_model(model, folder / model.path.name)
        for label in model.samples:
            np.savez(folder / model.sample_path(label).name, allow_pickle=False, **samples[label])


if __name__ == "__main__":
    for model_name in sys.argv[1:]:
        add_to_cache(MODELS.get(model_name, Model(model_name)))
