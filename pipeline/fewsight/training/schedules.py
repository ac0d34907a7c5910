"""What training runs share: the order of their images, and the fall of their learning rate."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from fewsight.data.episodes import draw
from fewsight.methods.base import Pool

_WARM_UP = 0.05  # of the steps


def shuffled_batches(labels: Tensor, batch: int, seed: int) -> tuple[int, Callable[[int], Tensor]]:
    """The number of batches in an epoch, and a function that gives a step's rows."""
    batches = math.ceil(len(labels) / batch)

    @lru_cache(1)
    def order(epoch: int) -> tuple[Tensor, ...]:
        shuffled = np.random.default_rng([seed, epoch]).permutation(len(labels))
        return torch.from_numpy(shuffled).to(labels.device).tensor_split(batches)

    return batches, lambda step: order(step // batches)[step % batches]


def episode_rows(
    base: Pool, way: int, shots: Sequence[int], queries: int, count: int, seed: int, step: int
) -> tuple[Tensor, ...]:
    """A step's episodes: their rows, supports first; the supports' labels; the queries' labels."""
    drawn = draw(
        base.labels.cpu().numpy(),
        way=way,
        shot=shots[step % len(shots)],  # one shot count alone hurts the others
        queries=queries,
        count=count,
        rng=np.random.default_rng([seed, step]),
        groups=base.groups,
    )
    arrays = np.hstack([drawn.support, drawn.query]), drawn.support_labels, drawn.query_labels
    return tuple(torch.from_numpy(array).to(base.labels.device) for array in arrays)


def cosine_decay(step: int, steps: int) -> float:
    return min(1, (step + 1) / (_WARM_UP * steps)) * (1 + math.cos(math.pi * step / steps)) / 2
