"""CoSeLearner and CoSeDistiller at test time."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from fewsight.artifacts import Weights
from fewsight.methods.base import Method, Scorer, Source, Support, Views
from fewsight.methods.cose.network import CoseNetwork
from fewsight.methods.networks import unpack

_PAIRS_AT_ONCE = 4096  # SimMetric's activations then stay in a CPU's cache


@dataclass(frozen=True, kw_only=True)
class Cose(Method):
    """The ColorSense Learner. docs/cose.md lists where it departs from the paper, and why."""

    transductive: ClassVar[bool] = True  # supports average over the queries
    stage: ClassVar[str] = "train_cose"

    @property
    def reads(self) -> frozenset[str]:
        return frozenset({"pixels", self.stage})

    def learn(self, source: Source) -> Weights:
        return source.trained[self.stage]

    def embed(self, learned: Weights, views: Views) -> Views:
        return {"colours": unpack(CoseNetwork, learned).echelon(views["pixels"] / 255)}

    def fit(self, learned: Weights, support: Support) -> Scorer:
        network = unpack(CoseNetwork, learned)

        def score(query: Views) -> Tensor:
            samples = torch.cat([support.views["colours"], query["colours"]], 1)
            step = len(samples)
            if samples.device.type == "cpu":
                step = max(1, _PAIRS_AT_ONCE // (samples.shape[1] * support.labels.shape[1]))
            parts = zip(samples.split(step), support.members.split(step), strict=True)
            return torch.cat([network.logits(*part) for part in parts])

        return score


@dataclass(frozen=True, kw_only=True)
class CoseDistilled(Cose):
    """The ColorSense Distiller's student."""

    stage: ClassVar[str] = "distill_cose"
