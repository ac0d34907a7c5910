"""Keep the store within its limits. Compiled graphs and training checkpoints are not part of it."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from fewsight.cache.contents import Entry, list_entries, list_store_entries, read_config_summary
from fewsight.cache.directory import RECENT_DIRECTORY
from fewsight.cache.leases import find_oldest_lease_start
from fewsight.cache.prune import parse_size
from fewsight.errors import FewsightError

DEFAULT_SIZE = "10GB"
MAX_FILE_COUNT = 10_000
MAX_RECENT_FILE_COUNT = 128  # for each config
_CHECK_DIVISOR = 50  # a check lists the whole store, so it runs once per this share of a limit


class Evictor:
    """Checks the limits at a writer's first write, and then after each 2% of either."""

    def __init__(self) -> None:
        self._max_size = get_max_size()
        self._usage_since_check = 1.0

    def record_write(self, path: Path, size: int) -> None:
        self._usage_since_check += size / max(self._max_size, 1)
        if path.parent.name == RECENT_DIRECTORY:
            for entry in list_entries(path.parent)[:-MAX_RECENT_FILE_COUNT]:
                if entry.path != path:
                    _delete_entry(entry)
        else:
            self._usage_since_check += 1 / MAX_FILE_COUNT
        if self._usage_since_check >= 1 / _CHECK_DIVISOR:
            self._usage_since_check = 0.0
            evict_segments(self._max_size)


def get_max_size() -> int:
    try:
        return parse_size(os.environ.get("FEWSIGHT_STORE_SIZE") or DEFAULT_SIZE)
    except FewsightError as error:
        raise FewsightError(f"FEWSIGHT_STORE_SIZE: {error}") from None


def evict_segments(max_size: int) -> None:
    """Small requests' rows go first and captions last, and the least recently used of each."""
    entries = list_store_entries()
    size, file_count = sum(entry.size for entry in entries), len(entries)
    if size <= max_size and file_count <= MAX_FILE_COUNT:
        return
    lease_start, get_rank = find_oldest_lease_start(), cache(_get_rank)
    for entry in sorted(entries, key=lambda entry: (get_rank(entry.path.parent), entry.used)):
        if size <= max_size and file_count <= MAX_FILE_COUNT:
            break
        if entry.used < lease_start and _delete_entry(entry):
            size, file_count = size - entry.size, file_count - 1


def _get_rank(directory: Path) -> int:
    if directory.name == RECENT_DIRECTORY:
        return 0
    return 2 if read_config_summary(directory)[0] == "caption" else 1


def _delete_entry(entry: Entry) -> bool:
    with suppress(OSError):
        entry.path.unlink(missing_ok=True)
        return True
    return False
