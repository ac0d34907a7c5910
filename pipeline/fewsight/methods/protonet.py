"""Prototypical Networks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from fewsight.methods.base import Support, squared_distance
from fewsight.methods.from_pixels import EpisodicTraining, FromPixels, Network
from fewsight.settings import Positive


class Prototypes(Network):
    def __init__(
        self, architecture: str, size: int, widths: list[int] | None, temperature: float
    ) -> None:
        super().__init__(architecture, size, widths)
        self.temperature = temperature

    def prototypes(self, support: Support) -> Tensor:
        return support.mean(support.views["features"])

    def fit(self, support: Support) -> Callable[[Tensor], Tensor]:
        prototypes = self.prototypes(support)
        return lambda query: -squared_distance(query, prototypes) / self.temperature


@dataclass(frozen=True, kw_only=True)
class ProtoNetTraining(EpisodicTraining):
    name: ClassVar[str] = "protonet"
    network: ClassVar[type[Network]] = Prototypes

    temperature: Positive = 16.0  # divides the squared distances


@dataclass(frozen=True, kw_only=True)
class ProtoNet(FromPixels):
    """Snell et al. (2017). They have no temperature, which only makes training start sooner."""

    train: ProtoNetTraining = ProtoNetTraining()
