"""Nearest prototype, with neighbouring queries encouraged to agree."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from fewsight.artifacts import Weights
from fewsight.methods.base import OnUnitFeatures, Scorer, Support, Views, squared_distance
from fewsight.methods.bd_cspn import rectify
from fewsight.settings import Count, Weight


@dataclass(frozen=True, kw_only=True)
class LaplacianShot(OnUnitFeatures):
    """Ziko et al. (2020), on rectified prototypes."""

    transductive: ClassVar[bool] = True

    neighbours: Count = 2  # of each query, beside itself
    agreement: Weight = 0.7  # the paper's lambda
    steps: Count = 20

    def fit(self, learned: Weights, support: Support) -> Scorer:
        def score(query: Views) -> Tensor:
            queries = query["main"]
            nearness = -squared_distance(queries, rectify(support, queries, 1.0)).mT
            gaps = squared_distance(queries, queries)
            gaps.diagonal(dim1=1, dim2=2).fill_(torch.inf)
            nearest = gaps.topk(min(self.neighbours, len(gaps[0]) - 1), largest=False).indices
            links = torch.zeros_like(gaps).scatter_(2, nearest, self.agreement).mT
            logits = nearness  # (episodes, way, queries)
            for _ in range(self.steps):
                logits = torch.baddbmm(nearness, logits.softmax(1), links)
            return logits.mT

        return score
