"""Notice that a folder has changed, without reading its files."""

import os
from pathlib import Path


def file_states(root: Path, skip: Path) -> dict[str, int]:
    """For each file below `root`, unless hidden or in `skip`, a number that changes with it.

    Like DVC, this follows links to files, and not links to folders.
    """
    states: dict[str, int] = {}
    skipped = os.path.realpath(skip)
    for parent, folders, files in os.walk(os.path.realpath(root)):
        folders[:] = [f for f in folders if f[0] != "." and os.path.join(parent, f) != skipped]
        paths = (os.path.join(parent, name) for name in files if name[0] != ".")
        states |= {path: _state(path) for path in paths}
    return states


def _state(path: str) -> int:
    try:
        status = os.stat(path)
    except OSError:  # a broken link, or a file that has just gone
        return 0
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
