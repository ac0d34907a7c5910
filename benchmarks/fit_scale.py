"""The time, memory and file size of `fit` after encoding, and the time to add one label.

    python -m benchmarks.fit_scale EXAMPLES CLASSES

The images are small and random, and a scratch store holds Gaussian embeddings of the real widths.
"""

import json
import resource
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import torch
from PIL import Image

from benchmarks.timing import empty_cache, seconds
from fewsight import FewShotClassifier
from fewsight.classifier.choice import choose
from fewsight.data.dataset import content_key
from fewsight.encoders.layers import pack
from fewsight.inputs.images import Embedder, make_encoder
from fewsight.machine import tune_process
from fewsight.parallel import batches

UPDATES = 9
UPDATE_UP_TO = 2000  # examples; beyond that an update is about as slow as the fit
WIDTHS: dict[str, list[tuple[int, ...]]] = {"fusion": [(384,)], "clip": [(768,), (6, 768)]}


def write_images(folder: Path, count: int) -> list[Path]:
    rng, paths = np.random.default_rng(0), [folder / f"{n}.jpg" for n in range(count)]
    for path in paths:
        Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8)).resize((64, 64)).save(path)
    return paths


def fill_store(paths: list[Path], labels: list[int], names: list[str]) -> None:
    options = choose("fusion").encoders
    Embedder(options).names(names)
    for view, shapes in WIDTHS.items():
        store = make_encoder(view, options[view], view).store
        centres = [0.5 * torch.randn(len(names), *shape) for shape in shapes]
        for batch in batches(zip(paths, labels, strict=True), 2048):
            rows = {}
            for path, label in batch:
                arrays = [(x[label] + torch.randn(x.shape[1:])).numpy() for x in centres]
                rows[content_key(path.read_bytes())] = (
                    pack(*arrays) if arrays[1:] else bytes(*arrays)
                )
            store.add(rows)


def main(folder: Path, count: int, classes: int) -> None:
    paths, names = write_images(folder, count + UPDATES), [f"class {n}" for n in range(classes)]
    numbers = [n % classes for n in range(len(paths))]
    fill_store(paths, numbers, names)
    labels, classifier = [names[n] for n in numbers], FewShotClassifier()
    fitting = seconds(lambda: classifier.fit(paths[:count], labels[:count]))
    classifier.save(folder / "model")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6

    def update(row: int) -> float:
        """With a prediction, so that no work can be put off."""
        return seconds(
            lambda: classifier.partial_fit([paths[row]], [labels[row]]).predict(paths[0])
        )

    found = {
        "fit seconds": fitting,
        "peak GB": peak,
        "KB an example": (folder / "model").stat().st_size / count / 1e3,
    }
    if count <= UPDATE_UP_TO:
        found["update seconds"] = median(map(update, range(count, len(paths))))
    print(json.dumps({name: round(value, 3) for name, value in found.items()}))


if __name__ == "__main__":
    tune_process()
    with tempfile.TemporaryDirectory() as scratch, empty_cache():
        main(Path(scratch), *map(int, sys.argv[1:]))
