"""A lease protects from eviction every segment that is used or written after it starts.

It is a locked file, so it ends with its process, even after a kill.
"""

import math
import os
import sys
import time
import uuid
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

from fewsight.cache.directory import share_cache_file
from fewsight.machine import cache_dir

_GRACE_SECONDS = 60  # an unlocked file this young may be about to be locked


class Lease:
    """Ends with its `with` block, or else when it is collected or the process exits."""

    def __init__(self) -> None:
        path, file = cache_dir() / "leases" / f"{uuid.uuid4().hex}.lease", None
        with suppress(OSError), share_cache_file(path):  # as in a read-only cache directory
            file = path.open("wb")
            _lock_file(file, exclusive=True)
        self._release = weakref.finalize(self, _delete_lease, path, file, os.getpid())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._release()


def find_oldest_lease_start() -> float:
    """A timestamp, or infinity if no lease is active. Deletes the leases of killed processes."""
    oldest = math.inf
    for path in cache_dir().glob("leases/*.lease"):
        with suppress(OSError):  # it ended meanwhile
            start = path.stat().st_mtime
            if time.time() - start < _GRACE_SECONDS or _is_locked(path):
                oldest = min(oldest, start)
            else:
                path.unlink()
    return oldest


def _is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            _lock_file(file, exclusive=False)
    except OSError:  # also if it can't be tested: eviction must not guess
        return True
    return False


def _lock_file(file: IO[bytes], *, exclusive: bool) -> None:
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)


def _delete_lease(path: Path, file: IO[bytes] | None, owner_pid: int) -> None:
    with suppress(OSError):
        if file:
            file.close()
        if os.getpid() == owner_pid:  # not in a forked child
            path.unlink()
