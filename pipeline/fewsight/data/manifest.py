"""The record of who labelled each file in a class directory that fewsight wrote.

It is a hidden JSON Lines file in the class directory, so it moves and is copied with it. Each copy
also carries its own entry as an extended attribute, for when it is moved out alone.
"""

import json
import os
import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import unquote

from fewsight.data.folders import is_clutter
from fewsight.errors import FewsightError
from fewsight.files import hash_file
from fewsight.machine import cache_dir
from fewsight.overwrite import Record

# The subdirectories of an export from the labelling page, each of which holds class directories.
BY_PERSON, ACCEPTED, TO_REVIEW = "by-person", "by-model-accepted", "by-model-to-review"
EXPORT_PARTS = (BY_PERSON, ACCEPTED, TO_REVIEW)

_PREFIX = ".fewsight-labels-"  # before a random suffix, so that merged directories keep both files
_ATTRIBUTE = "user.fewsight.label"


class ManifestEntry(NamedTuple):
    name: str
    source_name: str  # before any number was added to it
    key: str  # of the content
    link: str  # the target of a symbolic link; "" for a copy
    label: str
    labelled_by: str
    group: str = ""
    state: Literal["present", "moved_by_user", "removed"] = "present"


def read_manifest(directory: Path) -> list[ManifestEntry]:
    """Return the latest entry for each name and key that was sorted into `directory`."""
    paths = _list_manifests(directory)
    entries = [entry for path in paths for entry in _parse_manifest(path)]
    latest = {(e.name, e.key): e for e in (entries if paths else _read_format_2(directory))}
    return [entry for entry in latest.values() if entry.state != "removed"]


def has_manifest(directory: Path) -> bool:
    return bool(_list_manifests(directory))


def open_manifest(directory: Path) -> Path:
    """Return the manifest to append to. A new one starts with the entries of format 2."""
    if paths := _list_manifests(directory):
        return paths[-1]
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{_PREFIX}{secrets.token_hex(4)}.jsonl"
    append_entries(path, _read_format_2(directory))
    # Whoever may add files to the directory must be able to record them.
    with suppress(OSError):
        path.chmod(directory.stat().st_mode & 0o666)
    return path


def append_entries(manifest: Path, entries: Iterable[ManifestEntry]) -> None:
    # The leading newline ends a line that a full disk has truncated.
    with manifest.open("a", encoding="ascii") as file:
        file.write("".join(f"\n{json.dumps(entry._asdict())}" for entry in entries))


def write_attribute(path: Path, entry: ManifestEntry) -> None:
    with suppress(OSError, AttributeError):  # not every file system or platform has them
        os.setxattr(path, _ATTRIBUTE, json.dumps(entry._asdict()).encode(), follow_symlinks=False)


def read_attribute(path: Path) -> ManifestEntry | None:
    """Return the entry that `path` carries, unless its content has been overwritten since."""
    with suppress(OSError, AttributeError, TypeError, ValueError):
        entry = ManifestEntry(**json.loads(os.getxattr(path, _ATTRIBUTE)))
        return entry if entry.key == compute_key(path) else None
    return None


def compute_key(path: Path) -> str:
    """Return the `content_key` of a file without holding it in memory."""
    return hash_file(path)[:32]


def encode_label(label: str) -> str:
    """Return the name of the class directory of `label`, which may be any text, such as `../x`."""
    name = re.sub(r"[/\\\x00-\x1f]|%(?=[0-9A-F]{2})", lambda match: _escape(match[0]), label)
    return _escape(name[0]) + name[1:] if is_clutter(name) or name in EXPORT_PARTS else name


def decode_label(directory_name: str) -> str:
    """Invert `encode_label`. A name that it can't have produced is the label as it is."""
    label = unquote(directory_name)
    return label if encode_label(label) == directory_name else directory_name


def _escape(character: str) -> str:
    return "".join(f"%{byte:02X}" for byte in character.encode())


def _list_manifests(directory: Path) -> list[Path]:
    return sorted(directory.glob(f"{_PREFIX}*.jsonl"))


def _parse_manifest(path: Path) -> list[ManifestEntry]:
    try:
        lines = path.read_text("ascii").splitlines()
        # An entry is written before its file, so a truncated one describes no file.
        complete = (line for line in lines if line.endswith("}") or line[:1] not in "{")
        return [ManifestEntry(**json.loads(line)) for line in complete]
    except TypeError, ValueError:
        raise FewsightError(
            f"{path} is damaged, so the predictions in its directory can't be told from a "
            "person's labels. Restore it, or delete it after checking every label there."
        ) from None


def _read_format_2(directory: Path) -> list[ManifestEntry]:
    """Format 2 kept one record for all class directories in the cache, by their parent's path."""
    entries: dict[str, ManifestEntry] = {}
    record = _read_cached_record(directory.parent.absolute(), cache_dir())
    for class_name, rows in record.items():
        is_renamed = not (directory.parent / class_name).exists()
        if class_name != directory.name and not is_renamed:
            continue
        for name, source_name, digest, link, labelled_by in rows:
            if not digest:
                entries.pop(name, None)
            elif not is_renamed or (directory / name).exists():
                label = decode_label(class_name)
                entries[name] = ManifestEntry(
                    name, source_name, digest[:32], link, label, labelled_by
                )
    return list(entries.values())


@lru_cache(1)  # the class directories of one parent are read in turn
def _read_cached_record(root: Path, _cache_directory: Path) -> dict[str, list[list[str]]]:
    by_class: dict[str, list[list[str]]] = {}
    for class_name, *fields in Record(root).read():
        if class_name and len(fields) == 5:
            by_class.setdefault(class_name, []).append(fields)
    return by_class
