"""Delete from the store. It takes no lock: an encoder that loses a segment makes it again."""

import re
import time
from contextlib import suppress

from fewsight.cache.contents import Entry, config_folders, entries, total
from fewsight.cache.directory import CONFIG_FILE, RECENT_DIRECTORY
from fewsight.errors import FewsightError

STALE_SECONDS = 3600  # a younger scratch file may still have its writer


def prune(unused_days: float | None, size: int | None) -> str:
    """Delete stale scratch files, then the least recently used until both limits are met."""
    found, now = entries(), time.time()
    left = sum(entry.size for entry in found if not entry.is_scratch)
    deleted: list[Entry] = []
    refused: list[Entry] = []
    for entry in found:
        if entry.is_scratch:
            due = now - entry.used > STALE_SECONDS
        else:
            unused = unused_days is not None and now - entry.used > unused_days * 86400
            due = unused or (size is not None and left > size)
        if not due:
            continue
        try:
            entry.path.unlink(missing_ok=True)
        except OSError:
            refused.append(entry)
        else:
            deleted.append(entry)
            left -= 0 if entry.is_scratch else entry.size
    _delete_empty_configs()
    told = f"Deleted {total(deleted)}, which leaves {total(entries())}."
    if refused:
        raise FewsightError(
            f"{told} {total(refused)} more, such as {refused[0].path}, can't be deleted. "
            "Check the permissions, or ask its owner to prune."
        )
    return told


def _delete_empty_configs() -> None:
    for directory in config_folders():
        with suppress(OSError):
            (directory / RECENT_DIRECTORY).rmdir()
        with suppress(OSError):
            if [path.name for path in directory.iterdir()] == [CONFIG_FILE]:
                (directory / CONFIG_FILE).unlink()
                directory.rmdir()


def parse_size(text: str) -> int:
    """Bytes, from such as 500MB, 1.5 G or 2GiB."""
    if not (match := re.fullmatch(r"(\d+\.?\d*) ?(?:([kmgt])(i?)b?|b)", text.strip().lower())):
        raise FewsightError(f"'{text}' is not a size. Give a number and a unit, such as 5GB.")
    number, prefix, binary = match.groups()
    return int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))
