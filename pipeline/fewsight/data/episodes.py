"""Draw few-shot episodes, all at once, as rows into a split's images."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewsight.artifacts import Meta, read_arrays, write_arrays
from fewsight.data.dataset import Dataset, Split
from fewsight.data.groups import GroupSampler
from fewsight.errors import FewsightError

MAX_EPISODE_IMAGES = 20_000
MAX_QUERIES = 20_000_000  # of one way and shot, over all its episodes
IMBALANCE_FACTOR = 3  # with `imbalance`, a class must be able to give this many times `queries`
_CHUNK = 2**22  # random numbers held at once


class Episodes(NamedTuple):
    classes: np.ndarray  # (episodes, way): the split's label of each episode label
    support: np.ndarray  # (episodes, supports)
    support_labels: np.ndarray  # (episodes, supports), from 0 to way - 1
    query: np.ndarray  # (episodes, queries), in random order
    query_labels: np.ndarray  # (episodes, queries)

    @property
    def way(self) -> int:
        return int(self.classes.shape[1])

    @property
    def shot(self) -> int:
        return int(self.support.shape[1]) // self.way

    @property
    def same_queries(self) -> bool:
        """Whether all have one set of queries, as when all classes are scored at once."""
        return _one_set(self.query)

    @property
    def same_supports(self) -> bool:
        """As when the shots use up every class's training images."""
        return _one_set(self.support)

    def take(self, episodes: slice) -> Episodes:
        return Episodes(*(array[episodes] for array in self))


class Demand(NamedTuple):
    """What some stage's episodes need of a split."""

    dataset: str
    split: str
    way: int
    images: int  # per class
    remedy: str  # for when it has less
    # If the stage draws episodes: their way, or fewer if the split has fewer, and their shot.
    episode_shape: tuple[int, int] | None = None


def setting_name(way: int, shot: int) -> str:
    return f"{way}way_{shot}shot"


def draw(
    labels: np.ndarray,
    *,
    way: int,
    shot: int,
    queries: int,
    count: int,
    rng: np.random.Generator,
    imbalance: float | None = None,
    groups: np.ndarray | None = None,
) -> Episodes:
    """Episodes of `way * queries` queries, none of them a support. `labels` is (images,).

    Each class gets `queries` of them; or, with `imbalance`, a share drawn from the Dirichlet
    distribution of that concentration, as far as its images go. With `groups` (images,), no group
    has both a support and a query in an episode.
    """
    sizes = np.bincount(labels)
    by_class, starts = np.argsort(labels, kind="stable"), np.cumsum(sizes) - sizes
    step = max(1, _CHUNK // (way * int(sizes.max()) + len(sizes)))
    parts = []
    for first in range(0, count, step):
        n = min(step, count - first)
        if groups is None:
            classes = rng.random((n, len(sizes))).argsort(1)[:, :way]
            absent = np.arange(sizes.max()) >= sizes[classes][..., None]  # (n, way, slots)
            shuffled = (rng.random(absent.shape) + absent).argsort(2)
            images = by_class[starts[classes][..., None] + np.where(absent, 0, shuffled)]
        else:
            sampler = GroupSampler(labels, groups, shot, count_candidates(queries, imbalance))
            classes, images = sampler.draw_episodes(way, n, rng)
            absent = images < 0
        # Queries arrive class by class, in turn or at each class's own rate; the first ones stay.
        gaps = np.ones((n, way, sizes.max() - shot))
        if imbalance:
            rates = rng.gamma(imbalance, size=(n, way, 1)) + 1e-12
            gaps = rng.exponential(size=gaps.shape) / rates
        arrival = np.where(absent[..., shot:], np.inf, gaps.cumsum(2)).reshape(n, -1)
        picked = rng.permuted(arrival.argsort(1, kind="stable")[:, : way * queries], axis=1)
        parts.append(
            Episodes(
                classes,
                images[..., :shot].reshape(n, -1),
                np.tile(np.arange(way).repeat(shot), (n, 1)),
                np.take_along_axis(images[..., shot:].reshape(n, -1), picked, 1),
                picked // gaps.shape[2],
            )
        )
    return Episodes(*map(np.concatenate, zip(*parts, strict=True)))


def count_candidates(queries: int, imbalance: float | None) -> int:
    """The images that a class needs besides supports. With only `queries`, it stays balanced."""
    return IMBALANCE_FACTOR * queries if imbalance else queries


def draw_all(labels: np.ndarray, test: np.ndarray, *, shot: int, count: int, seed: int) -> Episodes:
    """Draws of `shot` training images of every class. The queries are always all test images.

    `labels` and `test` are (images,). With more shots, a draw keeps the supports that it had.
    """
    classes = np.arange(labels.max() + 1)
    supports, queries = [], []
    for number in range(count):
        rng = np.random.default_rng([seed, number])
        training = rng.permutation(np.flatnonzero(~test))
        training = training[np.argsort(labels[training], kind="stable")]
        starts = np.searchsorted(labels[training], classes)
        supports.append(training[starts[:, None] + np.arange(shot)].ravel())
        queries.append(rng.permutation(np.flatnonzero(test)))
    support, query = np.stack(supports), np.stack(queries)
    return Episodes(np.tile(classes, (count, 1)), support, labels[support], query, labels[query])


def shortfall(split: Split, way: int, images: int, use: str = "shots and queries") -> str | None:
    """Why `split` can't give episodes of `way` classes with `images` each, if it can't."""
    if len(split.classes) < way:
        return f"has {len(split.classes)} classes, and episodes need {way}"
    sizes = np.bincount(split.labels, minlength=len(split.classes))
    if small := [
        f"'{c.id}' has {n}" for c, n in zip(split.classes, sizes, strict=True) if n < images
    ]:
        more = f" and {len(small) - 5} more are short" if len(small) > 5 else ""
        listed = ", ".join(small[:5])
        return f"needs {images} pictures a class for {use}, but {listed}{more}"
    return None


def find_group_shortfall(split: Split, way: int, shot: int, queries: int) -> str | None:
    """Why the groups of `split` rule out episodes with `queries` candidates a class, if they do."""
    if split.groups is None:
        return None
    sampler = GroupSampler(split.labels, split.groups, shot, queries)
    need = f"needs {shot} supports and {queries} queries a class from separate groups"
    short = []
    for label in sampler.find_short_classes():
        sizes = np.unique(split.groups[split.labels == label], return_counts=True)[1]
        counts = f"{sizes.sum()} images in {len(sizes)} group(s), the largest with {sizes.max()}"
        short.append(f"'{split.classes[label].id}' has {counts}")
    if short:
        more = f", and {len(short) - 5} more classes are short" if len(short) > 5 else ""
        return f"{need}, but {'; '.join(short[:5])}{more}"
    if not sampler.can_draw(way := min(way, len(split.classes))):
        return f"{need}, but groups span classes, and few or no sets of {way} classes allow that"
    return None


def check_all_classes(name: str, data: Dataset, settings: Meta, transductive: list[str]) -> None:
    """Refuse a dataset that can't be scored with all classes at once, under these `episodes`."""
    novel, shot = data.split("novel"), max(settings["shots"])
    test = data.is_test(novel)
    supports, queries = shot * len(novel.classes), int(test.sum())
    cap = f"set datasets.{name}.max_per_class to {{test: N}}"
    if fault := shortfall(novel._replace(labels=novel.labels[~test]), 2, shot, "shots"):
        fault = f"its training split {fault}. Lower episodes.shots, or add data"
    elif not queries:
        fault = "it has no test picture that is not a copy of a training one. Add some"
    elif supports > MAX_EPISODE_IMAGES:
        fault = f"a draw is limited to {MAX_EPISODE_IMAGES:,} examples. Lower episodes.shots"
    elif queries * settings["count"] > MAX_QUERIES:
        fault = f"test pictures x count is limited to {MAX_QUERIES:,}. Lower count, or {cap}"
    elif transductive and supports + queries > MAX_EPISODE_IMAGES:
        fault = (
            f"{', '.join(transductive)} would see {supports + queries:,} pictures at once, and the "
            f"limit is {MAX_EPISODE_IMAGES:,}. Take them out of `methods`, or {cap}"
        )
    if fault:
        raise FewsightError(f"Can't score all classes of '{name}' at once: {fault}.")


def _one_set(rows: np.ndarray) -> bool:
    first = np.sort(rows[0])
    return all(np.array_equal(np.sort(row), first) for row in rows[1:])


def write_episodes(path: Path, episodes: dict[str, Episodes], ids: Sequence[str]) -> None:
    arrays = {
        f"{setting}.{field}": array.astype(np.int32)
        for setting, drawn in episodes.items()
        for field, array in drawn._asdict().items()
    }
    write_arrays(path, {"ids": np.array(ids, dtype=str), **arrays}, {"settings": list(episodes)})


def read_episodes(path: Path, ids: Sequence[str]) -> dict[str, Episodes]:
    """Stored episodes by setting. They must have been drawn from exactly the images `ids`."""
    arrays, meta = read_arrays(path)
    if arrays["ids"].tolist() != list(ids):
        raise FewsightError(f"{path} was drawn from other pictures. Run `dvc repro`.")
    return {
        setting: Episodes(*(arrays[f"{setting}.{f}"].astype(np.int64) for f in Episodes._fields))
        for setting in meta["settings"]
    }
