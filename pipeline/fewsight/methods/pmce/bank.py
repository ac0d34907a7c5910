"""The knowledge bank of base classes, and the prior that it gives a new class."""

import torch
from torch import Tensor

from fewsight.artifacts import Weights
from fewsight.methods.base import class_means, cosine


def build_bank(features: Tensor, labels: Tensor, names: Tensor, *, tukey: bool) -> Weights:
    """Eq. 2 and 5: each base class's mean feature, beside its name's embedding."""
    bank: Weights = {"tukey": tukey, "names": names}
    return bank | {"means": class_means(transform(bank, features), labels)}


def transform(bank: Weights, features: Tensor) -> Tensor:
    """Features as the bank holds them. Tukey's square root makes them more Gaussian."""
    return features.clamp_min(0).sqrt_() if bank["tukey"] else features


def retrieve(cues: Tensor, keys: Tensor, k: int, tau: float) -> Tensor:
    """Eq. 6 and 7: weights (..., base classes), nonzero for the `k` keys nearest each cue."""
    scores, nearest = cosine(cues, keys).topk(min(k, len(keys)))
    weights = torch.zeros(*cues.shape[:-1], len(keys), device=cues.device)
    return weights.scatter(-1, nearest, (scores / tau).softmax(-1))


def calibrate(prototypes: Tensor, priors: Tensor, alpha: Tensor | float) -> Tensor:
    """Eq. 3 and 8."""
    return alpha * prototypes + (1 - alpha) * priors
