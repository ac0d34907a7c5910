"""Relation Networks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal

from torch import Tensor, nn
from torch.nn.functional import conv2d, mse_loss, one_hot

from fewsight.encoders.architectures import ConvBlock, channels_last
from fewsight.methods.base import Support, query_loss
from fewsight.methods.from_pixels import (
    Batch,
    EpisodicTraining,
    FromPixels,
    Losses,
    Network,
)
from fewsight.settings import Count, Positive, Way

_WIDTH = 64  # of the relation module's convolutions


class Relations(Network):
    pools: ClassVar[int] = 2

    def __init__(
        self, architecture: str, size: int, widths: list[int] | None, hidden: int, loss: str
    ) -> None:
        super().__init__(architecture, size, widths)
        self.loss = loss
        self.pair = ConvBlock(2 * self.backbone.channels, _WIDTH, pool=True)
        self.block = ConvBlock(_WIDTH, _WIDTH, pool=True)
        self.score = nn.Sequential(
            nn.Flatten(),
            nn.Linear(_WIDTH * (self.backbone.side // 4) ** 2, hidden),
            nn.ReLU(),
            nn.Linear(hidden, 1),
        )

    def encode(self, pixels: Tensor) -> Tensor:
        """(images, height, width, channels)"""
        return self.backbone.forward_features(pixels).permute(0, 2, 3, 1)

    def fit(self, support: Support) -> Callable[[Tensor], Tensor]:
        # A convolution of two joined maps is the sum of one of each, so no pair needs its own.
        for_classes, for_queries = self.pair.conv.weight.chunk(2, 1)
        maps = support.views["features"]
        classes = self._convolve(
            support.mean(maps.flatten(2)).unflatten(2, maps.shape[2:]), for_classes
        )

        def score(query: Tensor) -> Tensor:
            pairs = self._convolve(query, for_queries)[:, :, None] + classes[:, None]
            with self.precision():
                x = self.pair.pool(self.pair.bn(pairs.flatten(0, 2).permute(0, 3, 1, 2))).relu()
                x = self.block(x)
            return self.score(x.float()).view(pairs.shape[:3])

        return score

    def losses(self, batch: Batch) -> Losses:
        logits = self.fit(batch.support)(batch.query)
        if self.loss == "mse":
            matches = one_hot(batch.labels, batch.support.way).float()
            return {"loss": mse_loss(logits.sigmoid(), matches)}
        return {"loss": query_loss(logits, batch.labels)}

    def _convolve(self, maps: Tensor, kernel: Tensor) -> Tensor:
        """(episodes, maps, height, width, channels), in and out."""
        with self.precision():
            x = conv2d(channels_last(maps.flatten(0, 1).permute(0, 3, 1, 2)), kernel, padding=1)
        return x.permute(0, 2, 3, 1).unflatten(0, maps.shape[:2])


@dataclass(frozen=True, kw_only=True)
class RelationNetTraining(EpisodicTraining):
    name: ClassVar[str] = "relation_net"
    network: ClassVar[type[Network]] = Relations

    steps: Count = 14000
    learning_rate: Positive = 0.0007
    way: Way = 16
    hidden: Count = 64  # units before the score
    loss: Literal["cross_entropy", "mse"] = "cross_entropy"


@dataclass(frozen=True, kw_only=True)
class RelationNet(FromPixels):
    """Sung et al. (2018). The logits are their relation scores before the sigmoid.

    They sum a class's maps; the mean serves any shot count. They have 8 `hidden` units and the
    loss `mse`. With more units and the cross-entropy of Chen et al. (2019), it learns sooner.
    """

    train: RelationNetTraining = RelationNetTraining()
