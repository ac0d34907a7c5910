"""Whether near-copies change what `fit` says, and how many of them it finds.

    python -m benchmarks.near_copies estimate FOLDER
    python -m benchmarks.near_copies recall FOLDER

FOLDER has a folder per class.
"""

import io
import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from fewsight.classifier.choice import choose
from fewsight.classifier.evidence import evidence
from fewsight.classifier.inputs import Example, read_examples
from fewsight.classifier.model import Model
from fewsight.data.dataset import content_key
from fewsight.data.images import decode
from fewsight.data.source import ImageFile
from fewsight.duplicates.index import CopyIndex, components

ORIGINALS, MOST_CLASSES, RATE = 30, 6, 0.05

EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "mirrored and turned": lambda x: ImageOps.mirror(x).rotate(90, expand=True),
    "half the size": lambda x: x.reduce(2),
    "JPEG quality 30": lambda x: decode(as_jpeg(x, quality=30).read()),
    "4 pixels off two sides": lambda x: x.crop((4, 4, x.width, x.height)),
    "10% off one side": lambda x: x.crop((x.width // 10, 0, x.width, x.height)),
    "5% off every side": lambda x: ImageOps.crop(x, (x.width // 20, x.height // 20)),
    "20% brighter": lambda x: ImageEnhance.Brightness(x).enhance(1.2),
    "tilted by 3 degrees": lambda x: ImageOps.crop(
        x.rotate(3, Image.Resampling.BICUBIC), max(x.size) // 30
    ),
}
COPIES: dict[str, Callable[[Image.Image], list[Image.Image]]] = {
    "bursts": lambda x: [x.crop((k, k, x.width - 4 + k, x.height - 4 + k)) for k in range(5)],
    "turned": lambda x: [x, x.rotate(90, expand=True), x.rotate(180), ImageOps.mirror(x)],
}


def as_jpeg(image: Image.Image, quality: int = 92) -> ImageFile:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return ImageFile("copy", file.getvalue)


def keys_of(examples: list[Example]) -> list[str]:
    return [content_key(example.image.read()) for example in examples]


def estimate(examples: list[Example]) -> dict[str, object]:
    """Fit on each class's first images, with and without copies, and test on the rest."""
    classes = list(dict.fromkeys(example.label for example in examples))[:MOST_CLASSES]
    by_class, shots = (
        [[e for e in examples if e.label == c] for c in classes],
        ORIGINALS // len(classes),
    )
    originals = [example for members in by_class for example in members[:shots]]
    rest = [example for members in by_class for example in members[shots:]]
    sets = {"originals": originals} | {
        name: [
            Example(as_jpeg(x), e.label) for e in originals for x in copy(decode(e.image.read()))
        ]
        for name, copy in COPIES.items()
    }
    blank, results = Model(choose("fusion")), dict[str, object]()
    for name, training in sets.items():
        model = blank.with_examples(training, keys_of(training))
        probabilities, familiarity = model.predict([e.image for e in rest], keys_of(rest))
        right = np.array(model.classes)[probabilities.argmax(1)] == [e.label for e in rest]
        results[name] = {
            "groups": evidence(model).groups,
            "estimate": str(evidence(model).accuracy()),
            "logit scale": round(model.logit_scale, 2),
            "accuracy on the rest": f"{right.mean():.1%} of {len(rest)}",
            "rejected": f"{(familiarity < model.threshold(RATE)).float().mean():.1%}",
        }
    return results


def recall(examples: list[Example]) -> dict[str, object]:
    """Add one edited copy each of some images to all of them, and count those that are found."""
    files = {str(n): example.image for n, example in enumerate(examples)}
    index = CopyIndex().updated([], files)
    labels = [example.label for example in examples]
    chosen = np.linspace(0, len(files) - 1, ORIGINALS).astype(int)
    links = index.links_among(index.keys, labels)
    results: dict[str, object] = {
        "links": [f"{examples[a].image.id} {examples[b].image.id} {m}" for a, b, m in links]
    }
    for name, edit in EDITS.items():
        copies = {f"copy {n}": as_jpeg(edit(decode(examples[n].image.read()))) for n in chosen}
        extended = index.updated(files, copies)
        links = extended.links_among(extended.keys, [*labels, *(labels[n] for n in chosen)])
        sets = components(len(extended.keys), links)
        results[name] = int((sets[chosen] == sets[len(files) :]).sum())
    return results


def main(measure: str, folder: str) -> None:
    examples = read_examples(Path(folder)).examples
    print(json.dumps({"estimate": estimate, "recall": recall}[measure](examples), indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
