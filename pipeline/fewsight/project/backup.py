"""Backups of the files that a command is about to rewrite."""

import shutil
from itertools import count
from pathlib import Path


def back_up(path: Path, suffix: str = ".before-upgrade") -> Path:
    """Copy `path`, with its permissions, to the first free name of NAME+suffix, NAME+suffix.2..."""
    for number in count(1):
        backup = path.with_name(path.name + suffix + (f".{number}" if number > 1 else ""))
        try:
            backup.touch(0o600, exist_ok=False)  # private until it has the permissions of `path`
            break
        except FileExistsError:
            continue
    try:
        shutil.copy(path, backup)
    except BaseException:
        backup.unlink()  # a truncated copy would pass for a backup
        raise
    return backup
