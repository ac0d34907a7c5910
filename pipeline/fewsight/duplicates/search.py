"""Merge new images into the partitions of an index, without comparing all pairs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from fewsight.duplicates.comparison import Level, compare_pairs
from fewsight.duplicates.scenes import (
    Registration,
    compute_deviations,
    is_camera_static,
    iterate_similarities,
    register_images,
)
from fewsight.duplicates.signatures import get_encodings, spectra
from fewsight.parallel import batches

_CANDIDATES = 4  # for each image, in each round of the search
_SCENE_CANDIDATES = 2
_PAIRS = 20_000  # in each round, or two for each image if that is more
_BATCH_SIZE = 32
_MIN_SCENE_SHOTS = 3  # fewer have no median
_SET_SAMPLE = 8  # images of each set, to check before two are merged

type Registrations = dict[tuple[str, str], Registration]  # by the keys of reference and image
type Pair = tuple[int, int]
type PairSearch = Callable[[np.ndarray, Level], list[Pair]]


@dataclass
class Search:
    """Changes `partitions`, `static` and `registrations` in place. See `CopyIndex` for them."""

    keys: Sequence[str]
    signatures: Tensor
    partitions: np.ndarray
    static: np.ndarray
    registrations: Registrations
    _compared: set[Pair] = field(default_factory=set)

    def add_rows(self, rows: np.ndarray) -> None:
        if not len(rows):
            return
        self._repeat_search(rows, self._search_spectra, (Level.SHOT, Level.SIMILAR, Level.SCENE))
        self._repeat_search(rows, self._search_scenes, (Level.SHOT,))

    def _repeat_search(self, rows: np.ndarray, search: PairSearch, levels: Sequence[Level]) -> None:
        """An image's nearest neighbours may all be in its own set, and hide others from it.

        So each image whose set has grown at one of `levels` searches again, outside that set.
        """
        pending = {levels[0]: rows}
        while pending:
            sizes = {level: self._count_members(level, rows) for level in levels}
            for level, queries in pending.items():
                self._merge_pairs(search(queries, level))
            grown = {level: self._count_members(level, rows) > sizes[level] for level in levels}
            pending = {level: rows[mask] for level, mask in grown.items() if mask.any()}

    def _count_members(self, level: Level, rows: np.ndarray) -> np.ndarray:
        return np.bincount(self.partitions[level])[self.partitions[level, rows]]

    @cached_property
    def _spectra(self) -> Tensor:
        vectors = spectra(self.signatures)
        # Not the whole mean, which would leave only noise where most images are one burst.
        return normalize(vectors - 0.9 * vectors[0].mean(0), dim=2)

    def _search_spectra(self, queries: np.ndarray, level: Level) -> list[Pair]:
        """The likeliest pairs of `queries` and images outside their sets at `level`."""
        whole, *zoomed = self._spectra
        rows = np.arange(len(whole))
        candidates: list[tuple[float, Pair]] = []
        for block in map(np.array, batches(queries, 256)):
            similarities = whole[block] @ whole.T
            for crops in zoomed:
                torch.maximum(similarities, crops[block] @ whole.T, out=similarities)
                torch.maximum(similarities, whole[block] @ crops.T, out=similarities)
            candidates += self._select_nearest(similarities, block, rows, level, _CANDIDATES)
        return [pair for _, pair in sorted(candidates)[: max(_PAIRS, 2 * len(queries))]]

    def _search_scenes(self, queries: np.ndarray, level: Level) -> list[Pair]:
        """Pairs of `queries` and the images of their scenes that deviate from those as they do."""
        scenes = self.partitions[Level.SCENE]
        candidates: list[tuple[float, Pair]] = []
        for scene in np.unique(scenes[queries]):
            rows = np.flatnonzero(scenes == scene)
            shots = np.unique(self.partitions[Level.SHOT, rows], return_index=True)[1]
            if len(shots) < _MIN_SCENE_SHOTS:
                continue
            registrations = self._register_rows(rows)
            self.static[rows] = is_camera_static([registrations[n] for n in shots])
            deviations = compute_deviations(registrations)
            positions = np.flatnonzero(np.isin(rows, queries)).tolist()
            for block, similarities in iterate_similarities(deviations, positions):
                candidates += self._select_nearest(
                    similarities, rows[block], rows, level, _SCENE_CANDIDATES
                )
        return [pair for _, pair in candidates]

    def _register_rows(self, rows: np.ndarray) -> list[Registration]:
        """To the first of `rows`."""
        keys = {row: (self.keys[rows[0]], self.keys[row]) for row in rows.tolist()}
        for batch in batches((r for r in keys if keys[r] not in self.registrations), _BATCH_SIZE):
            registered = register_images(self.signatures[batch], self.signatures[rows[0]])
            self.registrations.update(zip(map(keys.__getitem__, batch), registered, strict=True))
        return [self.registrations[key] for key in keys.values()]

    def _select_nearest(
        self, similarities: Tensor, queries: np.ndarray, rows: np.ndarray, level: Level, count: int
    ) -> Iterator[tuple[float, Pair]]:
        """(negative similarity, pair) from `similarities` (queries, rows)."""
        sets = self.partitions[level]
        similarities.masked_fill_(torch.from_numpy(sets[queries, None] == sets[rows]), -torch.inf)
        values, columns = (x.numpy() for x in similarities.topk(min(count, len(rows))))
        for query, rank in np.argwhere(np.isfinite(values)):
            first, second = sorted([int(queries[query]), int(rows[columns[query, rank]])])
            yield -float(values[query, rank]), (first, second)

    def _merge_pairs(self, pairs: list[Pair]) -> None:
        pairs = [pair for pair in dict.fromkeys(pairs) if pair not in self._compared]
        self._compared.update(pairs)
        results: list[tuple[float, int, Pair]] = []
        for batch in batches(pairs, _BATCH_SIZE):
            levels, distances = compare_pairs(*self.signatures[torch.tensor(batch).T])
            results += zip(distances.tolist(), levels.tolist(), batch, strict=True)
        # Nearest first, so that a copy joins its own exposure and no other.
        for _, level, (first, second) in sorted(results):
            if level >= Level.SHOT and self._would_join_shots(first, second):
                level = Level.SIMILAR
            for sets in self.partitions[: level + 1]:
                if sets[first] != sets[second]:
                    sets[sets == sets[second]] = sets[first]

    def _would_join_shots(self, first: int, second: int) -> bool:
        """Whether the sets of two matching images hold different shots.

        A degraded copy may match several. Those share their camera's encoding, so the first two
        images with one encoding decide.
        """
        shots = self.partitions[Level.SHOT]
        if shots[first] == shots[second]:
            return False
        members = (np.flatnonzero(shots == shots[row])[:_SET_SAMPLE] for row in (first, second))
        pairs = torch.cartesian_prod(*map(torch.from_numpy, members))
        encodings = [get_encodings(self.signatures[rows]) for rows in pairs.T]
        pairs = pairs[(encodings[0] == encodings[1]).all(1)][:1]
        if pairs.tolist() in ([], [[first, second]]):
            return False
        return bool(compare_pairs(*self.signatures[pairs.T])[0] < Level.SHOT)
