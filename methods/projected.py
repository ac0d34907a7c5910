from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fewsight.artifacts import Weights
from fewsight.methods.base import Source, Trainer, Views, unit
from fewsight.methods.prototype import Prototype
from fewsight.settings import Validation
from fewsight.training.loop import Job, train
from fewsight.training.validation import validator


@dataclass(frozen=True, kw_only=True)
class Projection(Trainer):
    """A linear map, trained under a classifier of the base classes."""

    steps: int = 200
    learning_rate: float = 0.001

    def run(self, source: Source, seed: int) -> Weights:
        x, y = unit(source.base.take()["main"]), source.base.labels
        project = nn.Linear(x.shape[1], x.shape[1], bias=False)
        nn.init.eye_(project.weight)
        model = nn.Sequential(project, nn.Linear(x.shape[1], int(y.max()) + 1)).to(x.device)

        def losses(step: int) -> dict[str, Tensor]:
            rows = torch.randint(len(x), (128,))
            return {"loss": nn.functional.cross_entropy(model(x[rows]), y[rows])}

        def weights() -> Weights:
            return {"map": project.weight.detach()}

        episodes = Validation(rounds=5, episodes=100, way=2, shots=[1], queries=1)
        job = Job(
            name="projected.train",
            model=model,
            optimizer=torch.optim.Adam(model.parameters()),
            steps=self.steps,
            learning_rate=lambda step: self.learning_rate,
            losses=losses,
            validate=validator(Projected(), weights, source.val, episodes, seed),
            rounds=episodes.rounds,
            seed=seed,
        )
        train(job)
        return weights()


@dataclass(frozen=True, kw_only=True)
class Projected(Prototype):
    """Prototypes, after that map."""

    train: Projection = Projection()

    def embed(self, learned: Weights, views: Views) -> Views:
        return {"main": unit(views["main"]) @ learned["map"].T}
