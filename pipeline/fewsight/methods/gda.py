"""CLIP's classifier plus Gaussian discriminant analysis of the supports."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fewsight.artifacts import Weights
from fewsight.methods.base import CLIP_SCALE, Method, Scorer, Support, Views, cosine, dot, unit
from fewsight.settings import Weight


@dataclass(frozen=True, kw_only=True)
class Gda(Method):
    """Wang et al. (2024), "A hard-to-beat baseline for training-free CLIP-based adaptation".

    They search for `alpha` on validation images, for each dataset and shot count; we scale one
    setting. They add augmented views, which give even one shot a spread. At one shot we take that
    between classes.
    """

    alpha: Weight = 0.03  # the weight of the discriminant, at one shot

    @property
    def reads(self) -> frozenset[str]:
        return frozenset({"clip", "names"})

    def embed(self, learned: Weights, views: Views) -> Views:
        return {"clip": unit(views["clip"])}

    def fit(self, learned: Weights, support: Support) -> Scorer:
        x = support.views["clip"]
        means, (supports, dimensions) = support.mean(x), x.shape[1:]
        residuals = x - support.members.mT @ means
        spread = residuals if supports > support.way else x - x.mean(1, keepdim=True)
        trace = spread.square().sum((1, 2), keepdim=True).clamp_min(1e-6) / (supports - 1)
        # Centring changes every logit alike, and spares the digits that tell them apart.
        centre = means.mean(1, keepdim=True)
        weights = dimensions * _ridge_solve(residuals, trace, means - centre)
        bias = -(weights * (means - centre)).sum(2)[:, None] / 2
        # Their estimate shrinks as supports are added, just when it deserves more trust.
        alpha = self.alpha * support.typical_shots**2

        def score(query: Views) -> Tensor:
            discriminant = dot(query["clip"] - centre, weights) + bias
            return CLIP_SCALE * cosine(query["clip"], support.named()) + alpha * discriminant

        return score


def _ridge_solve(x: Tensor, ridge: Tensor, rows: Tensor) -> Tensor:
    """`rows` times the inverse of x'x + ridge I, through the smaller of x'x and xx'."""
    few = x.shape[1] < x.shape[2]
    gram = x @ x.mT if few else x.mT @ x
    gram = gram + ridge * torch.eye(gram.shape[1], device=x.device)
    if few:
        return (rows - torch.linalg.solve(gram, x @ rows.mT).mT @ x) / ridge
    return torch.linalg.solve(gram, rows.mT).mT
