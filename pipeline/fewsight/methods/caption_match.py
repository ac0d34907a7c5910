"""How much of a result the captions alone explain."""

from dataclasses import dataclass

from fewsight.artifacts import Weights
from fewsight.methods.base import CLIP_SCALE, Method, Scorer, Support, cosine


@dataclass(frozen=True, kw_only=True)
class CaptionMatch(Method):
    """The class name nearest to the query's caption. It ignores the supports."""

    @property
    def reads(self) -> frozenset[str]:
        return frozenset({"captions", "names"})

    def fit(self, learned: Weights, support: Support) -> Scorer:
        return lambda query: CLIP_SCALE * cosine(query["captions"], support.named())
