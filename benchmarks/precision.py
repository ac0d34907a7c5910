"""What a lower precision costs `fit`, also where a model is fitted in one and used in another.

    python -m benchmarks.precision FOLDER [--precisions int8 bf16]

FOLDER is as for `benchmarks.domains`. Every case has the same 30 draws of 1, 5 and 10 examples.
A figure is the mean change in accuracy from fp32, in points.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate

from fewsight.classifier.choice import choose
from fewsight.classifier.inputs import read_examples
from fewsight.data.dataset import content_key
from fewsight.data.source import plain_name
from fewsight.errors import plain_errors
from fewsight.inputs.images import Embedder
from fewsight.machine import tune_process
from fewsight.methods.base import Support, Views
from fewsight.methods.fusion.method import Fusion

SHOTS, DRAWS = (1, 5, 10), 30


def main(folder: Path, precisions: list[str]) -> None:
    encoders = choose("fusion").encoders
    embedders = {
        precision: Embedder({name: x | {"precision": precision} for name, x in encoders.items()})
        for precision in ["fp32", *precisions]
    }
    cases = [pair for p in precisions for pair in [(p, p), ("fp32", p), (p, "fp32")]]
    changes = {}
    for dataset in sorted(path for path in folder.glob("[!.]*") if path.is_dir()):
        examples = read_examples(dataset).examples
        images = [example.image for example in examples]
        keys = [content_key(image.read()) for image in images]
        classes, labels = np.unique([e.label for e in examples], return_inverse=True)
        names = embedders["fp32"].names(list(map(plain_name, classes)))
        views = {
            p: Fusion().embed({}, x.views(images, keys, progress=True))
            for p, x in embedders.items()
        }
        full, *others = (
            np.array([_accuracy(views[a], views[b], labels, names, shots) for shots in SHOTS])
            for a, b in [("fp32", "fp32"), *cases]
        )
        changes[dataset.name] = np.array(others) - full  # (cases, shots)
    every = np.array(list(changes.values()))
    rows = [
        [fitted, used, *every[:, n].mean(0), every[:, n].mean(1).min(), every[:, n].min()]
        for n, (fitted, used) in enumerate(cases)
    ]
    header = ["fitted in", "used in", *map(str, SHOTS), "worst dataset", "worst cell"]
    print(tabulate(rows, header, "github", floatfmt="+.2f"))


def _accuracy(
    known: Views, asked: Views, labels: np.ndarray, names: torch.Tensor | None, shots: int
) -> float:
    assert names is not None
    rng, truth, right = np.random.default_rng(shots), torch.from_numpy(labels), []
    for _ in range(DRAWS):
        members = (rng.permutation(np.flatnonzero(labels == c)) for c in range(len(names)))
        rows = np.concatenate([own[:shots] for own in members])
        examples = {view: x[rows][None] for view, x in known.items()}
        score = Fusion().fit({}, Support(examples, truth[rows][None], len(names), names[None]))
        guesses = score({view: x[None] for view, x in asked.items()})[0].argmax(1)
        right.append(np.delete((guesses == truth).numpy(), rows).mean())
    return 100 * float(np.mean(right))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--precisions", nargs="+", default=["int8", "bf16"])
    tune_process()
    with plain_errors():
        main(**vars(parser.parse_args()))
