"""Baseline++: a cosine classifier of the base classes, and a new one for each episode."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
from annotated_types import Ge
from torch import Tensor, nn

from fewsight.methods.base import Pool, Support, cosine, query_loss, unit
from fewsight.methods.from_pixels import FromPixels, Losses, Network, Training
from fewsight.settings import Positive
from fewsight.training.schedules import shuffled_batches

_STEPS, _RATE = 100, 0.01  # of fitting an episode's classifier


class CosineClassifier(Network):
    def __init__(
        self, architecture: str, size: int, widths: list[int] | None, classes: int, scale: float
    ) -> None:
        super().__init__(architecture, size, widths)
        self.scale = scale
        self.classes = nn.Linear(self.backbone.num_features, classes, bias=False)

    def fit(self, support: Support) -> Callable[[Tensor], Tensor]:
        features = unit(support.views["features"])
        weights = unit(support.mean(features))
        for _ in range(_STEPS):
            logits = self.scale * cosine(features, weights.requires_grad_())
            loss = len(features) * query_loss(logits, support.labels)
            weights = (weights - _RATE * torch.autograd.grad(loss, weights)[0]).detach()
        return lambda query: self.scale * cosine(query, weights)


@dataclass(frozen=True, kw_only=True)
class BaselinePlusTraining(Training):
    name: ClassVar[str] = "baseline_plus"
    network: ClassVar[type[Network]] = CosineClassifier

    batch: Annotated[int, Ge(2)] = 80
    scale: Positive = 16.0  # multiplies the cosines

    def losses(self, network: Network, base: Pool, seed: int) -> Callable[[int], Losses]:
        assert isinstance(network, CosineClassifier)
        _, rows_of = shuffled_batches(base.labels, self.batch, seed)

        def losses(step: int) -> Losses:
            rows = rows_of(step)
            similarity = cosine(self.features(network, base, rows), network.classes.weight)
            return {"loss": query_loss(self.scale * similarity, base.labels[rows])}

        return losses


@dataclass(frozen=True, kw_only=True)
class BaselinePlus(FromPixels):
    """Chen et al. (2019), with one fixed scale for all classes.

    Their episode's classifier starts at random and sees four supports a step. Ours starts at the
    class means and sees them all, so that it depends on neither a seed nor their order.
    """

    train: BaselinePlusTraining = BaselinePlusTraining()
