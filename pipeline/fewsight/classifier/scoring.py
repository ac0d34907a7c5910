"""Score images against one set of examples: a method's logits, and how familiar each is."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from fewsight.artifacts import Weights
from fewsight.evaluation.run import embed_all
from fewsight.inputs.table import is_by_product, kind_of
from fewsight.methods.base import CLIP_SCALE, Method, Pool, Support, Views, cosine, unit
from fewsight.methods.fusion.fitted import Fitted
from fewsight.methods.names import trust
from fewsight.randomness import seeded

SCORING = 3  # raise it when fusion's scores change, and stored models are calibrated anew
_NAME_WEIGHT = 4.0  # against the image's likeness; chosen on CIFAR-FS validation classes
_COMPANIONS = 5  # per class


def needs_calibration(scoring: int, *, has_links: bool) -> bool:
    """Whether a model of that `SCORING` has other scores now. Version 3 changed only copies."""
    return scoring != SCORING and (has_links or (scoring, SCORING) != (2, 3))


class Scores(NamedTuple):
    logits: Tensor  # (images, classes)
    familiarity: Tensor  # (images,)


class Encoded(NamedTuple):
    """Images as the encoders gave them, and after the method's `embed`."""

    raw: Views
    embedded: Views

    @classmethod
    def by(cls, method: Method, learned: Weights, views: Views) -> Encoded:
        unlabelled = Pool(views, torch.zeros(len(next(iter(views.values())))))
        return cls(views, embed_all(method, learned, unlabelled))

    def take(self, rows: Tensor) -> Encoded:
        return Encoded(*({name: x[rows] for name, x in views.items()} for views in self))

    @property
    def features(self) -> Tensor:
        """(images, dimensions): unit embeddings for asking whether two images are alike."""
        backbones = [n for n in self.raw if kind_of(n) == "features" and not is_by_product(n)]
        if backbones:  # CLIP only as a last resort, as it says more of the topic than of the image
            return unit(self.raw[min(backbones, key=lambda name: (name == "clip", name))])
        return unit(self.raw.get("captions", next(iter(self.embedded.values()))).flatten(1))


class Scorer:
    def __init__(
        self,
        method: Method,
        learned: Weights,
        examples: Encoded,
        labels: Tensor,
        names: Tensor | None,
        real: Tensor,
    ) -> None:
        """`real` (classes,) is False for the class of things to reject, which is never familiar."""
        self.method, self.examples = method, examples
        self.real = real if real.any() else ~real  # there may be no other class yet
        named = None if names is None else names[None]
        self.support = Support(_episode(examples.embedded), labels[None], len(real), named)
        with torch.enable_grad(), seeded(labels.device, 0):
            self.fitted = method.fit(learned, self.support)

    def __call__(self, query: Encoded) -> Scores:
        if isinstance(self.fitted, Fitted):
            return self._scores(*self.fitted.scores(_episode(query.embedded)))
        return self._scores(self.logits(query)[None], self._familiarity(query)[None])

    def logits(self, query: Encoded) -> Tensor:
        with torch.enable_grad(), seeded(self.real.device, 0):
            if not self.method.transductive:
                return self.fitted(_episode(query.embedded))[0].detach()
            rows = range(len(query.features))
            return torch.stack([self._alone(query.embedded, row) for row in rows]).detach()

    def held_out(self, groups: Tensor) -> Scores | None:
        """Each example's scores without its group, if the method has them in closed form."""
        if isinstance(self.fitted, Fitted):
            return self._scores(*self.fitted.held_out(groups))
        return None

    def _scores(self, logits: Tensor, familiarity: Tensor) -> Scores:
        return Scores(logits[0], familiarity[0][:, self.real].amax(1))

    def _alone(self, query: Views, row: int) -> Tensor:
        others = self._others
        both = {name: torch.cat([x[row : row + 1], others[name]]) for name, x in query.items()}
        return self.fitted(_episode(both))[0, 0]

    @cached_property
    def _others(self) -> Views:
        return self.examples.take(_companions(self.support.labels[0])).embedded

    @cached_property
    def _familiarity(self) -> Callable[[Encoded], Tensor]:
        return _familiarity(self.examples, self.support)


def _episode(views: Views) -> Views:
    return {name: x[None] for name, x in views.items()}


def _companions(labels: Tensor) -> Tensor:
    """The same number of examples from each class.

    A transductive method expects a balanced batch, and a user's pile is seldom one. Scored among
    these instead, an image's label does not depend on what else is in the pile.
    """
    counts = labels.bincount()
    firsts = (counts.cumsum(0) - counts)[:, None] + torch.arange(
        min(_COMPANIONS, int(counts.min()))
    )
    return labels.argsort(stable=True)[firsts.flatten()]


def _familiarity(examples: Encoded, support: Support) -> Callable[[Encoded], Tensor]:
    """(images, classes): the cosine to a class's mean, plus CLIP's to its name if names hold."""
    means = support.mean(examples.features[None])[0]
    if support.names is None or "clip" not in examples.raw:
        return lambda query: cosine(query.features, means)
    names = support.names[0]
    matches = cosine(examples.raw["clip"], names)
    usual = support.mean(matches[None])[0].mean(0)
    weight = _NAME_WEIGHT * trust(support, CLIP_SCALE * (matches - usual)[None])[0]
    return lambda query: (
        cosine(query.features, means) + weight * (cosine(query.raw["clip"], names) - usual.mean())
    )
