"""A method fitted to a model's examples, and fitted again without some of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fewsight.artifacts import Weights
from fewsight.classifier.accuracy import Relations, relate
from fewsight.classifier.inputs import NONE, Label, Origin
from fewsight.classifier.review import REFIT_UP_TO, Review, review, review_at_once
from fewsight.classifier.scoring import Encoded, Scorer
from fewsight.classifier.sources import StoredExample
from fewsight.duplicates.index import Link
from fewsight.inputs.table import LAYERS
from fewsight.methods.base import Method, Views

_TRANSDUCTIVE_TESTS = 200  # such a method goes through all examples again for each one it tests


@dataclass(frozen=True)
class Head:
    method: Method
    learned: Weights
    classes: Sequence[Label]  # those that have examples
    names: Tensor | None  # theirs, first
    examples: Sequence[StoredExample]
    views: Views
    links: Sequence[Link]

    @cached_property
    def labels(self) -> Tensor:
        index = {label: n for n, label in enumerate(self.classes)}
        return torch.tensor([index[example.label] for example in self.examples])

    @cached_property
    def real(self) -> Tensor:
        """(classes,): False for the class of things to reject."""
        return torch.tensor([label != NONE for label in self.classes])

    @cached_property
    def encoded(self) -> Encoded:
        return Encoded.by(self.method, self.learned, self.views)

    @cached_property
    def relations(self) -> Relations:
        """A class's unchecked predictions count as copies of each other, and so as one example."""
        labels = self.labels.numpy()
        original, group = relate(self.links, labels.tolist(), [e.group for e in self.examples])
        original = np.where(self._unchecked, len(labels) + labels, original)
        return Relations(np.unique(original, return_inverse=True)[1], group)

    @cached_property
    def fitted(self) -> Scorer:
        return self.fit(torch.arange(len(self.examples)))

    def fit(self, rows: Tensor) -> Scorer:
        rows = rows[torch.isin(rows, self._firsts)]
        present, labels = self.labels[rows].unique(return_inverse=True)
        names = None if self.names is None else self.names[present]
        examples = self._merged if len(rows) == len(self.examples) else self._merged.take(rows)
        return Scorer(self.method, self.learned, examples, labels, names, self.real[present])

    def review(self, *, quickly: bool) -> Review:
        """Hold out each example. `quickly` takes a closed form even where refitting is fairer."""
        labels, relations = self.labels, self.relations
        groups = torch.from_numpy(relations.group)[self._firsts]
        if (quickly or relations.groups > REFIT_UP_TO) and (scores := self.fitted.held_out(groups)):
            return review_at_once(scores, labels, relations)
        return review(
            lambda known, asked: self.fit(known)(self._merged.take(asked)),
            labels,
            relations,
            most=_TRANSDUCTIVE_TESTS if self.method.transductive else len(labels),
        )

    @cached_property
    def _firsts(self) -> Tensor:
        return torch.from_numpy(self.relations.firsts)

    @cached_property
    def _unchecked(self) -> np.ndarray:
        return np.array([example.origin == Origin.MODEL for example in self.examples])

    @cached_property
    def _merged(self) -> Encoded:
        """Each example as the representative of its copies, so that they can't outweigh a class.

        The unchecked predictions of a class are different images, and are replaced by their mean.
        """
        if len(self._firsts) == len(self.examples):
            return self.encoded
        original = torch.from_numpy(self.relations.original)
        representatives = _select_representatives(self.encoded.features, self.labels, original)
        rows = np.where(self._unchecked, np.arange(len(original)), representatives[original])
        views = {name: x[rows] for name, x in self.views.items()}

        def mean(x: Tensor) -> Tensor:
            sums = torch.zeros(x.shape).index_add(0, original, x.float())
            counts = original.bincount().view(-1, *[1] * (x.ndim - 1))
            return (sums[original] / counts[original]).to(x.dtype)

        # Pixels and tokens have no useful mean, and the first image's serve.
        means = {v: mean(x) for v, x in views.items() if x.ndim == 2 or v.endswith(LAYERS)}
        return Encoded.by(self.method, self.learned, {**views, **means})


def _select_representatives(features: Tensor, labels: Tensor, original: Tensor) -> Tensor:
    """For each number in `original`, the row of its copy that is most like all the classes.

    Their mean, or the first, would carry an edit that only one class has, such as another
    lighting, and the model would learn the edit in place of the class.
    """
    weights = 1 / original.bincount()[original].double()
    weights /= labels.bincount(weights)[labels]
    typicality = features.double() @ (weights @ features.double())
    order = typicality.argsort(descending=True, stable=True)
    return order[np.unique(original[order].numpy(), return_index=True)[1]]
