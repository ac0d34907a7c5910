"""Read the labelled images that `fit` and `score` are given, and check every file."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fewsight.classifier.inputs import Example, Label, Origin, read_examples
from fewsight.data.inspection import check_images, refuse_or_skip
from fewsight.data.provenance import UNKNOWN


class Readable(NamedTuple):
    examples: list[Example]
    keys: list[str]

    def without(self, rows: Collection[int]) -> Readable:
        kept = [row for row in range(len(self.keys)) if row not in rows]
        return Readable([self.examples[row] for row in kept], [self.keys[row] for row in kept])

    def with_default_groups(self, groups: Mapping[str, str]) -> Readable:
        """`groups`, by key, serve for the examples that have none."""
        pairs = zip(self.examples, self.keys, strict=True)
        return Readable(
            [e._replace(group=e.group or groups.get(k, "")) for e, k in pairs], self.keys
        )

    def as_test_set(self) -> Readable:
        """A label that may be a prediction can teach a model, but must not test one."""
        examples = [
            e._replace(origin=Origin.MODEL) if e.labelled_by == UNKNOWN else e
            for e in self.examples
        ]
        return Readable(examples, self.keys)


class SourceImages(NamedTuple):
    training: Readable
    held_out: dict[str, Readable]  # the other labelled splits, by name
    unreadable: list[Example]


def read_source(
    source: Path, known: Collection[Label], *, skip_damaged: bool, checked: Origin | None
) -> SourceImages:
    """Read every split, and name all of their errors at once.

    If the user has `checked` every label, that is the origin of all.
    """
    found = read_examples(source, known)
    faults, unreadable = list(found.faults), list[Example]()

    def check(examples: Sequence[Example]) -> Readable:
        if checked:
            examples = [e._replace(origin=checked, labelled_by="") for e in examples]
        read = list(zip(examples, check_images(e.image for e in examples), strict=True))
        faults.extend(f"{example.image.id}: {fault}" for example, (_, fault) in read if fault)
        unreadable.extend(example for example, (_, fault) in read if fault)
        return Readable([e for e, (key, _) in read if key], [key for _, (key, _) in read if key])

    training = check(found.examples)
    held_out = {name: check(split).as_test_set() for name, split in found.held_out.items()}
    refuse_or_skip(faults, skip_damaged, "pass --skip-damaged")
    return SourceImages(training, held_out, unreadable)
