"""Score a checkpoint on validation classes, and tell one run's data from another's."""

import hashlib
from collections.abc import Callable

import numpy as np
import torch

from fewsight.artifacts import Weights
from fewsight.data.episodes import draw
from fewsight.evaluation.run import Runner
from fewsight.methods.base import Method, Pool, Source
from fewsight.settings import Validation


def validator(
    method: Method,
    learned: Callable[[], Weights],
    pool: Pool | None,
    settings: Validation,
    seed: int,
) -> Callable[[], float | None]:
    """The current weights' mean accuracy over the shot counts, always on the same episodes."""
    if pool is None or not settings.episodes:
        return lambda: None
    rng, labels = np.random.default_rng(seed), pool.labels.cpu().numpy()
    drawn = [
        draw(
            labels,
            way=settings.way,
            shot=shot,
            queries=settings.queries,
            count=settings.episodes,
            rng=rng,
            groups=pool.groups,
        )
        for shot in settings.shots
    ]

    def validate() -> float:
        runner = Runner.on(method, learned(), pool)
        return 100 * float(np.mean([runner.correct(episodes).mean() for episodes in drawn]))

    return validate


def digest(source: Source) -> str:
    """A hash of everything in `source`."""
    found = hashlib.sha256()

    def add(*values: object) -> None:
        for x in values:
            found.update(
                x.cpu().numpy().tobytes() if isinstance(x, torch.Tensor) else repr(x).encode()
            )

    for pool in filter(None, [source.base, source.val]):
        add(pool.labels, pool.names, None if pool.groups is None else pool.groups.tolist())
        for rows in torch.arange(len(pool.labels), device=pool.labels.device).split(1024):
            add(*pool.take(rows).values())
    for weights in source.trained.values():
        add(*weights.values())
    return found.hexdigest()
