"""FEAT: few-shot embedding adaptation with a transformer."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from fewsight.methods.base import Support, query_loss, squared_distance
from fewsight.methods.from_pixels import Batch, EpisodicTraining, FromPixels, Losses, Network
from fewsight.methods.protonet import Prototypes
from fewsight.settings import Positive, Share, Weight


class AdaptedPrototypes(Prototypes):
    def __init__(
        self,
        architecture: str,
        size: int,
        widths: list[int] | None,
        temperature: float,
        classes: int,
        dropout: float,
        lambda_contrast: float,
        lambda_classes: float,
    ) -> None:
        super().__init__(architecture, size, widths, temperature)
        self.lambda_contrast, self.lambda_classes = lambda_contrast, lambda_classes
        width = self.backbone.num_features
        self.qkv, self.out = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width)
        self.dropout, self.norm = nn.Dropout(dropout), nn.LayerNorm(width)
        self.classes = nn.Linear(width, classes)

    def adapt(self, sets: Tensor) -> Tensor:
        """Eq. 8 and 9, with one head: (..., members, dimensions), in and out."""
        attended = scaled_dot_product_attention(*self.qkv(sets).chunk(3, -1))
        return self.norm.forward(sets + self.dropout(self.out(attended)))

    def prototypes(self, support: Support) -> Tensor:
        return self.adapt(super().prototypes(support))

    def losses(self, batch: Batch) -> Losses:
        found = {
            "episode": super().losses(batch)["loss"],
            "contrast": self._contrast(batch),
            "classes": query_loss(self.classes(batch.query), batch.classes),
        }
        extra = self.lambda_contrast * found["contrast"] + self.lambda_classes * found["classes"]
        return {"loss": found["episode"] + extra} | found

    def _contrast(self, batch: Batch) -> Tensor:
        """Eq. 7: adapted among its own class, each image must stay nearest to that class."""
        features = torch.cat([batch.support.views["features"], batch.query], 1)
        labels, order = torch.cat([batch.support.labels, batch.labels], 1).sort(stable=True)
        by_class = features.take_along_dim(order[..., None], 1).unflatten(
            1, (batch.support.way, -1)
        )
        adapted = self.adapt(by_class)
        distances = squared_distance(adapted.flatten(1, 2), adapted.mean(2))
        return query_loss(-distances / self.temperature, labels)


@dataclass(frozen=True, kw_only=True)
class FeatTraining(EpisodicTraining):
    name: ClassVar[str] = "feat"
    network: ClassVar[type[Network]] = AdaptedPrototypes

    temperature: Positive = 16.0
    dropout: Share = 0.1
    lambda_contrast: Weight = 0.1  # the paper's lambda
    lambda_classes: Weight = 1.0  # of a classifier over all base classes


@dataclass(frozen=True, kw_only=True)
class Feat(FromPixels):
    """Ye et al. (2020). They first train the backbone to classify; we add that loss throughout."""

    train: FeatTraining = FeatTraining()
