"""Prototype rectification."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fewsight.artifacts import Weights
from fewsight.methods.base import OnUnitFeatures, Scorer, Support, cosine
from fewsight.settings import Positive


@dataclass(frozen=True, kw_only=True)
class BdCspn(OnUnitFeatures):
    """Liu et al. (2020). Every query gets a pseudo-label, where they take the surest few."""

    transductive: ClassVar[bool] = True

    temperature: Positive = 10.0

    def fit(self, learned: Weights, support: Support) -> Scorer:
        return lambda query: (
            self.temperature
            * cosine(query["main"], rectify(support, query["main"], self.temperature))
        )


def rectify(support: Support, queries: Tensor, temperature: float) -> Tensor:
    """Prototypes from the supports and the queries nearest to them, weighted by nearness."""
    supports = support.views["main"]
    shifted = queries + supports.mean(1, keepdim=True) - queries.mean(1, keepdim=True)
    samples = torch.cat([supports, shifted], 1)
    nearness = cosine(samples, support.mean(supports))
    guesses = one_hot(nearness[:, supports.shape[1] :].argmax(2), support.way)
    members = torch.cat([support.members.mT, guesses], 1)
    return (temperature * nearness + members.log()).softmax(1).mT @ samples
