"""Transductive information maximisation."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from fewsight.artifacts import Weights
from fewsight.methods.base import OnUnitFeatures, Scorer, Support, Views, cosine
from fewsight.settings import Count, Positive, Weight

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8  # Adam's


@dataclass(frozen=True, kw_only=True)
class Tim(OnUnitFeatures):
    """TIM-GD of Boudiaf et al. (2020), with a cosine classifier, in fewer and longer steps."""

    transductive: ClassVar[bool] = True
    rows: ClassVar[int] = 2048  # every step reads them twice, so they should fit a CPU's cache

    steps: Count = 50
    learning_rate: Positive = 0.001
    temperature: Positive = 15.0  # the paper's name for the scale of the cosines
    cross_entropy: Weight = 0.1  # on the supports
    conditional_entropy: Weight = 0.1  # of each query; that of their mean has weight 1

    def fit(self, learned: Weights, support: Support) -> Scorer:
        def score(query: Views) -> Tensor:
            samples = torch.cat([support.views["main"], query["main"]], 1)
            weights = support.mean(support.views["main"])
            mean, square = torch.zeros_like(weights), torch.zeros_like(weights)
            # Adam, written out: importing torch's optimizers takes longer than all of this.
            for step in range(1, self.steps + 1):
                gradient = self._gradient(weights, samples, support.members)
                mean.lerp_(gradient, 1 - _BETA_1)
                square.lerp_(gradient.square_(), 1 - _BETA_2)
                spread = (square / (1 - _BETA_2**step)).sqrt_().add_(_EPSILON)
                weights.addcdiv_(mean, spread, value=-self.learning_rate / (1 - _BETA_1**step))
            return self.temperature * cosine(query["main"], weights)

        return score

    def _gradient(self, weights: Tensor, samples: Tensor, members: Tensor) -> Tensor:
        """Of the supports' cross-entropy and the queries' entropy, less that of their mean."""
        lengths, supports = weights.norm(dim=2, keepdim=True), members.shape[2]
        cosines = (weights @ samples.mT).div_(lengths)  # (episodes, way, samples)
        log_p = (self.temperature * cosines).log_softmax(1)
        known, p = log_p[..., :supports].exp(), log_p[..., supports:].exp()
        log_mean = p.mean(2, keepdim=True).clamp_min_(1e-30).log_()
        push = log_mean.sub(log_p[..., supports:], alpha=self.conditional_entropy).mul_(p)
        parts = [
            known.sub_(members).mul_(self.cross_entropy / supports),
            push.addcmul_(p, push.sum(1, keepdim=True), value=-1).div_(p.shape[2]),
        ]
        pull = torch.cat(parts, 2).mul_(self.temperature / lengths)  # at the logits, so far
        along = (pull * cosines).sum(2, keepdim=True).div_(lengths)
        return (pull @ samples).addcmul_(along, weights, value=-1)
