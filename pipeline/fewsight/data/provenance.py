"""Determine who gave a file its label, from the manifests of sorted directories."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from fewsight.data.manifest import (
    ACCEPTED,
    BY_PERSON,
    EXPORT_PARTS,
    TO_REVIEW,
    ManifestEntry,
    compute_key,
    decode_label,
    encode_label,
    read_attribute,
    read_manifest,
)
from fewsight.errors import FewsightError

# The values of `labelled_by`. It is "" for a label that fewsight had no part in.
PERSON = "person"
MODEL = "model"  # a prediction that nobody has checked
EXPORTED = "exported"  # a person's label as fewsight wrote it out, which may be outdated by now
UNKNOWN = "unknown"  # a prediction or a correction, in a table that no longer says which
MAYBE_PREDICTED = (MODEL, UNKNOWN)  # labels that must not test a model


class Provenance(NamedTuple):
    labelled_by: str = ""
    group: str = ""


class ProvenanceIndex:
    """The manifests of `directories`, which should include the parent of every file asked about."""

    def __init__(self, directories: Iterable[Path]) -> None:
        manifests = {directory: read_manifest(directory) for directory in set(directories)}
        self._manifests = {
            directory: entries for directory, entries in manifests.items() if entries
        }
        self._by_key: dict[str, list[tuple[Path, ManifestEntry]]] = defaultdict(list)
        self._by_stem: dict[Path, ManifestEntry] = {}
        for directory, entries in sorted(self._manifests.items()):
            for entry in entries:
                self._by_key[entry.key].append((directory, entry))
                if entry.state == "present":
                    self._by_stem[directory / Path(entry.name).stem] = entry

    def find(self, path: Path, label: str) -> Provenance:
        """Return the provenance of `label` for the file at `path`."""
        provenance = self._find_recorded(path, label)
        part = path.parent.parent.name
        if part == BY_PERSON and provenance.labelled_by != EXPORTED:
            return provenance._replace(labelled_by=PERSON)
        if part in (ACCEPTED, TO_REVIEW) and path.parent not in self._manifests:
            return provenance._replace(labelled_by=provenance.labelled_by or MODEL)
        return provenance

    def validate_nesting(self, class_directory: Path, subdirectories: Iterable[Path]) -> None:
        """Refuse sorted classes below `class_directory`, since all would take its name."""
        label = decode_label(class_directory.name)
        for directory in sorted(subdirectories):
            labels = {entry.label for entry in self._manifests.get(directory, [])}
            if labels - {label} or directory.parent.name in EXPORT_PARTS:
                raise FewsightError(
                    f"{directory} is a class that fewsight sorted, but it lies inside "
                    f"{class_directory}, so its images would be labelled '{label}'. Move the "
                    "sorted directory out, and give it as a source of its own. If that label is "
                    f"intended, move the image files directly into {class_directory}."
                )

    def _find_recorded(self, path: Path, label: str) -> Provenance:
        related = self._find_related(path)
        for directory, entry in related:
            # A file that the user moved away and back again has been checked.
            was_returned = entry.state != "present" and directory == path.parent
            if label in (decode_label(directory.name), entry.label) and not was_returned:
                return _get_unchanged(entry)
        if related:
            return Provenance(PERSON, related[0][1].group)
        # Recompressed or converted where it lies.
        if self._by_stem and (namesake := self._by_stem.get(path.parent / path.stem)):
            return _compare_labels(namesake, decode_label(path.parent.name), label)
        if (carried := read_attribute(path)) and encode_label(label) in path.parts:
            return _compare_labels(carried, carried.label, label)
        return Provenance()

    def _find_related(self, path: Path) -> list[tuple[Path, ManifestEntry]]:
        """Return the entries of which `path` may be the file. An original elsewhere has none."""
        try:
            key = compute_key(path) if self._by_key and path.is_file() else ""
        except OSError:  # reported when the image is read
            return []
        return [
            (directory, entry)
            for directory, entry in self._by_key.get(key, [])
            if path.is_relative_to(directory.parent) or not os.path.lexists(directory / entry.name)
        ]


def _compare_labels(entry: ManifestEntry, recorded_label: str, label: str) -> Provenance:
    return _get_unchanged(entry) if label == recorded_label else Provenance(PERSON, entry.group)


def _get_unchanged(entry: ManifestEntry) -> Provenance:
    return Provenance(EXPORTED if entry.labelled_by == PERSON else MODEL, entry.group)
