"""Logistic regression on the support set."""

from dataclasses import dataclass

from fewsight.artifacts import Weights
from fewsight.methods.base import OnUnitFeatures, Scorer, Support
from fewsight.methods.heads import logistic_regression
from fewsight.settings import Positive


@dataclass(frozen=True, kw_only=True)
class Logistic(OnUnitFeatures):
    """Tian et al. (2020): on unit-length embeddings, with an L2 penalty and an intercept."""

    c: Positive = 1.0  # the inverse of the penalty, as in scikit-learn

    def fit(self, learned: Weights, support: Support) -> Scorer:
        score = logistic_regression(support.views["main"], support.members.mT, self.c)
        return lambda query: score(query["main"])
