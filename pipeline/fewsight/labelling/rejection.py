"""The model's rejection rule, for the predictions that the page shows."""

import math

import torch
from torch import Tensor

from fewsight.classifier.model import Model
from fewsight.methods.base import Views


def find_rejected(model: Model, views: Views) -> Tensor:
    """Return (images,) booleans: whether `predict` would label each image `_none` as unfamiliar."""
    # A stored rate has no threshold while no example can be held out, and labelling must go on.
    threshold = model.threshold(None) if model.held_out else -math.inf
    if threshold == -math.inf:
        return torch.zeros(len(next(iter(views.values()))), dtype=torch.bool)
    return model.scores(model.embed(views))[1] < threshold
