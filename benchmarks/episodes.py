"""Episodes on cached features, against EasyFSL's classifiers on the same episodes.

EasyFSL reads them through its FeaturesDataset and a DataLoader. The cases marked "bare" spare it
those, and time its classifier alone.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from benchmarks.inputs import gaussian_classes
from benchmarks.timing import at_least, race
from fewsight.data.episodes import Episodes, draw
from fewsight.evaluation.run import Runner
from fewsight.methods.base import Method, Pool, unit
from fewsight.methods.prototype import Prototype
from fewsight.methods.tim import Tim

# The supports, their labels and the queries of one episode, to the queries' labels.
Stock = Callable[[Tensor, Tensor, Tensor], Any]
Tasks = Callable[[], Iterator[Any]]  # those three, and the classes that the labels stand for


def run() -> Iterator[dict[str, Any]]:
    from easyfsl.methods import TIM, SimpleShot

    for bare, shot in product((False, True), (1, 5)):
        yield case(Prototype(), _easyfsl(SimpleShot()), shot, 2000, bare=bare)
    tim = TIM(
        fine_tuning_steps=Tim.steps,
        fine_tuning_lr=Tim.learning_rate,
        cross_entropy_weight=Tim.cross_entropy,
        conditional_entropy_weight=Tim.conditional_entropy,
        temperature=Tim.temperature,
    )
    for shot in (1, 5):
        yield case(Tim(), on_units(_easyfsl(tim)), shot, 100, bare=False)


def case(method: Method, stock: Stock, shot: int, count: int, *, bare: bool) -> dict[str, Any]:
    """5-way episodes of 15 queries a class, from 20 classes of 600."""
    pool, rng = gaussian_classes(20, 600), np.random.default_rng(0)
    drawn = draw(pool.labels.cpu().numpy(), way=5, shot=shot, queries=15, count=count, rng=rng)
    order = drawn.query_labels.argsort(1)  # EasyFSL takes queries class by class
    episodes = drawn._replace(query=np.take_along_axis(drawn.query, order, 1))
    runner, tasks = Runner.on(method, {}, pool), (_indexed if bare else _loaded)(pool, episodes)

    def ours() -> np.ndarray:
        return np.take_along_axis(episodes.classes, runner.logits(episodes).numpy().argmax(2), 1)

    @torch.no_grad()
    def baseline() -> np.ndarray:
        return np.stack([np.take(classes, np.asarray(stock(*task))) for *task, classes in tasks()])

    name = f"{type(method).__name__}, {count} episodes of {shot} shots" + ", bare" * bare
    return {"case": name} | race(
        ours, baseline, lambda one, other: at_least("same_answers", (one == other).mean(), 0.995)
    )


def _indexed(pool: Pool, episodes: Episodes) -> Tasks:
    features = pool.take()["main"]
    parts = (episodes.support, episodes.support_labels, episodes.query)
    tensors = [torch.from_numpy(part).to(features.device) for part in parts]
    return lambda: (
        (features[supports], labels, features[queries], classes)
        for supports, labels, queries, classes in zip(*tensors, episodes.classes, strict=True)
    )


def _loaded(pool: Pool, episodes: Episodes) -> Tasks:
    from easyfsl.datasets import FeaturesDataset
    from easyfsl.samplers import TaskSampler

    features, count = pool.take()["main"], len(episodes.query)
    data = FeaturesDataset(pool.labels.tolist(), features, list(map(str, range(20))))
    supports, queries = (rows.reshape(count, 5, -1) for rows in (episodes.support, episodes.query))
    # The sampler's constructor fails under recent torch, and collating needs only these sizes.
    sampler = object.__new__(TaskSampler)
    sampler.n_way, sampler.n_shot, sampler.n_query = 5, supports.shape[2], queries.shape[2]
    rows = np.dstack([supports, queries]).reshape(count, -1).tolist()
    loader = DataLoader(data, batch_sampler=rows, collate_fn=sampler.episodic_collate_fn)
    return lambda: ((x, y.to(x.device), asked, classes) for x, y, asked, _, classes in loader)


def on_units(stock: Stock) -> Stock:
    return lambda supports, labels, queries: stock(unit(supports), labels, unit(queries))


def _easyfsl(classifier: Any) -> Stock:
    def classify(supports: Tensor, labels: Tensor, queries: Tensor) -> Tensor:
        classifier.process_support_set(supports, labels)
        return classifier(queries).argmax(1).cpu()

    return classify
