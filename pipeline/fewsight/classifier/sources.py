"""What a model records of each example and of its source."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fewsight.classifier.inputs import Example, Label, Origin


class PreviousLabel(NamedTuple):
    """A person's label that a later one has replaced."""

    label: Label
    source: str


class StoredExample(NamedTuple):
    """What a model keeps of an example, beside its embeddings and its signature."""

    key: str
    path: str  # as it was given
    label: Label
    group: str
    file: str = ""  # that path in full; "" for an image that is no file
    source: str = ""  # the full path of the folder or table that labelled it, if one did
    origin: Origin = Origin.GIVEN
    previous_labels: tuple[PreviousLabel, ...] = ()

    def relabel(self, label: Label, source: str) -> StoredExample:
        previous_labels = self.previous_labels
        if label != self.label and self.origin != Origin.MODEL:
            previous_labels += (PreviousLabel(self.label, self.source),)
        previous_labels = tuple(x for x in dict.fromkeys(previous_labels) if x.label != label)
        return self._replace(label=label, source=source, previous_labels=previous_labels)


@dataclass(frozen=True)
class Notes:
    """What `fewsight label` remembers beside the examples, by the images' keys."""

    sample: list[str] = field(default_factory=list)  # the spot checks: a random sample of the pile
    skipped: dict[str, float] = field(default_factory=dict)  # with its prediction's probability
    confirmed: list[str] = field(default_factory=list)  # labels that were questioned, and stand
    removed: list[str] = field(default_factory=list)  # examples from `fit` that were unlabelled


def to_store(
    examples: Sequence[Example], keys: Sequence[str], source: Path | None
) -> list[StoredExample]:
    real_source = os.path.realpath(source) if source else ""

    def locate(path: Path) -> str:
        # A class folder may be a link to elsewhere, and its images are still in the source.
        if source and path.is_relative_to(source):
            return os.path.normpath(real_source / path.relative_to(source))
        return str(path.parent.resolve() / path.name) if os.path.isfile(path) else ""

    return [
        StoredExample(key, image.id, label, group, locate(Path(image.id)), real_source, origin)
        for key, (image, label, group, origin, _) in zip(keys, examples, strict=True)
    ]


def added_to(
    old: Sequence[StoredExample], new: Sequence[StoredExample], without: Collection[int]
) -> tuple[list[int], dict[int, StoredExample]]:
    """The rows of `old` that stay, and those of `new` that come, as they are to be stored."""
    known = {e.key: e for e in old}
    checked = {e.key for e in [*old, *new] if e.origin != Origin.MODEL}
    coming = {}
    for row, example in enumerate(new):
        if example.origin == Origin.MODEL and example.key in checked:
            continue  # a person's label wins
        if earlier := known.get(example.key):
            # A new label does not change how its image was picked.
            origin = example.origin if earlier.origin == Origin.MODEL else earlier.origin
            example = example._replace(
                group=example.group or earlier.group,
                origin=origin,
                previous_labels=earlier.relabel(example.label, example.source).previous_labels,
            )
        coming[row] = example
    again = {example.key for example in coming.values()}
    return [n for n, e in enumerate(old) if e.key not in again and n not in without], coming
