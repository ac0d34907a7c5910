"""Find the image files that the rows of a table name."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from fewsight.data.folders import Entry, entries, files_below, is_image
from fewsight.data.splits import split_kind
from fewsight.data.tables import same_text
from fewsight.errors import FewsightError

Index = dict[str, list[str]]  # paths, by file name with and without its suffix


class Reference(NamedTuple):
    written: str
    label: str
    split: str


def locate(table: Path, references: Sequence[Reference]) -> list[Path | None]:
    """The file of each reference, or None.

    The whole table is read in one way, so that a file of the same name elsewhere never stands in
    for a missing one: from the table's folder, the working folder, below the table, or above it.
    """
    listing = cache(_listing)
    below = cache(lambda: _index(files_below(table.parent)))
    ways: list[Callable[[Reference], list[str]]] = [
        partial(_from_folder, table.parent, listing),
        partial(_from_folder, Path(), listing),
        lambda reference: _by_ending(table.parent, below(), reference),
        partial(_from_folder, table.absolute().parent.parent, listing),
    ]
    relative = [r for r in references if not os.path.isabs(r.written)]
    sample = relative[:: len(relative) // 100 + 1]
    best, most = ways[0], 0
    for way in ways:
        if 2 * most >= len(sample):
            break
        if (found := sum(bool(way(reference)) for reference in sample)) > most:
            best, most = way, found
    return [
        _only(table, r, ways[0](r) if os.path.isabs(r.written) else best(r)) for r in references
    ]


def _from_folder(base: Path, listing: Callable[[Path], Index], reference: Reference) -> list[str]:
    forward = reference.written.replace("\\", "/")
    spellings = [reference.written, normalize("NFC", forward), normalize("NFD", forward)]
    paths = [base / spelling for spelling in dict.fromkeys(spellings)]
    for path in paths:
        if os.path.lexists(path) and not os.path.isdir(path):
            return [str(path)]
    return next(filter(None, (listing(p.parent).get(_key(p.name)) for p in paths)), [])


def _by_ending(top: Path, index: Index, reference: Reference) -> list[str]:
    """Of files with the same name, those in the folder of the row's split, and of its label."""
    *ending, name = _key(reference.written.replace("\\", "/").removeprefix("./")).split("/")
    kind, ranked = split_kind(reference.split), defaultdict(list)
    for path in index.get(name, []):
        folders = _key(path.removeprefix(str(top))).split(os.sep)[:-1]
        kinds = set(map(split_kind, folders))
        in_test = "novel" in kinds and kind not in kinds
        # Test images often have the same numbers as training images.
        if (not ending or folders[-len(ending) :] == ending) and not (in_test and kind == "base"):
            rank = not (kind and kind in kinds), in_test, _key(reference.label) not in folders
            ranked[rank].append(path)
    return ranked[min(ranked)] if ranked else []


def _only(table: Path, reference: Reference, found: list[str]) -> Path | None:
    if len(found) > 1:
        raise FewsightError(
            f"'{reference.written}' in {table} could be {found[0]} or {found[1]}. "
            "Give its whole path, with the suffix."
        )
    return Path(found[0]) if found else None


def _listing(folder: Path) -> Index:
    return _index(entries(folder)) if os.path.isdir(folder) else {}


def _index(files: Iterable[Entry]) -> Index:
    index = defaultdict(list)
    for entry in filter(is_image, files):
        for name in {entry.name, os.path.splitext(entry.name)[0]}:
            index[_key(name)].append(entry.path)
    return index


def _key(name: str) -> str:
    return same_text(name).lower()  # a table from Windows or macOS may have any case
