"""Nearest class mean."""

from dataclasses import dataclass
from typing import Literal

from fewsight.artifacts import Weights
from fewsight.methods.base import Method, Scorer, Support
from fewsight.methods.heads import HEADS


@dataclass(frozen=True, kw_only=True)
class Prototype(Method):
    """Snell et al. (2017), on a frozen backbone. Their distance is `euclidean`."""

    distance: Literal["cosine", "euclidean"] = "cosine"

    def fit(self, learned: Weights, support: Support) -> Scorer:
        score = HEADS[self.distance](support.mean(support.views["main"]))
        return lambda query: score(query["main"])
