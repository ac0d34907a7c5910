"""Feature Map Reconstruction Networks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from fewsight.methods.base import Support, unit
from fewsight.methods.from_pixels import Batch, EpisodicTraining, FromPixels, Losses, Network
from fewsight.settings import Weight


class Reconstruction(Network):
    pools: ClassVar[int] = 3

    def __init__(
        self, architecture: str, size: int, widths: list[int] | None, lambda_orthogonal: float
    ) -> None:
        super().__init__(architecture, size, widths)
        self.lambda_orthogonal = lambda_orthogonal
        self.shrink = self.backbone.channels**-0.5 if architecture == "resnet12" else 1.0
        self.alpha, self.beta = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(()))
        self.gamma = nn.Parameter(torch.ones(()))

    def encode(self, pixels: Tensor) -> Tensor:
        """(images, positions, channels)"""
        return self.shrink * self.backbone.forward_features(pixels).flatten(2).mT

    def fit(self, support: Support) -> Callable[[Tensor], Tensor]:
        """Ridge regression from a class's positions to a query's, in the Woodbury form."""
        positions, channels = support.views["features"].shape[2:]
        scatter = _by_class(support, support.views["features"])
        ridge = support.shots[..., None] * positions / channels * self.alpha.exp()
        identity = torch.eye(channels, device=scatter.device)
        hat = torch.linalg.solve(scatter + ridge * identity, scatter)
        missed = identity - self.beta.exp() * hat
        # |Q M|² is the inner product of Q'Q and M M', so no reconstruction need be formed.
        error = (missed @ missed.mT).flatten(2)
        return lambda query: -self.gamma * (query.mT @ query).flatten(2) @ error.mT / positions

    def losses(self, batch: Batch) -> Losses:
        """With the auxiliary loss, which keeps different classes' positions orthogonal."""
        maps = batch.support.views["features"]
        scatter = _by_class(batch.support, unit(maps)).flatten(2)
        between = scatter.sum(1).square().sum() - scatter.square().sum()
        orthogonal = between / (maps.shape[0] * (maps.shape[1] * maps.shape[2]) ** 2)
        episode = super().losses(batch)["loss"]
        total = episode + self.lambda_orthogonal * orthogonal
        return {"loss": total, "episode": episode, "orthogonal": orthogonal}


def _by_class(support: Support, maps: Tensor) -> Tensor:
    """S'S over each class's positions: (episodes, way, channels, channels)."""
    return (support.members @ (maps.mT @ maps).flatten(2)).unflatten(2, (maps.shape[3], -1))


@dataclass(frozen=True, kw_only=True)
class FrnTraining(EpisodicTraining):
    name: ClassVar[str] = "frn"
    network: ClassVar[type[Network]] = Reconstruction

    lambda_orthogonal: Weight = 0.03


@dataclass(frozen=True, kw_only=True)
class Frn(FromPixels):
    """Wertheimer et al. (2021), trained on episodes from the start, as they do with Conv-4.

    The last block does not pool: at 32 pixels that would leave only four positions.
    """

    train: FrnTraining = FrnTraining()
