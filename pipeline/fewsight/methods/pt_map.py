"""Gaussian classes, fitted by optimal transport."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from fewsight.artifacts import Weights
from fewsight.methods.base import Method, Scorer, Support, Views, squared_distance, unit
from fewsight.settings import Count, Positive, Share

_TOLERANCE = 1e-3  # of each class's share of the queries
_MAX_ROUNDS = 1000


@dataclass(frozen=True, kw_only=True)
class PtMap(Method):
    """Hu et al. (2021). It assumes that every class has as many queries: see `imbalance`."""

    transductive: ClassVar[bool] = True

    power: Positive = 0.5
    centre: bool = True  # on the episode's mean
    sharpness: Positive = 10.0  # the paper's lambda
    rate: Share = 0.2  # the paper's alpha
    steps: Count = 10

    def embed(self, learned: Weights, views: Views) -> Views:
        return {"main": unit((views["main"].relu() + 1e-6) ** self.power)}

    def fit(self, learned: Weights, support: Support) -> Scorer:
        supports = support.labels.shape[1]

        def score(query: Views) -> Tensor:
            samples = torch.cat([support.views["main"], query["main"]], 1)
            if self.centre:
                samples = unit(samples - samples.mean(1, keepdim=True))
            centres, queries = support.mean(samples[:, :supports]), samples[:, supports:]
            for _ in range(self.steps):
                members = torch.cat([support.members, self._transport(centres, queries)], 2)
                centres = centres.lerp(members @ samples / members.sum(2, keepdim=True), self.rate)
            return self._transport(centres, queries).mT.clamp_min(1e-30).log()

        return score

    def _transport(self, centres: Tensor, queries: Tensor) -> Tensor:
        """Sinkhorn's plan, (episodes, way, queries): each query sums to 1, and classes equally."""
        plan = (-self.sharpness * squared_distance(centres, queries)).softmax(1).clamp_min(1e-30)
        share = plan.shape[2] / plan.shape[1]
        for _ in range(_MAX_ROUNDS):
            excess = plan.sum(2, keepdim=True) / share
            if (excess - 1).abs().max() < _TOLERANCE:
                break
            plan /= excess
            plan /= plan.sum(1, keepdim=True)
        return plan
