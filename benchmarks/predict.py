"""Files to labels with `fit`'s default model.

The baseline runs the same two encoders on the strongest stock runtime, and then a logistic
regression. It sees no tiles and keeps no layers, so it does less.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from benchmarks import stock
from benchmarks.inputs import clipart, keyed, photos
from benchmarks.timing import afresh, at_least, race
from fewsight.classifier.choice import choose
from fewsight.classifier.inputs import Example, as_image_file
from fewsight.classifier.model import Model
from fewsight.classifier.predict import Rules, predict
from fewsight.methods.base import unit


def run() -> Iterator[dict[str, Any]]:
    paths = clipart(512)
    known, pile = paths[::4], paths[1::2]
    examples = [Example(as_image_file(path), path.parent.name) for path in known]
    model = Model(choose("fusion")).with_examples(examples, keyed(known)[0])
    backbones = list(model.embedder.backbones.values())
    baselines = list(map(stock.StockBackbone, backbones))

    def features(files: list[Path]) -> np.ndarray:
        return torch.cat(list(map(unit, stock.embed(baselines, files))), 1).numpy()

    head = LogisticRegression(alpha=0.01).fit(features(known), [path.parent.name for path in known])

    def ours(files: list[Path]) -> list[str]:
        with afresh(*backbones):
            chunks = predict(model, list(map(str, files)), Rules())
            return [row["label"] for rows in chunks for row in rows]

    def right(one: list[str], other: list[str]) -> dict[str, float]:
        truth = [path.parent.name for path in pile]
        theirs = round(float(np.equal(other, truth).mean()), 5)
        return at_least("accuracy", np.equal(one, truth).mean(), theirs) | {"baseline's": theirs}

    about = {"precision": backbones[0].precision, "heats": [x.rates for x in baselines]}
    timed = race(lambda: ours(pile), lambda: head.predict(features(pile)), right)
    yield {"case": f"{len(pile)} clipart"} | about | timed
    with tempfile.TemporaryDirectory() as folder:
        large = photos(Path(folder), 32)
        timed = race(lambda: ours(large), lambda: head.predict(features(large)))
    yield {"case": f"{len(large)} 12-megapixel JPEGs"} | timed
