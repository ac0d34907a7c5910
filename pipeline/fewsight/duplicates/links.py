"""Turn the partitions of an index into links, except where a fixed camera explains a likeness."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

_MIN_DISTINCT_OBJECTS = 5  # in one scene, that even the coarse thumbnails tell apart
_LONG_SERIES = 8  # shots, more than a burst from a tripod
_MIN_SERIES = 3  # shots, if they are most of a class


class Match(IntEnum):
    """Model files of an earlier release hold these numbers."""

    NONE = 0
    LIKELY = 1  # frames of a burst: held out together, but each is an example
    VARIANT = 2  # turned, mirrored or recoloured, which may be what a label is about
    COPY = 3


class Link(NamedTuple):
    first: int
    second: int
    match: int


def components(count: int, links: Sequence[Sequence[int]]) -> np.ndarray:
    """A number for each of `count` items, the same for all that `links` connect."""
    if not links:  # which spares most runs of `predict` the slow import
        return np.arange(count)
    from scipy.sparse import coo_array, csgraph

    ends = np.array([link[:2] for link in links])
    graph = coo_array((np.ones(len(ends)), tuple(ends.T)), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1]


def derive_links(partitions: np.ndarray, static: np.ndarray, classes: np.ndarray) -> list[Link]:
    """Link each image to the first of its smallest set that has an earlier one.

    Copies of one shot are always linked. Separate shots are linked as a burst, unless they are
    from a fixed camera: the images to come will be just as alike, so it is fair to test on them.
    """
    scenes, similar, contents, shots, copies = partitions
    if len(set(classes)) > 1:
        dominant = _count_majority_classes(scenes, shots, classes) > 1
    else:  # by contents, or one long burst would dominate
        dominant = _count_majority_classes(scenes, contents, classes) > 0
    # A scene that holds a small part of one class is a site or a burst, however long it is.
    class_counts = _count_subsets(scenes, scenes * len(classes) + classes)
    is_representative = (class_counts > 1) | (_count_majority_classes(scenes, shots, classes) > 0)
    fixed_camera = (
        dominant
        | (static & is_representative & _is_series(scenes, shots, classes))
        | (_count_subsets(scenes, similar) >= _MIN_DISTINCT_OBJECTS)
    )
    rows = np.arange(len(classes))
    parents, matches = rows.copy(), np.zeros_like(rows)
    for sets, match, excluded in [
        (similar, Match.LIKELY, fixed_camera),
        (contents, Match.COPY, dominant & _is_series(contents, shots, classes)),
        (shots, Match.VARIANT, False),
        (copies, Match.COPY, False),
    ]:
        _, firsts, inverse = np.unique(sets, return_index=True, return_inverse=True)
        linked = (firsts[inverse] != rows) & np.logical_not(excluded)
        parents[linked], matches[linked] = firsts[inverse][linked], match
    return [Link(int(parents[n]), int(n), Match(matches[n])) for n in np.flatnonzero(matches)]


def _count_majority_classes(
    sets: np.ndarray, subsets: np.ndarray, classes: np.ndarray, min_count: int = 1
) -> np.ndarray:
    """For each image, how many classes have most `subsets`, and `min_count`, in its set."""
    unit_sets, _, unit_classes = np.unique(np.stack([sets, subsets, classes]), axis=1)
    (owner, label), counts = np.unique([unit_sets, unit_classes], axis=1, return_counts=True)
    is_majority = (counts > np.bincount(unit_classes)[label] / 2) & (counts >= min_count)
    return np.bincount(owner, weights=is_majority)[sets]


def _is_series(sets: np.ndarray, shots: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Whether each image's set has too many shots for a burst."""
    fills_class = _count_majority_classes(sets, shots, classes, _MIN_SERIES) > 0
    return fills_class | (_count_subsets(sets, shots) >= _LONG_SERIES)


def _count_subsets(sets: np.ndarray, subsets: np.ndarray) -> np.ndarray:
    """For each image, the number of `subsets` in its set."""
    return np.bincount(sets[np.unique(subsets, return_index=True)[1]])[sets]
