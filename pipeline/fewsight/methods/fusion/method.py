"""Regress the labels on every part of an image, and add the names that the supports bear out."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
import torch
from annotated_types import MinLen
from torch import Tensor

from fewsight.artifacts import Weights
from fewsight.data.episodes import draw
from fewsight.data.groups import GroupSampler
from fewsight.methods.base import Method, Pool, Source, Study, Support, Views, unit
from fewsight.methods.fusion.fitted import Directions, Fitted
from fewsight.methods.fusion.kernel import Parts
from fewsight.methods.fusion.space import learn_space, predict_mean, whiten
from fewsight.methods.fusion.weights import SHARES, fit_weights

View = Literal["fusion", "clip", "captions"]

_IN_TEXT_SPACE = ("clip", "captions")  # views that a name can be compared with directly
_VALIDATION_EPISODES = 300  # per shot count
_FEWEST_NAMES = 8  # weights that are fitted to fewer learn those names by heart


@dataclass(frozen=True, kw_only=True)
class Fusion(Method):
    """Closed form and inductive, with calibrated probabilities. It needs no base classes."""

    views: Annotated[tuple[View, ...], MinLen(1)] = ("fusion", "clip")
    names: bool = True

    rows = 2048  # an image is several times as large as for other methods

    @property
    def reads(self) -> frozenset[str]:
        return frozenset([*self._inputs, "source", *(["names"] if self.names else [])])

    def learn(self, source: Source) -> Weights:
        learned: Weights = {}
        if base := source.base:
            for view, embeddings in base.only(self.views).take().items():
                space = learn_space(embeddings, base.labels, base.names)
                learned |= {f"{view}.{name}": value for name, value in space.items()}
        return learned | (self._validated(learned, source.val) if source.val else {})

    def embed(self, learned: Weights, views: Views) -> Views:
        embedded = {name: views[name] for name in self._inputs if name in views}
        for view in self.views:
            x, space = unit(views[view]), _space(learned, view)
            embedded[view] = whiten(space, x) if space else x
            if view in _IN_TEXT_SPACE:
                embedded[f"{view}.plain"] = x - space.get("centre", 0)
        return embedded

    def fit(self, learned: Weights, support: Support) -> Fitted:
        defaults = [
            share for name in self._inputs if name in support.views for share in SHARES[name]
        ]
        shares = learned.get("shares", torch.tensor(defaults, device=support.labels.device))
        return Fitted(learned, support, self._parts, shares, self._directions(learned, support))

    def studies(self) -> dict[str, Study]:
        variants = {"pictures alone": replace(self, names=False), "with names": self}
        about = "What the class names add to the examples."
        return {"evidence": Study("novel", variants, about)} if self.names else {}

    @property
    def _inputs(self) -> list[str]:
        """A backbone gives its layers only if it is set to."""
        return [*self.views, *(f"{view}.layers" for view in self.views if view != "captions")]

    def _parts(self, views: Views) -> Parts:
        present = (views[name] for name in self._inputs if name in views)
        return [part for x in present for part in (x.unbind(2) if x.ndim == 4 else [x])]

    def _directions(self, learned: Weights, support: Support) -> Directions:
        directions: dict[str, tuple[str, Tensor]] = {}
        for view in self.views if self.names else ():
            if space := _space(learned, view):
                directions[f"{view}.prior"] = view, predict_mean(space, support.named()).mT
            if view in _IN_TEXT_SPACE:
                directions[f"{view}.name"] = f"{view}.plain", support.named().mT
        return directions

    def _validated(self, learned: Weights, val: Pool) -> Weights:
        """The parts' shares and the evidence's weights, fitted to the validation classes."""
        sizes = val.labels.bincount().tolist()
        if len(sizes) < 2 or min(sizes) < 2:
            return {}
        way, val_labels = min(5, len(sizes)), val.labels.cpu().numpy()

        def episodes(
            way: int, shot: int, queries: int, count: int, groups: np.ndarray | None = None
        ) -> tuple[Support, Views, Tensor]:
            rng = np.random.default_rng(shot)
            drawn = draw(
                val_labels, way=way, shot=shot, queries=queries, count=count, rng=rng, groups=groups
            )
            classes, rows, support_labels, query_rows, query_labels = (
                torch.from_numpy(array).to(val.labels.device) for array in drawn
            )
            supports, query = (self.embed(learned, val.take(x)) for x in (rows, query_rows))
            named = None if val.names is None else val.names[classes]
            return Support(supports, support_labels, way, named), query, query_labels

        # Only its supports are used, so groups do not matter.
        wide = episodes(min(20, len(sizes)), min(8, min(sizes) - 1), 1, count=8)[0]
        shares = {"shares": self.fit(learned, wide).kernel.shares.mean(0)}
        without_names, with_names = [], []
        for shot, queries in _choose_episode_sizes(val_labels, val.groups, way).items():
            support, query, labels = episodes(way, shot, queries, _VALIDATION_EPISODES, val.groups)
            evidence = self.fit(learned | shares, support).evidence(query)
            without_names.append(({"alone": evidence["images"]}, labels, shot))
            if len(evidence) > 1 and len(sizes) >= _FEWEST_NAMES:
                with_names.append((evidence, labels, shot))
        weights = shares | (fit_weights(without_names, sum(sizes)) if without_names else {})
        return weights | (fit_weights(with_names, sum(sizes)) if with_names else {})


def _choose_episode_sizes(
    labels: np.ndarray, groups: np.ndarray | None, way: int
) -> dict[int, int]:
    """The most queries, up to 5, for each shot that the validation classes and groups allow."""
    smallest = int(np.bincount(labels).min())
    return {
        shot: queries
        for shot in sorted({1, min(5, smallest // 2)})
        for queries in range(1, min(5, smallest - shot) + 1)
        if groups is None or GroupSampler(labels, groups, shot, queries).can_draw(way)
    }


def _space(learned: Weights, view: str) -> Weights:
    prefix = f"{view}."
    return {name.removeprefix(prefix): x for name, x in learned.items() if name.startswith(prefix)}
