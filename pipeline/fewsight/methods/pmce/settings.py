"""The blocks of params.yaml behind what PMCE trains and draws."""

from dataclasses import dataclass
from typing import Any

from fewsight.settings import Count, Positive, Validation, Weight, Whole


@dataclass(frozen=True, kw_only=True)
class BankSettings:
    tukey: bool


@dataclass(frozen=True, kw_only=True)
class EnhancerSettings:
    epochs: Count
    batch: Count
    learning_rate: Positive
    heads: Count
    beta: Weight
    lambda_rec: Weight
    lambda_con: Weight
    tau_c: Positive
    validation: Validation


@dataclass(frozen=True, kw_only=True)
class GradcamSettings:
    images: Whole


def auto_alpha(shots: Any) -> Any:
    """Eq. 8 for a number of shots, or a tensor of them."""
    return shots / (shots + 2)
