"""Score a model on labelled images that it has not learned from."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fewsight.classifier.accuracy import Accuracy, accuracy, relate
from fewsight.classifier.inputs import NONE, Example, Origin
from fewsight.classifier.model import Model
from fewsight.inputs.images import chunk_size
from fewsight.parallel import batches


class Score(NamedTuple):
    """One test for each image and its near-copies, if they are fair and of a class of the model."""

    truth: np.ndarray  # of each test, as text
    guess: np.ndarray
    group: np.ndarray
    scored: int  # images
    leaked: list[Example]  # near-copies of the model's examples, or in a group with one
    unchecked: int  # images whose label is itself a prediction
    untaught: list[str]  # the label of each other image whose class the model lacks
    overall: Accuracy | None  # with the untaught counted as wrong

    def accuracy(self, among: np.ndarray | bool = True) -> Accuracy | None:
        among = np.broadcast_to(among, self.truth.shape)
        if not among.any():
            return None
        return accuracy((self.truth == self.guess)[among], len(set(self.group[among])))

    def precision(self, label: str) -> Accuracy | None:
        return self.accuracy(self.guess == label)

    def recall(self, label: str) -> Accuracy | None:
        return self.accuracy(self.truth == label)

    def confusions(self) -> list[tuple[tuple[str, str], int]]:
        """((label, taken for), times), commonest first."""
        pairs = zip(self.truth.tolist(), self.guess.tolist(), strict=True)
        return Counter(pair for pair in pairs if pair[0] != pair[1]).most_common()


def score(
    model: Model, examples: Sequence[Example], keys: Sequence[str], rate: float | None = None
) -> Score:
    """Where the model rejects images, at `rate` or by itself, that is right for other classes."""
    threshold, classes = model.threshold(rate), [*map(str, model.classes), NONE]
    known, count = [e.key for e in model.examples], len(model.examples)
    labels = [str(e.label) for e in model.examples] + [str(e.label) for e in examples]
    groups = [e.group for e in model.examples] + [e.group for e in examples]
    images = {key: example.image for key, example in zip(keys, examples, strict=True)}
    index = model.copies.updated(known, model.find_unsigned_files(model.examples) | images)
    relations = relate(index.links_among([*known, *keys], labels), labels, groups)
    own = relations.take(np.arange(count, len(labels)))
    learned = [row for row, e in enumerate(model.examples) if e.origin != Origin.MODEL]
    checked = np.array([e.origin != Origin.MODEL for e in examples], bool)
    leaked = checked & np.isin(own.group, relations.group[learned])
    truth = np.array(labels[count:], dtype=object)
    has_class = np.isin(truth, classes[:-1])
    if threshold > -math.inf:
        truth[~has_class], has_class = NONE, np.ones_like(has_class)
    usable = np.flatnonzero(checked & ~leaked)
    firsts, guess = usable[own.take(usable).firsts], np.full(len(truth), None)
    tests = firsts[has_class[firsts]]
    for rows in batches(tests.tolist(), chunk_size()):
        p, familiarity = model.predict([examples[n].image for n in rows], [keys[n] for n in rows])
        guess[rows] = [classes[n] for n in p.argmax(1).masked_fill(familiarity < threshold, -1)]
    return Score(
        truth[tests],
        guess[tests],
        own.group[tests],
        int(has_class[usable].sum()),
        [examples[n] for n in np.flatnonzero(leaked).tolist()],
        int((~checked).sum()),
        truth[usable[~has_class[usable]]].tolist(),
        accuracy((truth == guess)[firsts], own.take(usable).groups) if len(usable) else None,
    )
