"""What is in the cache folder. Files are known by their names, since it may hold others' too."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate
from tqdm import tqdm

from fewsight.artifacts import read_json
from fewsight.cache.directory import CONFIG_FILE, RECENT_DIRECTORY
from fewsight.errors import FewsightError
from fewsight.machine import cache_dir

_HASH = "[0-9a-f]{32}"
_FOLDER = re.compile(_HASH)
_FILE = re.compile(rf"{_HASH}\.(parquet|safetensors)|\.{_HASH}\.tmp")


class Entry(NamedTuple):
    """A segment, a training checkpoint, a compiled graph, or the scratch file of one."""

    used: float  # when last, as a timestamp
    size: int
    path: Path

    @property
    def is_scratch(self) -> bool:
        return self.path.suffix == ".tmp"


def config_folders() -> list[Path]:
    return [path for path in cache_dir().glob("store/*") if _FOLDER.fullmatch(path.name)]


def entries() -> list[Entry]:
    """The least recently used first."""
    others = list_entries(cache_dir() / "training", cache_dir() / "graphs")
    return sorted(list_store_entries() + others)


def list_store_entries() -> list[Entry]:
    directories = config_folders()
    return list_entries(*directories, *(path / RECENT_DIRECTORY for path in directories))


def list_entries(*directories: Path) -> list[Entry]:
    """The least recently used first."""
    found = []
    for directory in directories:
        for path in directory.glob("*"):
            if _FILE.fullmatch(path.name):
                with suppress(OSError):  # renamed or pruned by another run
                    status = path.stat()
                    found.append(Entry(status.st_mtime, status.st_size, path))
    return sorted(found)


def describe() -> str:
    """A line for each config, the largest first."""
    everything = entries()
    by_folder = defaultdict(list)
    for entry in everything:
        parent = entry.path.parent
        by_folder[parent.parent if parent.name == RECENT_DIRECTORY else parent].append(entry)
    rows = [
        [*read_config_summary(folder), total(group), date.fromtimestamp(group[-1].used)]
        for folder, group in sorted(by_folder.items(), key=lambda item: -_bytes(item[1]))
    ]
    header = ["task", "model", "revision", "precision", "size", "last used"]
    table = f"\n\n{tabulate(rows, header, disable_numparse=True)}" if rows else ""
    return f"{cache_dir()} holds {total(everything)}.{table}"


def total(group: Iterable[Entry]) -> str:
    size = _bytes(group)
    return tqdm.format_sizeof(size, "B") if size >= 1000 else f"{size}B"


def _bytes(group: Iterable[Entry]) -> int:
    return sum(entry.size for entry in group)


def read_config_summary(folder: Path) -> list[str]:
    """The task, model, revision and precision."""
    if folder.name == "training":
        return ["training", "(unfinished runs)", "", ""]
    if folder.name == "graphs":
        return ["graphs", "(compiled models)", "", ""]
    try:
        config = read_json(folder / CONFIG_FILE)
        return [config["task"], config["model"], config["revision"][:8], config["precision"]]
    except FewsightError, KeyError:
        return ["unknown", "", "", ""]
