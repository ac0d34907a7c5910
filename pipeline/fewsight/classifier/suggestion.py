"""Which images of a pile are most worth labelling: those that would tell most about the others.

A Gaussian process gives each image a variance, which falls as images like it are labelled. The
best image lowers the others' the most, and those that the model is unsure of count most. In
between come the least familiar images, which may be of a class that has not been met.
"""

import random
from collections.abc import Sequence
from functools import cache, partial

import torch
from torch import Tensor

from fewsight.classifier.model import Model
from fewsight.classifier.pile import Pile
from fewsight.inputs.table import LAYERS, kind_of
from fewsight.methods.base import Support, Views, unit
from fewsight.methods.fusion.kernel import Kernel, Parts
from fewsight.methods.fusion.weights import SHARES

MOST_SUGGESTIONS = 1024
_RANDOM, _ODD = 1536, 256  # candidates from a larger pile: at random, and of each odd kind
_CHANGES = 24  # new labels after which they are drawn again, or an eighth more if that is more
_RECENT = 1024  # examples that the variances allow for
_NOISE, _SHARPNESS = 0.1, 1.5  # of the kernel, whose diagonal is 1
_FIRST_LABELS = 3  # a class, before the model's doubts are believed
_FLOOR = 0.2  # the weight of an image that the model is sure of, beside 1 for one that it is not
_SEARCH = 30  # labels without a new class, in which every second image is an unfamiliar one
_LATER = 8  # and after which it is one in this many


class Candidates:
    """A part of a pile that is small enough to compare each image with every other."""

    def __init__(self, model: Model, pile: Pile) -> None:
        self.pile, self.known = pile, set(model.answers)
        self.encoded = len(pile.keys)
        free = _free(model, pile.keys[: self.encoded])
        random.Random(len(self.known)).shuffle(free)
        self.drawn = free if len(free) <= _RANDOM + 2 * _ODD else free[:_RANDOM]
        self.keys = [*self.drawn, *_odd_ones(model, pile, free[len(self.drawn) :])]
        if self.keys:
            self.images = model.embed(pile.take(self.keys))
            self.covariance = _covariance(self.images.raw, model)

    def are_stale(self, model: Model) -> bool:
        """Labels that were added since are allowed for, so it takes many of those."""
        added, removed = model.answers.keys() - self.known, self.known - model.answers.keys()
        encoded = len(self.pile.keys)
        has_grown = encoded > self.encoded * (1 if self.pile.is_encoded else 1.5)
        return has_grown or len(added) >= max(_CHANGES, len(self.known) / 8) or bool(removed)

    def sample(self, model: Model) -> tuple[list[str], Tensor]:
        """A random sample of the unanswered images, in random order, and their probabilities."""
        if not (keys := _free(model, self.drawn)):
            return [], torch.empty(0, len(model.classes))
        wanted = set(keys)
        return keys, model.probabilities(self.images)[[key in wanted for key in self.keys]]

    def best(self, model: Model, count: int) -> list[str]:
        """Each is chosen as if those before it were labelled, so that they differ."""
        free = set(_free(model, self.keys))
        if not free:
            return []
        is_free = torch.tensor([key in free for key in self.keys])
        covariance = _given(self.covariance, (~is_free).nonzero()[:, 0])
        weights, familiarity = (
            cache(partial(f, model)) for f in (self._weights, self._familiarity)
        )
        chosen: list[int] = []
        while len(chosen) < min(count, len(free)):
            if chosen:
                covariance = _given(covariance, torch.tensor(chosen[-1:]))
            variance = covariance.diagonal() + _NOISE
            if _is_time_to_search(model, len(chosen)):
                gains = (variance / (self.covariance.diagonal() + _NOISE)).log() - familiarity()
            else:
                gains = covariance.square() @ (weights() * is_free) / variance
            chosen.append(int(gains.masked_fill(~is_free, -torch.inf).argmax()))
            is_free[chosen[-1]] = False
        return [self.keys[row] for row in chosen]

    def _weights(self, model: Model) -> Tensor:
        if not _has_opinions(model) or len(model.examples) < _FIRST_LABELS * len(model.taught):
            return torch.ones(len(self.keys))
        first, second = model.probabilities(self.images).topk(2).values.float().T
        return _FLOOR + (1 - first + second).square()

    def _familiarity(self, model: Model) -> Tensor:
        """It is slow to compute, and only an image of high variance can have the least."""
        rows = self.covariance.diagonal().argsort(descending=True)[: 2 * _ODD]
        found = model.scores(self.images.take(rows))[1].float()
        return torch.full((len(self.keys),), float(found.max())).index_copy(0, rows, found)


def _has_opinions(model: Model) -> bool:
    """A transductive method has, but would take too long to give them."""
    return len(model.taught) > 1 and not model.method.transductive


def _is_time_to_search(model: Model, ahead: int) -> bool:
    """For the suggestion that comes `ahead` after the next."""
    labels = [example.label for example in model.examples]
    if not _has_opinions(model) or len(labels) + ahead < 4:
        return False
    since_new_class = len(labels) + ahead - max(map(labels.index, model.taught))
    turn = len(labels) + len(model.notes.skipped) - len(model.notes.sample) + ahead
    return turn % (2 if since_new_class <= _SEARCH else _LATER) == 0


def _free(model: Model, keys: Sequence[str]) -> list[str]:
    return [key for key in keys if key not in model.answers and key not in model.notes.skipped]


def _odd_ones(model: Model, pile: Pile, keys: list[str]) -> list[str]:
    """The least sure and the least familiar, among which a rare class would be."""
    if not (keys and _has_opinions(model)):
        return []

    def doubts(views: Views) -> Tensor:
        probabilities, familiarity = model.scores(model.embed(views))
        return torch.stack([probabilities.amax(1), familiarity], 1)

    rows = pile.map(doubts, keys).topk(_ODD, 0, largest=False).indices.unique()
    return [keys[row] for row in rows]


def _covariance(images: Views, model: Model) -> Tensor:
    """(images, images), given the model's examples, from the parts that `fusion` compares."""
    parts, shares = _parts(images)
    count, checked = parts[0].shape[1], model.checked
    # As classes of one image each, they all count the same and leave the shares as they are.
    kernel = Kernel(parts, Support({}, torch.arange(count)[None], count), shares)
    x = kernel(parts)
    if checked.examples:
        recent = {name: view[-_RECENT:] for name, view in checked.views.items()}
        x = torch.cat([x, kernel(_parts(recent)[0])], 1)
    x = x[0, :, :-1]  # without the intercept
    x /= x.norm(dim=1, keepdim=True).clamp_min(1e-12)
    prior = (x @ x.T).sub_(1).mul_(_SHARPNESS).exp_()
    return _given(prior, torch.arange(count, len(x)))[:count, :count].contiguous()


def _parts(views: Views) -> tuple[Parts, Tensor]:
    parts: list[Tensor] = []
    shares: list[float] = []
    for name in sorted([name for name in views if kind_of(name) == "features"] or views):
        x = views[name][None]
        own = x.unbind(2) if name.endswith(LAYERS) else [unit(x.flatten(2).float())]
        parts += own
        shares += SHARES.get(name, [1 / len(own)] * len(own))
    return parts, torch.tensor(shares)


def _given(covariance: Tensor, rows: Tensor) -> Tensor:
    """What is left of it once these images are labelled."""
    own = covariance[rows]
    block = own[:, rows] + _NOISE * torch.eye(len(rows))
    return covariance.addmm(own.T, torch.linalg.solve(block, own), alpha=-1)
