"""Which images are related, and an accuracy that allows for it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fewsight.duplicates.index import Link, Match, components


class Relations(NamedTuple):
    """For each image, a number that it shares with others."""

    original: np.ndarray  # with the copies of its shot that have its label
    group: np.ndarray  # with all its near-copies, and with the group that the user gave

    def take(self, rows: np.ndarray) -> Relations:
        return Relations(self.original[rows], self.group[rows])

    @property
    def firsts(self) -> np.ndarray:
        """The first image of each original, which stands for its near-copies in a test."""
        return np.unique(self.original, return_index=True)[1]

    @property
    def groups(self) -> int:
        return len(np.unique(self.group))


def relate(links: Sequence[Link], labels: Sequence[object], groups: Sequence[str]) -> Relations:
    first: dict[str, int] = {}
    named = [(first.setdefault(name, row), row) for row, name in enumerate(groups) if name]
    originals: dict[tuple[int, object], int] = {}
    # A likely link only groups, so that what a model learns does not depend on it.
    certain_links = [link for link in links if link.match > Match.LIKELY]
    copies = zip(components(len(labels), certain_links).tolist(), labels, strict=True)
    return Relations(
        np.array([originals.setdefault(pair, len(originals)) for pair in copies]),
        components(len(labels), [*links, *named]),
    )


class Accuracy(NamedTuple):
    share: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.share:.1%} (95% interval {self.low:.1%} to {self.high:.1%})"


def accuracy(right: np.ndarray, trials: float) -> Accuracy:
    """With the Clopper-Pearson interval. Related images are right or wrong together: one trial."""
    from scipy.special import betaincinv

    share = float(right.mean())
    hits, misses = share * trials, (1 - share) * trials
    low = betaincinv(hits, misses + 1, 0.025) if hits else 0
    high = betaincinv(hits + 1, misses, 0.975) if misses else 1
    return Accuracy(share, float(low), float(high))
