"""Which labels a refit or an update may replace or remove."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from fewsight.classifier.inputs import NONE, Example, Origin
from fewsight.classifier.sources import StoredExample
from fewsight.data.inspection import listing
from fewsight.data.provenance import EXPORTED, MAYBE_PREDICTED
from fewsight.errors import FewsightError

_LISTED_COUNT = 10


def validate_no_loss(
    model_path: Path, old: Sequence[StoredExample], new: Sequence[StoredExample], hint: str
) -> None:
    """Refuse `new` in place of `old` if it lacks a person's label. A source may relabel its own."""
    human = [example for example in new if example.origin != Origin.MODEL]
    labels, sources = {(e.key, str(e.label)) for e in human}, {e.key: e.source for e in human}

    def is_lost(example: StoredExample) -> bool:
        if example.origin == Origin.MODEL or (example.key, str(example.label)) in labels:
            return False
        return not (source := sources.get(example.key)) or example.source != source

    if lost := [f"{e.path}: {e.label}" for e in old if is_lost(e)]:
        title = f"{model_path} has labels that a person gave, and they would be lost"
        raise FewsightError(f"{listing(title, lost, _LISTED_COUNT)}\n{hint}")


def find_outdated_rows(
    old: Sequence[StoredExample],
    new: Sequence[StoredExample],
    examples: Sequence[Example],
    model_path: Path,
) -> set[int]:
    """Return the rows of `new` that must not replace the label that a person gave last.

    `examples` are the same rows as they were read.
    """
    known, page_source = {e.key: e for e in old}, os.path.realpath(model_path)

    def is_outdated(example: StoredExample, labelled_by: str) -> bool:
        current = known.get(example.key)
        if not current or current.label == example.label or current.origin == Origin.MODEL:
            return False
        if labelled_by in MAYBE_PREDICTED:
            return True
        is_directory = _is_inside(example, example.source) and os.path.isdir(example.source)
        if is_directory and current.file == example.file and current.source == page_source:
            return True  # it has not moved since it was labelled on the page
        sources = [source for label, source in current.previous_labels if label == example.label]
        if labelled_by == EXPORTED:
            return bool(sources)
        # A directory may be a copy of the one that was corrected. Another table is a new decision.
        is_repeated = any(
            is_directory or _may_be_same(source, example.source) for source in sources
        )
        return is_repeated and current.source != example.source

    rows = enumerate(zip(new, examples, strict=True))
    return {row for row, (example, read) in rows if is_outdated(example, read.labelled_by)}


def find_unusable_predictions(
    old: Sequence[StoredExample], new: Sequence[StoredExample]
) -> set[int]:
    """Return the rows of `new` that would bring back a renamed class, or make `_none` one."""
    classes = {example.label for example in old}
    unusable = {NONE, *(previous.label for e in old for previous in e.previous_labels)} - classes
    return {row for row, e in enumerate(new) if e.origin == Origin.MODEL and e.label in unusable}


def find_missing_rows(
    old: Sequence[StoredExample],
    new: Sequence[StoredExample],
    source: Path,
    unreadable_files: Collection[str],
) -> set[int]:
    """Return the rows of `old` that came from `source`, and that it no longer has."""
    real_source, keys, files = os.path.realpath(source), {e.key for e in new}, {e.file for e in new}

    def is_missing(example: StoredExample) -> bool:
        if source.is_dir():
            return _is_inside(example, real_source) and _has_left(example.file, files)
        return example.source == real_source and example.file not in unreadable_files

    return {row for row, e in enumerate(old) if e.key not in keys and is_missing(e)}


def _may_be_same(earlier_source: str, source: str) -> bool:
    """One that no longer exists may have been renamed."""
    return earlier_source == source or (bool(earlier_source) and not os.path.exists(earlier_source))


def _is_inside(example: StoredExample, folder: str) -> bool:
    return example.file.startswith(os.path.join(folder, ""))


def _has_left(file: str, files_now: Collection[str]) -> bool:
    """Whether a file was replaced by another image, or deleted. One out of reach was not."""
    if file in files_now:
        return True
    path = Path(file)
    nearest = next(place for place in (path, *path.parents) if os.path.lexists(place))
    # That may be a folder that can't be entered, or a link to a disk that is not there.
    return nearest != path and os.access(nearest, os.R_OK | os.X_OK)
