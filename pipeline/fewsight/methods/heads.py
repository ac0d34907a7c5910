"""Classifiers that methods end in, each fitted to a whole batch of episodes at once."""

from collections.abc import Callable

import torch
from torch import Tensor

from fewsight.methods.base import cosine, dot, squared_distance

Head = Callable[[Tensor], Tensor]  # (episodes, queries, dimensions) to (episodes, queries, way)

COSINE_SCALE = 10.0  # the field's usual temperature; it changes no prediction
_TOLERANCE = 1e-5  # of the preconditioned gradient's length, relative to the first
_MAX_STEPS = 2000


def logistic_regression(x: Tensor, targets: Tensor, c: float = 1.0) -> Head:
    """scikit-learn's `LogisticRegression(alpha=1 / c)`, with each class weighing the same.

    `x` is (episodes, samples, dimensions) and `targets` is one-hot, (episodes, samples, way).
    The weights lie in the span of the centred samples, so we solve in that span's principal
    axes, where a diagonal matrix bounds the Hessian (Böhning, 1992). Scaled by it, gradient
    steps need no line search, and with momentum they converge in tens of small products.
    """
    samples, way = targets.shape[1:]
    # scikit-learn fits one weight vector to two classes, which doubles the penalty.
    c = c / 2 if way == 2 else c
    weight = (targets / targets.sum(1, keepdim=True)).sum(2, keepdim=True) * samples / way
    centre = weight.mT @ x / samples
    along_axes, to_coefficients = _principal_axes(x - centre, weight.sqrt())
    z = torch.cat([along_axes, torch.ones_like(weight)], 2)
    penalty = torch.full_like(z[0, :1].mT, 1 / c)
    penalty[-1] = 0  # the intercept
    # Classes go on the middle axis: a softmax over a short last axis does not vectorise.
    penalty, targets, weighted = penalty.mT, targets.mT.contiguous(), weight * z
    curvature = (weighted * z).sum(1, keepdim=True) / 2 + penalty

    w = ahead = z.new_zeros(len(z), way, z.shape[2])
    age = torch.zeros_like(w[:, :1, :1])
    for number in range(_MAX_STEPS):
        gradient = ((ahead @ z.mT).softmax(1) - targets) @ weighted + penalty * ahead
        step = gradient / curvature
        size = (step * gradient).sum((1, 2), keepdim=True)
        if number == 0:
            enough = _TOLERANCE**2 * size
        active = size > enough
        if not active.any():
            break
        # An episode stops where it converged, so its result does not depend on the others.
        previous = w
        w = ahead - step * active
        downhill = (gradient * (w - previous)).sum((1, 2), keepdim=True) < 0
        age = (age + 1) * (downhill & active)  # momentum restarts when it overshoots
        ahead = w + age / (age + 3) * (w - previous)

    coefficients = to_coefficients(ahead[..., :-1])
    intercept = ahead[..., -1:].mT - dot(centre, coefficients)
    return lambda query: dot(query, coefficients) + intercept


def _principal_axes(x: Tensor, scale: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Project `x` onto the principal axes of `scale * x`.

    Also returns a function that maps weights on those axes to weights on `x`'s dimensions.
    """
    wide = x.shape[1] < x.shape[2]
    gram = x @ x.mT if wide else (scale * x).mT @ (scale * x)
    # On the CPU: MPS has no eigh, and CUDA's is slow on many small matrices.
    found = torch.linalg.eigh((scale * gram * scale.mT if wide else gram).cpu())
    values, vectors = (part.to(x.device) for part in found)
    if not wide:
        return x @ vectors, lambda weights: weights @ vectors.mT
    # The axes stay mixtures of the samples, which spares passes over the long dimension.
    lengths = torch.where(values > 1e-6 * values[:, -1:], values, torch.inf).sqrt()
    mixtures = scale * vectors / lengths[:, None]
    return gram @ mixtures, lambda weights: weights @ mixtures.mT @ x


def _logistic(prototypes: Tensor) -> Head:
    way = prototypes.shape[1]
    targets = torch.eye(way, device=prototypes.device).expand(len(prototypes), way, way)
    return logistic_regression(prototypes, targets)


# Each takes one prototype per class: (episodes, way, dimensions).
HEADS: dict[str, Callable[[Tensor], Head]] = {
    "logistic": _logistic,
    "euclidean": lambda prototypes: lambda query: -squared_distance(query, prototypes),
    "cosine": lambda prototypes: lambda query: COSINE_SCALE * cosine(query, prototypes),
}
