"""CLIP's classifier plus a vote of the supports."""

from dataclasses import dataclass

from torch import Tensor

from fewsight.artifacts import Weights
from fewsight.methods.base import CLIP_SCALE, Method, Scorer, Support, Views, cosine
from fewsight.settings import Positive, Weight


@dataclass(frozen=True, kw_only=True)
class TipAdapter(Method):
    """Zhang et al. (2022), training-free. With uneven shots each class's vote weighs the same."""

    alpha: Weight = 1.0  # the vote's weight
    beta: Positive = 5.5  # how fast it falls with distance

    @property
    def reads(self) -> frozenset[str]:
        return frozenset({"clip", "names"})

    def fit(self, learned: Weights, support: Support) -> Scorer:
        votes = (support.members / support.shots * support.shots.mean(1, keepdim=True)).mT

        def score(query: Views) -> Tensor:
            affinity = (self.beta * (cosine(query["clip"], support.views["clip"]) - 1)).exp()
            return (
                CLIP_SCALE * cosine(query["clip"], support.named()) + self.alpha * affinity @ votes
            )

        return score
