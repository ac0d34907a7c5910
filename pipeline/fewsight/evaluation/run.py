"""Run a method on stored episodes, many episodes per tensor operation."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fewsight.artifacts import Weights
from fewsight.data.episodes import Episodes
from fewsight.errors import FewsightError
from fewsight.methods.base import Method, Pool, Rows, Scorer, Support, Views
from fewsight.randomness import forked, seeded

IMAGES_AT_ONCE = 256


class _Gathered(Mapping[str, Tensor]):
    """Views at `rows`, each gathered when first read: that is most of a cheap method's time."""

    def __init__(self, views: Mapping[str, Rows], rows: Tensor) -> None:
        self._views, self._rows = views, rows
        self._done: dict[str, Tensor] = {}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._done:
            view, rows = self._views[name], self._rows
            if isinstance(view, Tensor):  # several times faster than indexing
                self._done[name] = view.index_select(0, rows.flatten()).unflatten(0, rows.shape)
            else:
                self._done[name] = view[rows]
        return self._done[name]

    def __contains__(self, name: object) -> bool:
        return name in self._views

    def __iter__(self) -> Iterator[str]:
        return iter(self._views)

    def __len__(self) -> int:
        return len(self._views)


@torch.no_grad()
def embed_all(method: Method, learned: Weights, pool: Pool) -> Views:
    rows = torch.arange(len(pool.labels), device=pool.labels.device)
    parts = [method.embed(learned, pool.take(part)) for part in rows.split(IMAGES_AT_ONCE)]
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


@dataclass(frozen=True)
class Runner:
    """A method, ready for episodes from one pool."""

    method: Method
    learned: Weights
    pool: Pool  # after the method's `embed`
    seed: int = 0  # for a method that draws random numbers

    @classmethod
    def on(cls, method: Method, learned: Weights, pool: Pool, seed: int = 0) -> Runner:
        if type(method).embed is Method.embed:  # so a large view can stay on the disk
            return cls(method, learned, pool, seed)
        with seeded(pool.labels.device, seed):
            views = embed_all(method, learned, pool)
        return cls(method, learned, replace(pool, views=views), seed)

    def support(self, episodes: Episodes) -> Support:
        names = self.pool.names
        return Support(
            _Gathered(self.pool.views, self._tensor(episodes.support)),
            self._tensor(episodes.support_labels),
            episodes.way,
            None if names is None else names[self._tensor(episodes.classes)],
            self.pool.networks,
        )

    def query(self, episodes: Episodes) -> Views:
        return _Gathered(self.pool.views, self._tensor(episodes.query))

    def logits(self, episodes: Episodes) -> Tensor:
        """(episodes, queries, way), on the CPU."""
        return self.logits_of(episodes, [episodes.query])[0]

    @torch.enable_grad()
    def logits_of(self, episodes: Episodes, queries: Sequence[np.ndarray]) -> list[Tensor]:
        """The same for each of several sets of queries. An inductive method is fitted once."""
        if self.method.transductive and len(queries) > 1:
            return [self.logits(episodes._replace(query=rows)) for rows in queries]
        count, width = queries[0].shape
        most = self.method.rows
        if not self.pool.labels.is_cpu:  # a method's own limit suits a CPU's cache
            most = min(8 * most, Method.rows)
        step = max(1, most // (episodes.support.shape[1] + width))
        chunks = 1 if self.method.transductive else math.ceil(width / most)
        device, found = self.pool.labels.device, [list[Tensor]() for _ in queries]
        for first in range(0, count, step):
            batch = slice(first, first + step)
            with seeded(device, self.seed, first):
                score = self.method.fit(self.learned, self.support(episodes.take(batch)))
                for parts, rows in zip(found, queries, strict=True):
                    with forked(device):  # so that each set gets the same random numbers
                        split = np.array_split(rows[batch], chunks, axis=1)
                        parts.append(
                            torch.cat([self._score(score, x, episodes.way) for x in split], 1)
                        )
        return [torch.cat(parts) for parts in found]

    def _score(self, score: Scorer, rows: np.ndarray, way: int) -> Tensor:
        logits = score(_Gathered(self.pool.views, self._tensor(rows))).detach().float().cpu()
        name, shape = type(self.method).__name__, (*rows.shape, way)
        if logits.shape != shape:
            raise FewsightError(f"{name} gave logits of shape {tuple(logits.shape)}, not {shape}.")
        if logits.isnan().any():
            raise FewsightError(f"{name} gave NaN logits. Check its settings.")
        return logits

    def correct(self, episodes: Episodes) -> np.ndarray:
        """(episodes, queries)"""
        return self.logits(episodes).numpy().argmax(2) == episodes.query_labels

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.pool.labels.device)
