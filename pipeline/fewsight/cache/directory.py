"""Write to the cache directory so that every user of its group can write there too."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fewsight.machine import cache_dir

CONFIG_FILE = "recipe.json"  # in each config's directory of the store
RECENT_DIRECTORY = "recent"  # beside it, for the segments of small requests


@contextmanager
def share_cache_file(path: Path) -> Iterator[None]:
    """Wrap every write to a `path` in the cache directory. Creates its parent directories."""
    create_cache_directory(path.parent)
    try:
        yield
    finally:
        share_path(path)


def create_cache_directory(directory: Path) -> None:
    """Existing directories are shared too, as an earlier release created some unshared."""
    current = cache_dir()
    current.mkdir(parents=True, exist_ok=True)
    for name in directory.relative_to(current).parts:
        current /= name
        current.mkdir(exist_ok=True)
        share_path(current)


def share_path(path: Path) -> None:
    """Copy the cache directory's group and group permissions, whatever the user's umask."""
    with suppress(OSError):  # only its owner may change a path
        root, status = cache_dir().stat(), path.stat()
        mask = stat.S_IRWXG if stat.S_ISDIR(status.st_mode) else stat.S_IRGRP | stat.S_IWGRP
        if status.st_gid != root.st_gid and root.st_mode & stat.S_IWGRP:
            os.chown(path, -1, root.st_gid)
        if missing := root.st_mode & mask & ~status.st_mode:
            path.chmod(status.st_mode | missing)
