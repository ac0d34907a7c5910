"""Means over episodes, and how far they can be trusted. Everything is in percent."""

from typing import NamedTuple

import numpy as np

from fewsight.data.episodes import Episodes
from fewsight.evaluation.clusters import Z95, Clusters


class Estimate(NamedTuple):
    mean: float
    usual: float  # half of the episode interval
    pool: float  # and of the pool interval

    @property
    def is_real(self) -> bool:
        return is_real(self.mean, self.pool)


def is_real(difference: float, pool: float) -> bool:
    """Whether a difference exceeds its pool interval, as both are printed."""
    return abs(round(difference, 2)) > round(pool, 2)


def estimate(values: np.ndarray, episodes: Episodes, groups: np.ndarray | None = None) -> Estimate:
    """The mean of `values` (episodes, queries), its usual 95% interval, and the pool interval.

    The usual interval covers the mean over endless episodes of these same images. The pool
    interval covers the mean over fresh images of these classes. `values` is whether each query
    was right, or the difference of that between two methods, which makes the test a paired one.
    With `groups` (images,), the pool interval covers fresh groups.
    """
    values = values.astype(np.float64)
    if episodes.same_queries:
        return _estimate_of_draws(values, episodes, groups)
    means = values.mean(1)
    sampler = means.var(ddof=1) / len(means)
    clusters = _cluster_images(episodes, groups)
    # Each half of the episodes gives its own noisy influences; their product has no such bias.
    first, second = (
        clusters.sum_by_group(_influences(values, episodes, part, clusters.labels).sum(0))
        for part in (slice(0, None, 2), slice(1, None, 2))
    )
    variance = max(0.0, float(first @ second))
    if groups is not None:
        # Over few groups that product is noisy, and the influence as queries alone is not.
        totals = clusters.sum_by_group(
            _influences(values, episodes, slice(None), clusters.labels)[0]
        )
        variance = max(variance, float(totals @ totals))
    pool = Z95**2 * sampler + clusters.quantile**2 * variance
    return Estimate(100 * means.mean(), 100 * Z95 * sampler**0.5, 100 * min(1, pool**0.5))


def accuracy(
    correct: np.ndarray, episodes: Episodes, groups: np.ndarray | None = None
) -> dict[str, float]:
    mean, usual, pool = estimate(correct, episodes, groups)
    rows = np.unique(episodes.query)
    pool = max(pool, _bound_unseen_share(len(rows)))
    if groups is not None:  # the lower limit is at most that of a result without errors
        pool = max(pool, mean - 100 + _bound_unseen_share(len(np.unique(groups[rows]))))
    numbers = (round(float(number), 2) for number in (mean, usual, pool))
    return dict(zip(("accuracy", "ci95", "pool_ci95"), numbers, strict=True))


def calibration_error(confidence: np.ndarray, correct: np.ndarray, bins: int = 15) -> float:
    """The expected gap, from 0 to 1, between confidence and accuracy, over equal-width bins."""
    which = np.minimum((confidence.ravel() * bins).astype(int), bins - 1)
    gaps = np.bincount(which, confidence.ravel() - correct.ravel())
    return float(np.abs(gaps).sum() / correct.size)


def _bound_unseen_share(sample_count: int) -> float:
    """Without errors there is no variance, yet this share of hard cases is missed 1 time in 20."""
    return 100 * (1 - 0.05 ** (1 / sample_count))


def _estimate_of_draws(
    values: np.ndarray, episodes: Episodes, groups: np.ndarray | None
) -> Estimate:
    """For a few draws of supports against one test set. The pool interval has three parts."""
    from scipy.special import stdtrit

    order = episodes.query.argsort(1)
    values, means, draws = np.take_along_axis(values, order, 1), values.mean(1), len(values)
    usual = stdtrit(draws - 1, 0.975) * (means.var(ddof=1) / draws) ** 0.5  # Student's t
    rows, labels = episodes.query[0, order[0]], episodes.query_labels[0, order[0]]
    query_groups = rows if groups is None else groups[rows]

    # Other training images. Draws that share supports vary less than those would (Nadeau and
    # Bengio, 2003). What only turns single groups is left to the next part.
    noise = np.var([np.bincount(query_groups, x) for x in values - means[:, None]], 0, ddof=1).sum()
    noise /= len(rows) ** 2
    spread = max(0, means.var(ddof=1) - noise)
    overlaps = [_measure_overlap(episodes, np.arange(episodes.support.max() + 1))]
    overlaps += [] if groups is None else [_measure_overlap(episodes, groups)]
    training = max((spread * x / (1 - x) for x in overlaps if x < 1), default=0)

    # Other test groups, as many of each class. One that is alone is set against all others.
    clusters = Clusters(labels, None if groups is None else groups[rows])
    by_image, class_sizes = values.mean(0), np.maximum(np.bincount(labels), 1)
    class_means = (np.bincount(labels, by_image) / class_sizes)[labels]
    residuals = by_image - np.where(clusters.is_alone, means.mean(), class_means)
    totals = clusters.sum_by_group(residuals / len(rows))
    pool = (usual**2 + Z95**2 * training + clusters.quantile**2 * (totals @ totals)) ** 0.5
    return Estimate(
        100 * means.mean(), 100 * usual, 100 * min(1, pool) if clusters.count > 1 else 100
    )


def _measure_overlap(episodes: Episodes, units: np.ndarray) -> float:
    """From 0 to 1: how far two draws take each class's supports from the same `units` (images,)."""
    cells = units[episodes.support] * episodes.way + episodes.support_labels

    def count_pairs(values: np.ndarray) -> int:
        return int(np.square(np.unique(values, return_counts=True)[1]).sum())

    within = sum(map(count_pairs, cells))
    return (count_pairs(cells) - within) / (within * (len(cells) - 1))


def _cluster_images(episodes: Episodes, groups: np.ndarray | None) -> Clusters:
    images = max(episodes.support.max(), episodes.query.max()) + 1
    labels = np.full(images, episodes.classes.max() + 1)  # a class of the images never drawn
    for rows, local in (episodes[1:3], episodes[3:5]):
        labels[rows] = np.take_along_axis(episodes.classes, local, 1)
    return Clusters(
        labels, None if groups is None else groups[:images], labels <= episodes.classes.max()
    )


def _influences(
    values: np.ndarray, episodes: Episodes, part: slice, labels: np.ndarray
) -> np.ndarray:
    """(2, images): how far each image moves the mean, against a typical image of its class.

    To first order the mean is a sum of one term per image (Hoeffding), so the squares of these
    add up to its variance over pools. An image acts as a query, by being easy or hard, and as a
    support, by making the rest of its episode easier or harder.
    """
    images, sizes = len(labels), np.maximum(np.bincount(labels), 2)[labels]

    def totals(rows: np.ndarray, weights: np.ndarray | float) -> np.ndarray:
        return np.bincount(rows.ravel(), np.broadcast_to(weights, rows.shape).ravel(), images)

    def class_mean(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        per_class = np.bincount(labels, sums) / np.maximum(np.bincount(labels, counts), 1)
        return per_class[labels]

    values, drawn = values[part], episodes.take(part)
    asked, scored = totals(drawn.query, 1.0), totals(drawn.query, values)
    as_query = scored - asked * class_mean(scored, asked)
    # What is left of an episode's mean once its queries' own difficulty is taken out.
    others = (scored[drawn.query] - values + class_mean(scored, asked)[drawn.query]) / asked[
        drawn.query
    ]
    residual = (values - others).mean(1, keepdims=True)
    shown, helped = totals(drawn.support, 1.0), totals(drawn.support, residual)
    shot = drawn.support.shape[1] / drawn.way
    as_support = (
        (helped - shown * class_mean(helped, shown)) * (sizes - 1) / np.maximum(sizes - shot, 1)
    )
    return np.stack([as_query / values.size, as_support / len(values)])
