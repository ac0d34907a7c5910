"""The rule that labels an unfamiliar image `_none`."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from fewsight.classifier.inputs import NONE, Label
from fewsight.errors import FewsightError


def validate_rejection_rate(rate: float | None) -> None:
    if rate is not None and not 0 <= rate < 1:
        raise FewsightError(
            f"The rejection rate is {rate}. Give a fraction, such as 0.05, or 0 to reject nothing."
        )


def compute_threshold(held_out_familiarities: Sequence[float], rate: float) -> float:
    """Return the value that at most `rate` of new images fall below. The input is sorted."""
    # A new image is as likely as a held-out one to take any rank among them.
    rank = math.floor(rate * (len(held_out_familiarities) + 1) + 1e-9)
    if not rank:
        raise FewsightError(
            f"A rejection rate of {rate} needs {math.ceil(1 / rate - 1e-9) - 1} examples that can "
            f"be held out, and the model has {len(held_out_familiarities)}. Add some, or raise it."
        )
    return held_out_familiarities[rank - 1]


def list_labels(classes: list[Label], threshold: float) -> list[Label]:
    """Return every label that a model can give at `threshold`."""
    return classes if threshold == -math.inf else list(dict.fromkeys([*classes, NONE]))


def apply_rejection(
    classes: list[Label], probabilities: Tensor, familiarity: Tensor, threshold: float
) -> Tensor:
    """Return (images, labels) probabilities, in which a rejected image has 1 for `_none`."""
    labels = list_labels(classes, threshold)
    if threshold == -math.inf:
        return probabilities
    rejected = torch.tensor([float(label == NONE) for label in labels], dtype=probabilities.dtype)
    accepted = pad(probabilities, (0, len(labels) - len(classes)))
    return torch.where(familiarity[:, None] < threshold, rejected, accepted)
