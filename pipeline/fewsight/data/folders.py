"""List folders without their clutter, and find the images below them."""

import os
from collections.abc import Iterator
from pathlib import Path

from fewsight.data.images import SUFFIXES
from fewsight.errors import note

_CLUTTER = {
    # Network storage
    *("#recycle", "#snapshot", "@eadir", "@sharebin", "@tmp", "@recycle", "@recently-snapshot"),
    *("@__thumb", "@transcode", "~snapshot", "~snapshots"),
    # Windows
    *("$recycle.bin", "recycler", "system volume information", "found.000", "thumbs.db"),
    *("ehthumbs.db", "desktop.ini"),
    # macOS
    *("__macosx", "network trash folder", "temporary items", "thevolumesettingsfolder", "icon\r"),
    # Linux, Android and Python
    *("lost+found", "lost.dir", "__pycache__"),
}
_HIDDEN = (".", "~$")  # the second is the lock that Excel keeps beside an open file
_SIDECARS = {".aae", ".csv", ".json", ".jsonl", ".md", ".parquet", ".txt", ".xml", ".xmp"}
_MOST_LINKS = 16  # in one path; systems follow 32 or 40

Entry = os.DirEntry[str]


def walk(folder: Path, but: Path | None = None) -> Iterator[Path]:
    """Every image file below `folder` and not below `but`, in order of name."""
    others = []
    for entry in files_below(folder, but):
        if is_image(entry):
            yield Path(entry.path)
        elif _suffix(entry) not in _SIDECARS:
            others.append(entry.path)
    if others:
        note(f"{len(others)} files are not of a picture type and not used, such as {others[0]}.")


def files_below(folder: Path, but: Path | None = None) -> Iterator[Entry]:
    """Links are followed, but no folder is entered twice, however many lead to it."""
    top = folder.resolve()
    visited = {_identity(path) for path in (folder, but) if path and path.exists()}
    # Each open folder's remaining entries, and the targets of the links on the way to it.
    stack = [(iter(entries(folder)), [top])]
    while stack:
        remaining, targets = stack[-1]
        entry = next(remaining, None)
        if entry is None:
            stack.pop()
        elif not _is_folder(entry):
            yield entry
        elif (identity := _identity(entry.path)) not in visited:
            inner: str | Path = entry.path
            if entry.is_symlink():
                target = Path(entry.path).resolve()
                if _is_listed(target, top) or any(t.is_relative_to(target) for t in targets):
                    continue  # it has a path of its own, or it leads back up
                targets = [*targets, target]
                inner = target if len(targets) % _MOST_LINKS == 0 else inner
            visited.add(identity)
            stack.append((iter(entries(inner)), targets))


def entries(folder: str | Path) -> list[Entry]:
    """What is in `folder`, in order of name, without hidden files and systems' clutter."""
    found = (entry for entry in os.scandir(folder) if not is_clutter(entry.name))
    return sorted(found, key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[Path]:
    return [
        folder / entry.name
        for entry in entries(folder)
        if _is_folder(entry)
        and not (entry.is_symlink() and folder.resolve().is_relative_to(Path(entry).resolve()))
    ]


def loose_images(folder: Path) -> list[str]:
    """Those that lie in `folder` itself."""
    return [e.path for e in entries(folder) if _suffix(e) in SUFFIXES and not _is_folder(e)]


def has_images(folder: Path) -> bool:
    return any(_suffix(entry) in SUFFIXES for entry in files_below(folder))


def is_image(entry: Entry) -> bool:
    """Going by its name. A file without a suffix may be one."""
    suffix = _suffix(entry)
    return suffix in SUFFIXES or (not suffix and os.path.isfile(entry))


def is_clutter(name: str) -> bool:
    return name.startswith(_HIDDEN) or name.lower() in _CLUTTER


def _is_listed(path: Path, top: Path) -> bool:
    return path.is_relative_to(top) and not any(map(is_clutter, path.relative_to(top).parts))


def _is_folder(entry: Entry) -> bool:
    # An entry knows its kind without asking the disk, but raises on a link to itself.
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def _identity(path: str | Path) -> tuple[int, int] | str:
    status = os.stat(path)
    # Some network drives number no files.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def _suffix(entry: Entry) -> str:
    return os.path.splitext(entry.name)[1].lower().rstrip(".")
