"""How deep copies of 8-bit images classify, beside their originals.

    python -m benchmarks.deep_images FOLDER...

Each folder holds a folder of 8-bit images for each class.
"""

import io
import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from fewsight import FewShotClassifier
from fewsight.data.images import decode

SHOT = 5
DRAWS = 40
NOISE = 0.35 / 255  # below the eighth bit, so that no copy is recognised as widened 8-bit data
UNITS: dict[str, Callable[[np.ndarray], np.ndarray]] = {  # of values from 0 to 1
    "10 bits": lambda x: (x * 1023).round().astype(np.uint16),
    "12 bits": lambda x: (x * 4095).round().astype(np.uint16),
    "14 bits": lambda x: (x * 16383).round().astype(np.uint16),
    "16 bits": lambda x: (x * 65535).round().astype(np.uint16),
    "decibels": lambda x: (x * 30 - 35).astype(np.float32),
    "0 to 6,000": lambda x: (x * 6000).round().astype(np.uint16),
    "centikelvin": lambda x: (x * 2000 + 29000).round().astype(np.uint16),
}


def deep_copy(image: Image.Image, unit: str, seed: int) -> Image.Image:
    """What comes of saving `image` as a TIFF in `unit`, and decoding that."""
    values = np.asarray(image) / 255
    values += np.random.default_rng(seed).uniform(-NOISE, NOISE, (*values.shape[:2], 1))
    file = io.BytesIO()
    tifffile.imwrite(file, UNITS[unit](values.clip(0, 1)), photometric="rgb")
    return decode(file.getvalue())


def accuracy(images: list[Image.Image], labels: np.ndarray) -> float:
    """In percent, on all other images, over the same draws of examples at every call."""
    rng, scores = np.random.default_rng(0), []
    for _ in range(DRAWS):
        support = np.concatenate(
            [rng.permutation(np.flatnonzero(labels == c))[:SHOT] for c in np.unique(labels)]
        )
        query = np.setdiff1d(np.arange(len(labels)), support)
        classifier = FewShotClassifier().fit([images[row] for row in support], labels[support])
        scores.append(classifier.score([images[row] for row in query], labels[query]))
    return round(100 * float(np.mean(scores)), 1)


if __name__ == "__main__":
    for folder in map(Path, sys.argv[1:]):
        paths = sorted(folder.glob("*/*"))
        originals = [decode(path.read_bytes()) for path in paths]
        labels = np.array([path.parent.name for path in paths])
        results: dict[str, float | str] = {"8 bits": accuracy(originals, labels)}
        for unit in UNITS:
            copies = [deep_copy(image, unit, seed) for seed, image in enumerate(originals)]
            same = all(a.tobytes() == b.tobytes() for a, b in zip(copies, originals, strict=True))
            results[unit] = "same pixels" if same else accuracy(copies, labels)
        print(json.dumps({"folder": folder.name, "images": len(labels), **results}), flush=True)
