"""CLIP's own classifier, which ignores the supports."""

from dataclasses import dataclass

from fewsight.artifacts import Weights
from fewsight.methods.base import CLIP_SCALE, Method, Scorer, Support, cosine


@dataclass(frozen=True, kw_only=True)
class ZeroShot(Method):
    """Radford et al. (2021): the class name nearest to the image."""

    @property
    def reads(self) -> frozenset[str]:
        return frozenset({"clip", "names"})

    def fit(self, learned: Weights, support: Support) -> Scorer:
        return lambda query: CLIP_SCALE * cosine(query["clip"], support.named())
