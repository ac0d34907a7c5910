"""The contract of a few-shot method. A method sees tensors, and never a query's label."""

from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from fewsight.artifacts import Weights

if TYPE_CHECKING:
    from fewsight.encoders.network import Network

CLIP_SCALE = 100.0  # what CLIP was trained to multiply its cosines by

Views = Mapping[str, Tensor]  # by the names in `reads`; docs/methods.md gives their shapes
Scorer = Callable[[Views], Tensor]  # query views to logits: (episodes, queries, way)


class Rows(Protocol):
    """A view that gives a tensor when indexed by a tensor of rows."""

    def __getitem__(self, rows: Tensor, /) -> Tensor: ...


@dataclass(frozen=True)
class Pool:
    """The labelled images of one split."""

    views: Mapping[str, Rows]
    labels: Tensor  # (images,)
    names: Tensor | None = None  # (classes, text dimensions)
    networks: Mapping[str, Network] = field(default_factory=dict)  # by their names in `reads`
    groups: np.ndarray | None = None  # (images,) numbers; None if no two images share a group

    def only(self, names: Iterable[str]) -> Pool:
        return replace(self, views={name: self.views[name] for name in names})

    def take(self, rows: Tensor | None = None) -> Views:
        """The views of `rows`, or of every image."""
        if rows is not None:
            return {name: view[rows] for name, view in self.views.items()}
        every = torch.arange(len(self.labels), device=self.labels.device)
        # A tensor is not copied: a large benchmark's takes gigabytes.
        return {name: x if isinstance(x, Tensor) else x[every] for name, x in self.views.items()}


@dataclass(frozen=True)
class Source:
    """All that is known before an episode. Novel classes are never part of it."""

    base: Pool | None = None
    val: Pool | None = None
    trained: Mapping[str, Weights] = field(default_factory=dict)


@dataclass(frozen=True)
class Support:
    """The labelled side of a batch of episodes. Classes may have different numbers of shots."""

    views: Views  # each (episodes, supports, ...)
    labels: Tensor  # (episodes, supports), from 0 to way - 1
    way: int
    names: Tensor | None = None  # (episodes, way, text dimensions)
    networks: Mapping[str, Network] = field(default_factory=dict)  # frozen, and shared

    @cached_property
    def members(self) -> Tensor:
        """(episodes, way, supports): 1 where a support is of a class."""
        classes = torch.arange(self.way, device=self.labels.device)
        return (self.labels[:, None] == classes[:, None]).float()

    @cached_property
    def shots(self) -> Tensor:
        """(episodes, way, 1)"""
        return self.members.sum(2, keepdim=True)

    @cached_property
    def typical_shots(self) -> Tensor:
        """(episodes, 1, 1): the harmonic mean, since a mean's noise goes with 1 / shots."""
        return 1 / (1 / self.shots).mean(1, keepdim=True)

    def named(self) -> Tensor:
        """`names`, for a method that reads them."""
        assert self.names is not None, "add 'names' to the method's `reads`"
        return self.names

    def mean(self, values: Tensor) -> Tensor:
        """Class means: (episodes, supports, dimensions) to (episodes, way, dimensions)."""
        return self.members @ values / self.shots


class Study(NamedTuple):
    """Variants of a method to report beside it. They share its `learn` and `embed`."""

    split: str  # "val" for anything that a setting might be chosen from
    variants: Mapping[str, Method]  # on novel classes, each is measured against the first
    about: str = ""  # a line for the report


@dataclass(frozen=True, kw_only=True)
class Trainer:
    """A method's training, whose result is cached. Its fields are the settings that retrain it."""

    # An edit to its code trains it again. With a number here, only a new number does.
    version: ClassVar[int | None] = None

    @property
    def reads(self) -> Set[str] | None:
        """What it is given of the source. With None, that is what its method reads."""
        return None

    def run(self, source: Source, seed: int) -> Weights:
        """Tensors and JSON values by name. The method gets them as `learned`."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Method:
    """Subclass it as a frozen, keyword-only dataclass whose fields are the method's settings.

    A method that needs training has a field `train`, which holds a Trainer.
    """

    transductive: ClassVar[bool] = False  # whether a query's logits depend on the other queries
    size: ClassVar[int] = 32  # of the `pixels` view, unless what was learned has a "size"
    rows: ClassVar[int] = 16384  # the supports and queries of the episodes in one batch

    @property
    def reads(self) -> Set[str]:
        """The backbones and other inputs that it is given. Its regime follows from them."""
        return {"main"}

    @property
    def trainer(self) -> Trainer | None:
        train = getattr(self, "train", None)
        return train if isinstance(train, Trainer) else None

    def learn(self, source: Source) -> Weights:
        """What to carry from the source to every episode: tensors and JSON values by name."""
        return source.trained.get("train", {})

    def embed(self, learned: Weights, views: Views) -> Views:
        """Work that is done once per image, not once per episode. Each view is (images, ...)."""
        return views

    def fit(self, learned: Weights, support: Support) -> Scorer:
        """A function from queries, each view (episodes, queries, ...), to their logits.

        Gradients are on, here and in that function. Unless the method is transductive, the
        function may be called several times, each with some of the queries.
        """
        raise NotImplementedError

    def studies(self) -> Mapping[str, Study]:
        return {}

    def trace(self, learned: Weights, support: Support, query: Views) -> Mapping[str, Tensor]:
        """Intermediate results for the report's figures, each with a leading axis of episodes."""
        return {}


@dataclass(frozen=True, kw_only=True)
class OnUnitFeatures(Method):
    """A method on the main backbone's embeddings, scaled to length 1."""

    def embed(self, learned: Weights, views: Views) -> Views:
        return {"main": unit(views["main"])}


def unit(x: Tensor) -> Tensor:
    return normalize(x, dim=-1)


def dot(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b.mT`. With a few prototypes as `b`, this order is three times as fast on a CPU."""
    return (b @ a.mT).mT if b.ndim > 2 else a @ b.mT


def cosine(a: Tensor, b: Tensor) -> Tensor:
    """(..., n, dimensions) and (..., m, dimensions) to (..., n, m)."""
    return dot(a, unit(b)) / a.norm(dim=-1, keepdim=True).clamp_min(1e-12)


def squared_distance(a: Tensor, b: Tensor) -> Tensor:
    """(..., n, dimensions) and (..., m, dimensions) to (..., n, m)."""
    return (
        a.norm(dim=-1).square()[..., None] - 2 * dot(a, b) + b.norm(dim=-1).square()[..., None, :]
    )


def query_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy, as a mean over episodes and queries."""
    return cross_entropy(logits.flatten(0, -2), labels.flatten())


def class_means(values: Tensor, labels: Tensor) -> Tensor:
    """(images, dimensions) to (classes, dimensions), in the same order of summation every time."""
    groups = labels.argsort(stable=True).split(labels.bincount().tolist())
    return torch.stack([values[rows].mean(0) for rows in groups])
