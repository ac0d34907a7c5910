"""Remember which files `predict` and `export` wrote, so that they replace none with someone's work.

The records are in the cache folder, and leave users' folders clean. Without its record, a file
counts as the user's.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fewsight.cache.directory import share_cache_file
from fewsight.errors import FewsightError, note
from fewsight.files import hash_file, remove_stale_temporary_files, replacing
from fewsight.machine import cache_dir


class Record:
    """Entries about one output file or folder. Adding to them is cheap, and outlasts a kill."""

    def __init__(self, output: Path) -> None:
        name = hashlib.sha256(os.fsencode(os.path.realpath(output))).hexdigest()
        self._output, self._file = output, cache_dir() / "outputs" / f"{name}.jsonl"
        self._writable = True

    def read(self) -> list[list[str]]:
        try:
            lines = self._file.read_text("ascii").split("\n")[:-1]  # the last may be cut short
            return list(map(json.loads, lines))
        except OSError, ValueError:
            return []

    def write(self, entries: Iterable[Sequence[str]], *, append: bool = False) -> None:
        if not self._writable:
            return
        try:
            mode = "a" if append else "w"
            with share_cache_file(self._file), self._file.open(mode, encoding="ascii") as file:
                file.writelines(json.dumps(entry) + "\n" for entry in entries)
        except OSError as error:
            self._writable = False
            note(
                f"Can't write to {self._file.parent} ({error.strerror}), so a later run will take "
                f"{self._output} for your own work. Set FEWSIGHT_CACHE_DIR to another folder."
            )


def refuse_overwrite(path: Path, *, force: bool) -> None:
    """Only an empty file or an unedited output may be replaced."""
    if not os.path.exists(path):
        return
    if not path.is_file():
        raise FewsightError(f"{path} is a folder, a pipe or a device. Choose another name.")
    if force or not path.stat().st_size:
        return
    written = Record(path).read()
    if not written or [hash_file(path)] not in written:
        cause = "was edited after fewsight wrote it" if written else "exists, and may be your work"
        raise FewsightError(f"{path} {cause}. Choose another name, or pass --force to replace it.")


@contextmanager
def replacing_own(path: Path, *, force: bool) -> Iterator[Path]:
    """Like `replacing`, and checks last of all, since the file may be edited during a long run."""
    remove_stale_temporary_files(path.resolve().parent)
    with replacing(path.resolve() if path.is_symlink() else path) as scratch:
        yield scratch
        written = hash_file(scratch)
        refuse_overwrite(path, force=force)
    Record(path).write([[written]])
