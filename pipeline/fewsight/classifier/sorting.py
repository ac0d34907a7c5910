"""`predict --sort-into`: keep each image in one class directory, and the user's changes there."""

import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from fewsight.classifier.inputs import NONE
from fewsight.classifier.outputs import Sink
from fewsight.classifier.predict import Row
from fewsight.data.folders import files_below, subfolders
from fewsight.data.manifest import (
    ManifestEntry,
    append_entries,
    compute_key,
    encode_label,
    open_manifest,
    read_attribute,
    read_manifest,
    write_attribute,
)
from fewsight.data.provenance import PERSON
from fewsight.errors import FewsightError, note
from fewsight.files import remove_stale_temporary_files, replacing


class _SourceChangedError(Exception):
    """A file no longer holds the image that was predicted."""


@contextmanager
def sort_into_folders(
    root: Path, classes: Iterable[object], sources: Sequence[str], *, link: bool
) -> Iterator[Sink]:
    if os.path.lexists(root) and not root.is_dir():
        raise FewsightError(f"Can't sort into {root}, which is a file. Choose another name.")
    sorter = _Sorter(root, classes, sources, link=link)
    yield sorter
    sorter.report()


class _Sorter:
    """Images are identified by content, so that a copy is still known under another name."""

    def __init__(
        self, root: Path, classes: Iterable[object], sources: Sequence[str], *, link: bool
    ) -> None:
        self._root, self._link = root, link
        self._open_manifest = cache(open_manifest)
        self._class_names = {encode_label(str(label)) for label in [*classes, NONE]}
        self._entries: dict[Path, ManifestEntry] = {}  # of earlier runs' files that are still there
        self._moved_keys: set[str] = set()  # of the files that the user has moved or deleted
        self._inputs = {*map(_resolve_parent, sources), *map(os.path.realpath, sources)}
        # The existing files are read only when an image of their size comes up.
        self._unread: dict[int, list[tuple[str, Path]]] = defaultdict(list)
        self._own_paths: dict[str, list[Path]] = defaultdict(list)  # by key
        self._user_directories: dict[str, list[str]] = defaultdict(list)  # of other files, by key
        self._directories: dict[str, str] = {}  # where each image of this run belongs, by key
        self._present: set[tuple[str, str]] = set()  # keys and source names
        self._name_counts: Counter[Path] = Counter()  # how many numbers were tried for each name
        self._moved_count = 0
        self._overruled: list[str] = []
        self._changed_sources: list[Path] = []
        if root.is_dir():
            self._scan_directories()

    def __call__(self, rows: list[Row]) -> None:
        for row in rows:
            try:
                if not row["error"]:
                    self._sort_image(row)
            except _SourceChangedError:
                self._changed_sources.append(row["path"])

    def report(self) -> None:
        if self._moved_count:
            note(f"Moved {self._moved_count} pictures in {self._root} to their new classes.")
        if self._overruled:
            note(
                f"{len(self._overruled)} pictures stay in other folders of {self._root} than the "
                f"model chose, since you may have put them there, such as {self._overruled[0]}."
            )
        if self._changed_sources:
            note(
                f"{len(self._changed_sources)} files were overwritten or deleted after they were "
                f"read, and are not sorted, such as {self._changed_sources[0]}."
            )

    def _scan_directories(self) -> None:
        directories = subfolders(self._root)
        manifests = {d: entries for d in directories if (entries := read_manifest(d))}
        for directory, entries in manifests.items():
            self._open_manifest(directory)  # which migrates it
            self._class_names.add(directory.name)
            for entry in entries:
                self._load_entry(directory / entry.name, entry)
        for directory in directories:
            if directory.name in self._class_names:
                remove_stale_temporary_files(directory)
            # A moved file may be in a class directory that the user has made.
            if directory.name in self._class_names or manifests:
                for file in filter(os.path.isfile, files_below(directory)):
                    self._unread[file.stat().st_size].append((directory.name, Path(file)))

    def _load_entry(self, path: Path, entry: ManifestEntry) -> None:
        is_present = entry.state == "present" and os.path.lexists(path)
        if is_present and encode_label(entry.label) == path.parent.name:  # or it was renamed
            self._entries[path] = entry
            return
        self._moved_keys.add(entry.key)
        if entry.state == "present" and not is_present:
            self._record(path, entry._replace(state="moved_by_user"))

    def _sort_image(self, row: Row) -> None:
        source, predicted = Path(row["path"]), encode_label(row["label"])
        try:
            size, key = source.stat().st_size, row.get("key") or compute_key(source)
        except FileNotFoundError:
            raise _SourceChangedError from None
        for directory_name, path in self._unread.pop(size, []):
            self._identify_file(directory_name, path)
        link = os.path.realpath(source) if self._link else ""
        labelling = row["label"], row["labelled_by"], row.get("group") or ""
        entry = ManifestEntry("", source.name, key, link, *labelling)
        if key not in self._directories:
            self._directories[key] = self._choose_directory(entry)
        if self._directories[key] != predicted:
            self._overruled.append(f"{source.name} in {self._directories[key]}")
        if key not in self._user_directories and (key, source.name) not in self._present:
            self._add_file(source, entry)

    def _identify_file(self, directory_name: str, path: Path) -> None:
        key, entry = compute_key(path), self._entries.get(path)
        is_input = _resolve_parent(path) in self._inputs
        if entry and not is_input and _is_unchanged(path, entry, key):
            self._own_paths[key].append(path)
        elif directory_name in self._class_names or (
            not is_input and (key in self._moved_keys or read_attribute(path))
        ):
            self._user_directories[key].append(directory_name)

    def _choose_directory(self, new: ManifestEntry) -> str:
        """Choose an image's directory, and clear it from the others. A person outranks a model."""
        own_paths, predicted = self._own_paths.pop(new.key, []), encode_label(new.label)
        if new.labelled_by != PERSON:
            for path in [p for p in own_paths if self._entries[p].labelled_by == PERSON]:
                own_paths.remove(path)
                self._user_directories[new.key].append(path.parent.name)
        chosen = self._user_directories.get(new.key)
        directory_name = chosen[0] if chosen and predicted not in chosen else predicted
        for path in own_paths:
            old = self._entries[path]
            updated = new._replace(name=old.name, source_name=old.source_name, link=old.link)
            needs_copy = old.link and not self._link and not chosen
            if path.parent.name == directory_name and not needs_copy:
                self._present.add((new.key, old.source_name))
                if directory_name == predicted and updated != old:
                    self._record(path, updated)
                    write_attribute(path, updated)
            elif path.is_file() and _is_unchanged(path, old, compute_key(path)):  # still, just now
                if chosen or needs_copy:
                    path.unlink()
                else:
                    self._move_file(path, updated)
                self._record(path, old._replace(state="removed"))
        return directory_name

    def _move_file(self, path: Path, entry: ManifestEntry) -> None:
        target = self._find_free_path(entry)
        self._record(target, entry := entry._replace(name=target.name))
        write_attribute(path, entry)
        shutil.move(path, target)
        self._moved_count += 1

    def _add_file(self, source: Path, entry: ManifestEntry) -> None:
        """The entry comes first: after a kill, a file without one would count as a person's."""
        target = self._find_free_path(entry)
        entry = entry._replace(name=target.name)
        if entry.link:
            self._record(target, entry)
            target.symlink_to(entry.link)
            return
        with replacing(target) as temporary_path:
            try:
                shutil.copy2(source, temporary_path)
            except FileNotFoundError:
                raise _SourceChangedError from None
            if compute_key(temporary_path) != entry.key:
                raise _SourceChangedError
            write_attribute(temporary_path, entry)
            self._record(target, entry)

    def _record(self, path: Path, entry: ManifestEntry) -> None:
        append_entries(self._open_manifest(path.parent), [entry])
        if entry.state == "present":
            self._present.add((entry.key, entry.source_name))

    def _find_free_path(self, entry: ManifestEntry) -> Path:
        target = preferred = self._root / encode_label(entry.label) / entry.source_name
        self._open_manifest(preferred.parent)
        while os.path.lexists(target):
            self._name_counts[preferred] += 1
            number = self._name_counts[preferred] + 1
            target = preferred.with_name(f"{preferred.stem} ({number}){preferred.suffix}")
        return target


def _is_unchanged(path: Path, entry: ManifestEntry, key: str) -> bool:
    """`key` is that of the content at `path` now."""
    if path.is_symlink():
        return os.readlink(path) == entry.link
    return not entry.link and key == entry.key


def _resolve_parent(path: str | Path) -> str:
    """Return the real location of a file, without following the file itself if it is a link."""
    directory, name = os.path.split(path)
    return os.path.join(os.path.realpath(directory), name)
