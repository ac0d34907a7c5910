"""Find the near-copies among a model's images, and remember them from one update to the next."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from fewsight.artifacts import Weights
from fewsight.data.source import ImageFile
from fewsight.duplicates.comparison import Level
from fewsight.duplicates.links import Link, Match, components, derive_links
from fewsight.duplicates.search import Registrations, Search
from fewsight.duplicates.signatures import has_fine_part, pad_coarse_signatures, sign

__all__ = ["CopyIndex", "Link", "Match", "components"]

_LEVEL_COUNT = max(Level) + 1


@dataclass(frozen=True)
class CopyIndex:
    """Images by content key, and the sets that they form at each `Level`."""

    keys: list[str] = field(default_factory=list)
    signatures: Tensor = field(default_factory=lambda: sign([]))
    # (levels, images): the number of each image's set
    partitions: np.ndarray = field(default_factory=lambda: np.empty((_LEVEL_COUNT, 0), np.int64))
    # (images,): whether the camera of each image's scene has kept its pose
    static: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    provisional: bool = False  # the partitions are from stored links, until the next update
    registrations: Registrations = field(default_factory=dict, repr=False)  # a cache, not stored

    @classmethod
    def from_weights(cls, stored: Weights) -> CopyIndex:
        """Read the index from the contents of a model file. Format 1 has none."""
        if "signatures" in stored:
            return cls._from_links(stored["signed"], stored["signatures"], stored["links"])
        if "copies/keys" not in stored:
            return cls()
        return cls(
            stored["copies/keys"],
            stored["copies/signatures"],
            stored["copies/partitions"].numpy(),
            stored["copies/static"].numpy(),
            stored["copies/provisional"],
        )

    @classmethod
    def _from_links(cls, keys: list[str], coarse: Tensor, links: list[list[int]]) -> CopyIndex:
        """An earlier release linked by coarse signatures alone, so no link proves one shot.

        Searching again is left to `updated`, as it would delay every `predict`.
        """
        similar = components(len(keys), links)
        contents = components(len(keys), [link for link in links if link[2] > Match.LIKELY])
        rows = np.arange(len(keys))
        partitions = np.stack([similar, similar, contents, rows, rows])
        static = np.ones(len(keys), bool)
        return cls(keys, pad_coarse_signatures(coarse), partitions, static, provisional=True)

    def to_weights(self) -> Weights:
        return {
            "copies/keys": self.keys,
            "copies/signatures": self.signatures,
            "copies/partitions": torch.from_numpy(self.partitions),
            "copies/static": torch.from_numpy(self.static),
            "copies/provisional": self.provisional,
        }

    @property
    def complete_keys(self) -> set[str]:
        """The keys whose signatures have the fine part. `updated` signs the others again."""
        return {self.keys[row] for row in has_fine_part(self.signatures).nonzero()[:, 0].tolist()}

    def updated(self, keep: Iterable[str], add: Mapping[str, ImageFile]) -> CopyIndex:
        """With the keys to `keep` and the images to `add`. Only the new images are searched for."""
        complete_keys = self.complete_keys
        new_keys = [key for key in add if key not in complete_keys]
        kept_keys = {*keep, *add}.difference(new_keys)
        kept = [row for row, key in enumerate(self.keys) if key in kept_keys]
        keys = [self.keys[row] for row in kept] + new_keys
        signatures = torch.cat([self.signatures[kept], sign(add[key] for key in new_keys)])
        searched = [] if self.provisional else kept
        partitions = np.tile(np.arange(len(keys)), (_LEVEL_COUNT, 1))
        for sets, old_sets in zip(partitions, self.partitions[:, searched], strict=True):
            sets[: len(searched)] = np.unique(old_sets, return_inverse=True)[1]
        static = np.append(self.static[searched], np.zeros(len(keys) - len(searched), bool))
        registrations = {k: x for k, x in self.registrations.items() if kept_keys.issuperset(k)}
        search = Search(keys, signatures, partitions, static, registrations)
        search.add_rows(np.arange(len(searched), len(keys)))
        return CopyIndex(keys, signatures, partitions, static, registrations=registrations)

    def links_among(self, keys: Sequence[str], labels: Sequence[object]) -> list[Link]:
        """The links between these labelled images, by their positions. Equal keys are copies."""
        first: dict[str, int] = {}
        exact = [
            Link(first[key], row, Match.COPY)
            for row, key in enumerate(keys)
            if first.setdefault(key, row) != row
        ]
        rows = {key: row for row, key in enumerate(self.keys)}
        positions = [position for key, position in first.items() if key in rows]
        if not positions:
            return exact
        selected = [rows[keys[position]] for position in positions]
        classes = np.unique(np.array(labels)[positions], return_inverse=True)[1]
        near = derive_links(self.partitions[:, selected], self.static[selected], classes)
        return exact + [Link(positions[a], positions[b], match) for a, b, match in near]
