"""Read a benchmark's folders, which come with more variety than a user's own."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from fewsight.data.folders import subfolders, walk
from fewsight.data.labelled import note_loose
from fewsight.data.readers.location import Location
from fewsight.data.source import SPLIT_NAMES, SourceClass, gather, image_file, in_two_splits


def read(location: Location) -> list[SourceClass]:
    folders = subfolders(location.folder)
    if folders and all(len(f.name) == 1 and f.name.isalpha() for f in folders):
        return gather(
            (class_id, "", image_file(path, location.root))
            for class_id, folder in _by_initial(folders)
            for path in islice(walk(folder), location.benchmark.per_class)
        )
    if not folders:
        return []
    classes: dict[str, SourceClass] = {}
    for parent, split in _parents(folders, location):
        note_loose(parent)
        for folder in subfolders(parent):
            found = classes.setdefault(folder.name, SourceClass(folder.name, [], split=split))
            if found.split != split:
                raise in_two_splits(folder.name, found.split, split)
            paths = islice(walk(folder), location.benchmark.per_class)
            found.images += (image_file(path, location.root) for path in paths)
    return sorted(classes.values(), key=lambda found: found.id)


def _parents(folders: list[Path], location: Location) -> list[tuple[Path, str]]:
    """Split folders, if any. Those beside them, such as FRN's test_pre, hold the same again."""
    splits = {f: SPLIT_NAMES[f.name.lower()] for f in folders if f.name.lower() in SPLIT_NAMES}
    # CIFAR-100 has a class named train, but no folders in it.
    classes = {folder: {inner.name for inner in subfolders(folder)} for folder in splits}
    splits = {folder: split for folder, split in splits.items() if classes[folder]}
    train = next((folder for folder, split in splits.items() if split == "base"), None)
    if train and all(classes[folder] <= classes[train] for folder in splits):
        # The release's own train and test, which divide each class's images.
        return [(folder, "") for folder in ([train] if location.benchmark.train_only else splits)]
    return list(splits.items()) or [(location.folder, "")]


def _by_initial(initials: list[Path]) -> Iterator[tuple[str, Path]]:
    """Places365 as released, where the class `arena-hockey` is in a/arena/hockey."""
    for initial in initials:
        for folder in subfolders(initial):
            for inner in subfolders(folder) or [folder]:
                yield "-".join(inner.relative_to(initial).parts), inner
