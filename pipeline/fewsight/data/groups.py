"""Partition an episode's groups, so that none has both a support and a query."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from fewsight.errors import FewsightError

_GREEDY_ATTEMPTS = 3  # before the exact solver
_SOLVER_NODES = 1000  # bounds the solver without a clock, so that results are repeatable
_TRIALS, _MIN_SUCCESSES = 40, 10  # random sets of classes, and how many must have a partition
_CLASS_DRAWS = 200  # per episode, so that data that passes those trials practically never fails


class GroupSampler:
    """Gives each class `shot` supports and at least `queries` candidate queries of other groups.

    `labels` and `groups` are (images,). A group may span several classes.
    """

    def __init__(self, labels: np.ndarray, groups: np.ndarray, shot: int, queries: int) -> None:
        self.groups, self.shot, self.queries = groups, shot, queries
        self.sizes = np.bincount(labels)
        self.class_rows = np.split(np.argsort(labels, kind="stable"), np.cumsum(self.sizes)[:-1])

    def find_short_classes(self) -> list[int]:
        """The labels of the classes that have no partition even on their own."""
        rng = np.random.default_rng(0)
        return [label for label in range(len(self.sizes)) if not self.order_rows([label], rng)]

    def can_draw(self, way: int) -> bool:
        """Whether enough sets of `way` classes have a partition for `draw_episodes` to find one."""
        rng = np.random.default_rng(0)
        trials = (rng.permutation(len(self.sizes))[:way].tolist() for _ in range(_TRIALS))
        successes = (classes for classes in trials if self.order_rows(classes, rng))
        return len(list(islice(successes, _MIN_SUCCESSES))) == _MIN_SUCCESSES

    def draw_episodes(
        self, way: int, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Classes (count, way), and rows (count, way, slots): supports, candidates, then -1."""
        classes = np.empty((count, way), np.int64)
        slots = np.full((count, way, self.sizes.max()), -1)
        for episode in range(count):
            for _ in range(_CLASS_DRAWS):
                classes[episode] = rng.permutation(len(self.sizes))[:way]
                if ordered := self.order_rows(classes[episode].tolist(), rng):
                    break
            else:
                raise FewsightError(
                    f"No {way} classes have {self.shot} supports and {self.queries} queries each "
                    "in separate groups. Lower the way, shots or queries, or add groups."
                )
            for class_slots, rows in zip(slots[episode], ordered, strict=True):
                class_slots[: len(rows)] = rows
        return classes, slots

    def order_rows(self, classes: Sequence[int], rng: np.random.Generator) -> list[np.ndarray]:
        """Each class's supports and then its candidate queries, or [] if no partition is found."""
        sizes = self.sizes[list(classes)]
        labels = np.arange(len(classes)).repeat(sizes)
        for _ in range(_GREEDY_ATTEMPTS):
            rows = np.concatenate([rng.permutation(self.class_rows[label]) for label in classes])
            groups = np.unique(self.groups[rows], return_inverse=True)[1]
            if (is_support := self._partition_greedily(labels, groups, sizes)) is not None:
                break
        else:
            if (is_support := self._partition_exactly(labels, groups, sizes, rng)) is None:
                return []
        bounds = np.cumsum(sizes)[:-1]
        sides = zip(np.split(rows, bounds), np.split(is_support[groups], bounds), strict=True)
        return [np.concatenate([own[mask][: self.shot], own[~mask]]) for own, mask in sides]

    def _partition_greedily(
        self, labels: np.ndarray, groups: np.ndarray, sizes: np.ndarray
    ) -> np.ndarray | None:
        """(groups,): those of each class's first images, unless too few queries would remain."""
        is_support, rejected = np.zeros(groups.max(initial=0) + 1, bool), set[int]()
        spare_counts = sizes - self.queries
        for class_groups in np.split(groups, np.cumsum(sizes)[:-1]):
            support_count = 0
            for group in class_groups.tolist():
                if not is_support[group] and group not in rejected:
                    counts = np.bincount(labels[groups == group], minlength=len(sizes))
                    if (counts <= spare_counts).all():
                        is_support[group], spare_counts = True, spare_counts - counts
                    else:
                        rejected.add(group)
                support_count += is_support[group]
                if support_count == self.shot:
                    break
            else:
                return None
        return is_support

    def _partition_exactly(
        self, labels: np.ndarray, groups: np.ndarray, sizes: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray | None:
        """(groups,): an integer program, whose random costs vary the solution between episodes."""
        from scipy.optimize import Bounds, LinearConstraint, milp
        from scipy.sparse import csr_array

        if (sizes < self.shot + self.queries).any():
            return None
        counts = csr_array((np.ones(len(labels)), (labels, groups)))
        solution = milp(
            rng.normal(size=counts.shape[1]),
            integrality=1,
            bounds=Bounds(0, 1),
            constraints=LinearConstraint(counts, self.shot, sizes - self.queries),
            options={"node_limit": _SOLVER_NODES},
        ).x
        return None if solution is None else solution > 0.5
