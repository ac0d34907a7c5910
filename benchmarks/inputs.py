"""What the benchmarks run on."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from fewsight.data.dataset import content_key
from fewsight.encoders.base import Read
from fewsight.machine import find_device
from fewsight.methods.base import Pool
from fewsight.project.template import DEFAULTS, TEMPLATE
from fewsight.settings import read_yaml

PARAMS = read_yaml(DEFAULTS)


def clipart(count: int) -> list[Path]:
    files = sorted((TEMPLATE / "data/clipart").glob("*/*.jpg"))
    return files[:: max(1, len(files) // count)][:count]


def photos(folder: Path, count: int) -> list[Path]:
    """JPEGs of 12 megapixels: scikit-learn's two photographs, shifted, enlarged and given grain."""
    from sklearn.datasets import load_sample_images

    samples = load_sample_images().images
    grain = np.random.default_rng(0).integers(-6, 7, (3000, 4000, 1), np.int16)
    for number in range(count):
        part = Image.fromarray(samples[number % 2][:, 2 * number :])
        large = np.asarray(part.resize((4000, 3000))) + grain
        Image.fromarray(large.clip(0, 255).astype(np.uint8)).save(
            folder / f"{number}.jpg", quality=90
        )
    return sorted(folder.glob("*.jpg"))


def keyed(paths: Sequence[Path]) -> tuple[list[str], Read]:
    """Files as an encoder takes them."""
    keys = [content_key(path.read_bytes()) for path in paths]
    return keys, lambda positions: (paths[position].read_bytes() for position in positions)


def gaussian_classes(classes: int, images: int, dimensions: int = 768) -> Pool:
    """Embeddings of a Swin-T's width, about as hard to tell apart as a benchmark's."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(classes).repeat_interleave(images)
    centres = 0.35 * torch.randn(classes, dimensions, generator=generator)
    features = centres[labels] + torch.randn(len(labels), dimensions, generator=generator)
    return Pool({"main": features.to(find_device())}, labels.to(find_device()))
