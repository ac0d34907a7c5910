"""Replace files atomically, and remove the temporary files of killed processes."""

import errno
import hashlib
import os
import platform
import re
import secrets
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zlib import crc32

_DISK_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_TEMPORARY_NAME = re.compile(r"\.(?P<host>[0-9a-f]{8})(?P<pid>[0-9a-f]{8})[0-9a-f]{16}\.tmp")
_STALE_SECONDS = 24 * 3600  # for a file whose writer ran on another host


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success, so a crash leaves the old file.

    The new file keeps the permissions of the old one.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = make_temporary_path(path.parent)
    old_status = path.stat() if path.is_file() else None
    try:
        if old_status:  # private while it is written, since the old file may be
            temporary_path.touch(0o600)
        yield temporary_path
        if old_status:
            copy_permissions(old_status, temporary_path)
        temporary_path.replace(path)
    except OSError as error:
        if error.errno not in _DISK_FULL_ERRORS:
            raise
        cause = os.strerror(error.errno)  # the error names no file, or only the temporary one
        raise OSError(f"Can't write {path}: {cause}. Make room, and run again.") from error
    finally:
        temporary_path.unlink(missing_ok=True)


def copy_permissions(status: os.stat_result, path: Path) -> None:
    """Give `path` the group, owner and mode in `status`, where the user and file system may."""
    for owner, group in [(-1, status.st_gid), (status.st_uid, -1)]:
        with suppress(OSError):
            os.chown(path, owner, group)
    with suppress(OSError):
        path.chmod(stat.S_IMODE(status.st_mode))


def make_temporary_path(directory: Path) -> Path:
    """Return an unused hidden path whose name identifies this process."""
    return directory / f".{_get_host_id()}{os.getpid():08x}{secrets.token_hex(8)}.tmp"


def remove_stale_temporary_files(directory: Path) -> None:
    """Delete the temporary files and directories in `directory` whose writer has died."""
    for path in directory.glob(".*.tmp"):
        with suppress(OSError):  # finished meanwhile, or another user's
            if _is_stale(path):
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network drives can't
            raise
    finally:
        os.close(descriptor)


def hash_file(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_stale(path: Path) -> bool:
    if not (match := _TEMPORARY_NAME.fullmatch(path.name)):
        return False
    if match["host"] != _get_host_id():
        return time.time() - path.stat().st_mtime > _STALE_SECONDS
    try:
        os.kill(int(match["pid"], 16), 0)  # signal 0 only tests whether the process exists
    except ProcessLookupError:
        return True
    return False


def _get_host_id() -> str:
    return f"{crc32(platform.node().encode()):08x}"
