from dataclasses import dataclass

from torch import Tensor

from fewsight.artifacts import Weights
from fewsight.methods.base import Method, Scorer, Support, Views, cosine


@dataclass(frozen=True, kw_only=True)
class Nearest(Method):
    """Each class scores as its support that is nearest to the query."""

    scale: float = 10.0

    def fit(self, learned: Weights, support: Support) -> Scorer:
        def score(query: Views) -> Tensor:
            # (episodes, queries, supports)
            similarity = cosine(query["main"], support.views["main"])
            others = support.members[:, None] == 0  # (episodes, 1, way, supports)
            return self.scale * similarity[:, :, None].masked_fill(others, -1).amax(3)

        return score
