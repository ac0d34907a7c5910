"""What the baselines that learn from the base classes' pixels share: network, training, method."""

from collections.abc import Callable, Set
from dataclasses import dataclass, field, fields
from inspect import signature
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import torch
from annotated_types import Len
from torch import Tensor, nn

from fewsight.artifacts import Weights
from fewsight.encoders.architectures import convolutional
from fewsight.encoders.augment import augment
from fewsight.encoders.precision import autocast, float_type
from fewsight.methods.base import Method, Pool, Scorer, Source, Support, Trainer, Views, query_loss
from fewsight.methods.networks import pack, unpack
from fewsight.randomness import seeded
from fewsight.settings import Count, Positive, Share, Shots, Validation, Way, Weight, Whole
from fewsight.training.loop import Job, train
from fewsight.training.schedules import cosine_decay, episode_rows
from fewsight.training.settings import Size
from fewsight.training.validation import validator

Losses = dict[str, Tensor]
Widths = Annotated[list[Count], Len(4, 4)]


class Batch(NamedTuple):
    """A training step's episodes, after the network's `encode`."""

    support: Support  # with the view "features"
    query: Tensor  # (episodes, queries, ...)
    labels: Tensor  # (episodes, queries), from 0 to way - 1
    classes: Tensor  # (episodes, queries), among all base classes


class Network(nn.Module):
    """A backbone, and a head that compares an episode's queries with its supports.

    Its constructor is given the training settings that it names, and `classes` if it names that.
    """

    pools: ClassVar[int] = 4  # with fewer, the head gets a larger map

    def __init__(self, architecture: str, size: int, widths: list[int] | None) -> None:
        super().__init__()
        self.backbone = convolutional(architecture, size, widths, self.pools)

    def encode(self, pixels: Tensor) -> Tensor:
        """Work that is done once for each image. `pixels` is (images, 3, size, size), centred."""
        return self.backbone.forward(pixels)

    def fit(self, support: Support) -> Callable[[Tensor], Tensor]:
        """A function from the queries' features to logits (episodes, queries, way)."""
        raise NotImplementedError

    def losses(self, batch: Batch) -> Losses:
        return {"loss": query_loss(self.fit(batch.support)(batch.query), batch.labels)}

    def precision(self) -> torch.autocast:
        """For convolutions: the device's fastest floats in training, and fp32 when scoring."""
        device = next(self.parameters()).device
        return autocast(float_type(device) if self.training else "fp32", device)


@dataclass(frozen=True, kw_only=True)
class Training(Trainer):
    """AdamW with a warm-up and a cosine decay, on shifted and flipped images."""

    name: ClassVar[str]  # of the method, for messages
    network: ClassVar[type[Network]]

    architecture: Literal["conv4", "resnet12"] = "conv4"
    widths: Widths | None = None  # the channels of its four blocks; null is the usual ones
    size: Size = 32
    steps: Count = 8000
    learning_rate: Positive = 0.001
    weight_decay: Weight = 0.01
    shift: Whole = 0  # in pixels
    jitter: Share = 0.0  # of brightness, contrast and saturation
    validation: Validation = field(default_factory=Validation)

    def run(self, source: Source, seed: int) -> Weights:
        base = source.base
        assert base is not None
        network, arguments = self.build(base, seed)

        def weights() -> Weights:
            return pack(network, arguments)

        method = _Validated(network=self.network)
        job = Job(
            name=f"{self.name}.train",
            model=network,
            optimizer=torch.optim.AdamW(
                network.parameters(), weight_decay=self.weight_decay, fused=True
            ),
            steps=self.steps,
            learning_rate=lambda step: self.learning_rate * cosine_decay(step, self.steps),
            losses=self.losses(network, base, seed),
            validate=validator(method, weights, source.val, self.validation, seed),
            rounds=self.validation.rounds,
            seed=seed,
            size=f"{self.name}.train's size, or the images in a step",
        )
        train(job)
        return weights()

    def build(self, base: Pool, seed: int) -> tuple[Network, dict[str, Any]]:
        """The untrained network, and its constructor's arguments."""
        known = {one.name: getattr(self, one.name) for one in fields(self)}
        known["classes"] = int(base.labels.max()) + 1
        arguments = {name: known[name] for name in signature(self.network).parameters}
        with seeded(base.labels.device, seed):
            return self.network(**arguments).to(base.labels.device), arguments

    def losses(self, network: Network, base: Pool, seed: int) -> Callable[[int], Losses]:
        raise NotImplementedError

    def features(self, network: Network, base: Pool, rows: Tensor) -> Tensor:
        """All of a step's images in one call: BatchNorm must not see supports and queries apart."""
        rgb = augment(base.views["pixels"][rows.flatten()] / 255, self.shift, self.jitter)
        with network.precision():
            return network.encode(centred(rgb)).float().unflatten(0, rows.shape)


@dataclass(frozen=True, kw_only=True)
class EpisodicTraining(Training):
    episodes: Count = 1  # per step
    way: Way = 20  # or all base classes, if they are fewer
    shots: Shots = field(default_factory=lambda: [1, 2, 3])  # steps take these in turn
    queries: Count = 2

    @property
    def base_size(self) -> tuple[int, int]:
        """The base classes that training needs, and the images of each."""
        return 2, max(self.shots) + self.queries

    @property
    def episode_shape(self) -> tuple[int, int]:
        """The way and the largest shot of its training episodes."""
        return self.way, max(self.shots)

    def losses(self, network: Network, base: Pool, seed: int) -> Callable[[int], Losses]:
        way = min(self.way, int(base.labels.max()) + 1)

        def losses(step: int) -> Losses:
            rows, support_labels, labels = episode_rows(
                base, way, self.shots, self.queries, self.episodes, seed, step
            )
            features, supports = self.features(network, base, rows), support_labels.shape[1]
            support = Support({"features": features[:, :supports]}, support_labels, way)
            classes = base.labels[rows[:, supports:]]
            return network.losses(Batch(support, features[:, supports:], labels, classes))

        return losses


@dataclass(frozen=True, kw_only=True)
class FromPixels(Method):
    """A method that is its trained network. Subclasses give `train` their own training."""

    rows: ClassVar[int] = 512  # some heads hold a map for each pair of a query and a class

    @property
    def reads(self) -> Set[str]:
        return {"pixels"}

    @property
    def kind(self) -> type[Network]:
        assert isinstance(self.trainer, Training)
        return self.trainer.network

    def embed(self, learned: Weights, views: Views) -> Views:
        return {"features": unpack(self.kind, learned).encode(centred(views["pixels"] / 255))}

    def fit(self, learned: Weights, support: Support) -> Scorer:
        score = unpack(self.kind, learned).fit(support)
        return lambda query: score(query["features"])


@dataclass(frozen=True, kw_only=True)
class _Validated(FromPixels):
    network: type[Network]

    @property
    def kind(self) -> type[Network]:
        return self.network


def centred(rgb: Tensor) -> Tensor:
    return 4 * rgb - 2
