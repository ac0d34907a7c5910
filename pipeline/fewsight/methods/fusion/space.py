"""What the base classes teach about one view: how to whiten it, and where a name points in it."""

import torch
from torch import Tensor

from fewsight.artifacts import Weights
from fewsight.methods.base import class_means, cosine, unit

RIDGE = 0.2
_ROWS = 8192  # at a time, so that a large base split is copied only once


def learn_space(embeddings: Tensor, labels: Tensor, names: Tensor | None) -> Weights:
    x = unit(embeddings)
    means, parts = class_means(x, labels), zip(x.split(_ROWS), labels.split(_ROWS), strict=True)
    residuals = (rows - means[own] for rows, own in parts)
    scatter = sum((part.T @ part for part in residuals), x.new_zeros(()))
    freedom, dimensions = len(x) - int(labels.max()) - 1, x.shape[1]
    # Directions in which a class's own images vary count for less. Few images, more shrinkage.
    shrinkage = 0.5 + 0.5 * dimensions / (dimensions + freedom)
    variances, axes = torch.linalg.eigh(scatter.cpu())
    variances = (1 - shrinkage) * variances / variances.mean().clamp_min(1e-12) + shrinkage
    space = {"centre": x.mean(0), "whitening": (axes / variances.sqrt()).to(x.device)}
    if names is not None:
        space["names"] = names
        gram = _kernel(names, names) + RIDGE * torch.eye(len(names), device=x.device)
        for rows in x.split(_ROWS):
            rows.copy_(whiten(space, rows))
        means = class_means(x, labels)
        space["regression"] = torch.linalg.solve(gram.cpu(), means.cpu()).to(x.device)
    return space


def whiten(space: Weights, x: Tensor) -> Tensor:
    return unit((x - space["centre"]) @ space["whitening"])


def predict_mean(space: Weights, names: Tensor) -> Tensor:
    """Kernel ridge regression from a name to its class's direction, over all base classes."""
    return unit(_kernel(names, space["names"]) @ space["regression"])


def _kernel(names: Tensor, base: Tensor) -> Tensor:
    centre = base.mean(0)  # CLIP's texts all lie close together
    return (cosine(names - centre, base - centre) - 1).exp()
