"""Time two ways of doing one thing, side by side."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median
from typing import Any
from unittest import mock

import torch

from fewsight.encoders.base import Encoder


def race(
    ours: Callable[[], Any],
    baseline: Callable[[], Any],
    agree: Callable[[Any, Any], dict[str, float]] = lambda one, other: {},
    rounds: int = 3,
    warm: bool = False,
) -> dict[str, float]:
    """Median seconds. They take turns, so a drifting machine slows both alike.

    `agree` gets the results of a first run, unless both are `warm` already. It raises an error
    if they are too far apart.
    """
    agreement = {} if warm else agree(ours(), baseline())
    times = [(seconds(ours), seconds(baseline)) for _ in range(rounds)]
    return agreement | speedup(*map(median, zip(*times, strict=True)))


def speedup(fast: float, slow: float) -> dict[str, float]:
    return {
        "seconds": round(fast, 4),
        "baseline_seconds": round(slow, 4),
        "speedup": round(slow / fast, 2),
    }


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter() - start


def at_least(name: str, value: Any, least: float) -> dict[str, float]:
    if not value >= least:
        raise AssertionError(f"The two disagree: {name} is {value}, and must be {least} or more.")
    return {name: round(float(value), 5)}


def equal_embeddings(one: torch.Tensor, other: torch.Tensor) -> dict[str, float]:
    return at_least("least_cosine", torch.cosine_similarity(one, other).min(), 0.999)


def same_embeddings(one: torch.Tensor, other: torch.Tensor) -> dict[str, float]:
    """Within what int8 changes."""
    return at_least("mean_cosine", torch.cosine_similarity(one, other).mean(), 0.99)


@contextmanager
def empty_cache() -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, FEWSIGHT_CACHE_DIR=folder),
    ):
        yield


@contextmanager
def afresh(*encoders: Encoder) -> Iterator[None]:
    """With their models loaded, as the baseline's are, and with nothing stored."""
    for encoder in encoders:
        encoder.loaded  # noqa: B018
        vars(encoder).pop("store", None)
    with empty_cache():
        yield
