"""Logistic regression on cached features, against scikit-learn once per episode."""

from collections.abc import Iterator
from typing import Any

from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits
from torch import Tensor

from benchmarks.episodes import case, on_units
from fewsight.methods.logistic import Logistic


def run() -> Iterator[dict[str, Any]]:
    def stock(supports: Tensor, labels: Tensor, queries: Tensor) -> Any:
        return LogisticRegression().fit(supports.cpu(), labels.cpu()).predict(queries.cpu())

    with threadpool_limits(1, "blas"):  # on matrices this small, scikit-learn is faster so
        for shot in (1, 5):
            yield case(Logistic(), on_units(stock), shot, 600, bare=True)
