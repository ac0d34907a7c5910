"""Read a user's folder of labelled images: class folders or a table, with or without splits."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from fewsight.data.folders import entries, loose_images, subfolders, walk
from fewsight.data.label_table import (
    Labelled,
    LabelTable,
    one_to_one,
    read_group_table,
    read_label_table,
)
from fewsight.data.manifest import EXPORT_PARTS, decode_label, has_manifest
from fewsight.data.provenance import ProvenanceIndex
from fewsight.data.source import SPLIT_NAMES
from fewsight.data.splits import first_split, label_tables, split_folders, split_kind, wrappers
from fewsight.data.tables import TABLE_SUFFIXES, WORKBOOK_SUFFIXES, NoLabelsError, same_text
from fewsight.errors import FewsightError, note


class LabelledFolder(NamedTuple):
    images: list[Labelled]
    empty: list[Labelled]  # the class folders without images
    classes_table: Path | None = None
    unlabelled: bool = False  # whether a split was left out, for having no labels


def read_labelled(
    root: Path, classes: Collection[object] = (), *, table_splits: bool = True
) -> LabelledFolder:
    """A lone folder that has the name of one of `classes` is not taken for a wrapper.

    A table beside class folders gives their images groups and, with `table_splits`, splits.
    """
    if not root.is_dir():
        raise FewsightError(f"{root} is not a folder. Give a folder with one folder per class.")
    around = wrappers(root, classes)
    inner = around[-1]
    if inner != root:
        note(f"Reading {inner}.")
    lone_split = next((f.name for f in around[1:] if f.name.lower() in SPLIT_NAMES), "")
    splits = split_folders(inner) or {lone_split: inner}
    main = splits[first_split(splits)]
    classes_table = _classes_table([*around, main])
    # A table above the split folders is about all of them.
    above = (_tables(folder, "", main, needed=False) for folder in around if folder != main)
    shared = next(filter(None, above), [])
    if _give_labels(shared, main):
        return LabelledFolder(_use(shared), [], classes_table)
    images, empty, unlabelled = [], [], False
    for name, folder in splits.items():
        tables = _tables(folder, name, folder, needed=folder == main)
        if _give_labels(tables, folder):
            images += _use(tables)
        elif subfolders(folder):
            found, without = _from_class_folders(folder, name, classes)
            if tables or shared:
                found = _with_details(found, tables or shared, table_splits)
            if not any(image.group for image in found):
                found = _with_groups(found, dict.fromkeys([folder, *reversed(around)]))
            images += found
            empty += without
        elif folder == main:
            raise _no_labels(folder, around)
        else:
            note(f"{folder} has no labels, and is not used.")
            unlabelled = True
    return LabelledFolder(images, empty, classes_table, unlabelled)


def note_loose(folder: Path) -> None:
    if loose := loose_images(folder):
        note(f"{len(loose)} pictures are in no class folder and not used, such as {loose[0]}.")


def _from_class_folders(
    parent: Path, split: str, classes: Collection[object]
) -> tuple[list[Labelled], list[Labelled]]:
    """The images, and the class folders that have none."""
    files = {directory: list(walk(directory)) for directory in _list_class_directories(parent)}
    nested = {directory: {path.parent for path in files[directory]} for directory in files}
    index = ProvenanceIndex(set(files).union(*nested.values()))
    images, empty = [], []
    for directory, paths in files.items():
        index.validate_nesting(directory, nested[directory] - {directory})
        label = decode_label(directory.name)
        if directory.name in classes and label not in classes:  # as an earlier release read it
            label = directory.name
        for path in paths:
            labelled_by, group = index.find(path, label)
            images.append(Labelled(path, label, group, split, labelled_by))
        # Corrections and later runs may empty a directory that fewsight sorted.
        if not paths and not has_manifest(directory):
            empty.append(Labelled(directory, label, "", split))
    return images, empty


def _list_class_directories(parent: Path) -> list[Path]:
    """An export from the labelling page has its classes one level down, in each of its parts."""
    note_loose(parent)
    return [
        directory
        for child in subfolders(parent)
        for directory in (_list_class_directories(child) if child.name in EXPORT_PARTS else [child])
    ]


def _tables(folder: Path, split: str, parent: Path, *, needed: bool) -> list[LabelTable]:
    """The tables of labels in `folder`. Beside class folders in `parent`, none has to serve."""
    has_classes = len(subfolders(parent)) > 1
    paths = label_tables(folder)
    paths = [path for path in paths if path.stem.lower() == "metadata"] or paths
    tables, faults = [], []
    for path in paths:
        try:
            tables.append(read_label_table(path, split or _split_of(path)))
        except FewsightError as error:
            # A table without labels is usual: it may hold captions, or list test images.
            if not has_classes and not isinstance(error, NoLabelsError):
                raise
            faults.append(error)
    if faults and not tables and has_classes:
        note(f"The folders give the labels, and not a table beside them: {faults[0]}")
    elif faults and not tables and needed:
        raise faults[0]
    return tables


def _give_labels(tables: list[LabelTable], parent: Path) -> bool:
    """Whether the tables give the labels, and not the folders in `parent`.

    The folders do if they are named like the labels, or divide the images as the labels do.
    """
    names = {same_text(folder.name) for folder in subfolders(parent)}
    if not tables or not names:
        return bool(tables)
    if len(names) > 1 and all(table.predicted for table in tables):
        return False
    images, prefix = [i for table in tables for i in table.images], os.path.abspath(parent) + os.sep
    paths = ((os.path.abspath(image.path), image.label) for image in images)
    inside = [
        (path.removeprefix(prefix), label) for path, label in paths if path.startswith(prefix)
    ]
    pairs = {(path.partition(os.sep)[0], label) for path, label in inside if os.sep in path}
    if len(names) > 1 and (not inside or (len(pairs) > 1 and one_to_one(pairs))):
        return False
    return names.isdisjoint(image.label for image in images)


def _use(tables: list[LabelTable]) -> list[Labelled]:
    """One table, or one for each split."""
    if len(tables) > 1 and len({_split_of(table.path) for table in tables} - {""}) < len(tables):
        raise FewsightError(
            f"{tables[0].path.parent} has several tables of labels: "
            f"{', '.join(t.path.name for t in tables)}. Give the path of one, or move the others."
        )
    note(f"Reading the labels in {', '.join(str(table.path) for table in tables)}.")
    return [image for table in tables for image in table.use()]


def _with_details(
    images: list[Labelled], tables: list[LabelTable], table_splits: bool
) -> list[Labelled]:
    """Images from class folders, with the groups and splits that tables beside them give."""
    note(f"The folders give the labels. To use those in {tables[0].path}, give its path.")
    rows = {row.path: row for table in tables for row in table.images}
    detailed = []
    for image in images:
        row = rows.get(image.path, image)
        split = image.split or (row.split if table_splits else "")
        detailed.append(image._replace(group=row.group or image.group, split=split))
    return detailed


def _with_groups(images: list[Labelled], directories: Iterable[Path]) -> list[Labelled]:
    """Images from class folders, with the groups in the first table that has any of theirs."""
    paths = (directory / entry.name for directory in directories for entry in entries(directory))
    for path in (path for path in paths if path.suffix.lower() in TABLE_SUFFIXES):
        try:
            groups = read_group_table(path)
        except FewsightError as error:
            if not isinstance(error, NoLabelsError):  # which only means that it has no groups
                note(f"No groups are read from a table beside the class folders: {error}")
            continue
        if any(groups.get(image.path) for image in images):
            note(f"Reading the groups in {path}.")
            return [image._replace(group=groups.get(image.path, "")) for image in images]
    return images


def _split_of(table: Path) -> str:
    return table.stem if split_kind(table.stem) else ""


def _classes_table(folders: list[Path]) -> Path | None:
    """A workbook counts too, so that it is refused by name and not passed over."""
    names = [f"classes{suffix}" for suffix in (".csv", *WORKBOOK_SUFFIXES)]
    found = [f / e.name for f in folders for e in entries(f) if e.name.lower() in names]
    return min(found, key=lambda path: names.index(path.name.lower()), default=None)


def _no_labels(folder: Path, around: list[Path]) -> FewsightError:
    for above in around:
        _tables(above, "", folder, needed=True)  # which knows better, if a table is at fault
    suffixes = TABLE_SUFFIXES + WORKBOOK_SUFFIXES
    tables = [entry.path for entry in entries(folder) if entry.name.lower().endswith(suffixes)]
    otherwise = f"give the path of {tables[0]}" if tables else "list the labels in a labels.csv"
    return FewsightError(
        f"{folder} has no class folders. Put each class in its own folder, or {otherwise}."
    )
