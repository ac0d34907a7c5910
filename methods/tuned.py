from dataclasses import dataclass

import torch

from fewsight.artifacts import Weights
from fewsight.methods.base import Method, Scorer, Support, Views, cosine


@dataclass(frozen=True, kw_only=True)
class Tuned(Method):
    """Prototypes of a feature map's maxima, refined by gradient steps on the supports."""

    steps: int = 10
    learning_rate: float = 0.1

    reads = frozenset({"main.map"})

    def embed(self, learned: Weights, views: Views) -> Views:
        return {"peaks": views["main.map"].amax((2, 3))}

    def fit(self, learned: Weights, support: Support) -> Scorer:
        x = support.views["peaks"]
        prototypes = support.mean(x).requires_grad_()
        optimizer = torch.optim.SGD([prototypes], self.learning_rate)
        for _ in range(self.steps):
            logits = 10 * cosine(x, prototypes)
            # A sum, so that no episode's step depends on the others in its batch.
            loss = torch.nn.functional.cross_entropy(logits.mT, support.labels, reduction="sum")
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return lambda query: 10 * cosine(query["peaks"], prototypes)
