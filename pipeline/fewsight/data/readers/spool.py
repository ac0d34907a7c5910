"""A temporary file for what is packed in one order and needed in another."""

import tempfile
import weakref
from collections.abc import Iterable
from threading import RLock

from fewsight.data.source import SourceError


class Spool:
    """Unpacking once onto the disk keeps both time linear and memory small."""

    def __init__(self) -> None:
        self.lock = RLock()  # also for threads to wait while one of them unpacks
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, pieces: Iterable[bytes]) -> list[int]:
        """Where each piece starts, and where the last one ends."""
        with self.lock:
            bounds = [self._file.seek(0, 2)]
            for piece in pieces:
                try:
                    bounds.append(bounds[-1] + self._file.write(piece))
                    self._file.flush()
                except OSError as error:
                    raise SourceError(
                        f"Can't unpack into {tempfile.gettempdir()} ({error.strerror}). "
                        "Set TMPDIR to a folder with room for the dataset."
                    ) from error
            return bounds

    def read(self, start: int, end: int) -> bytes:
        with self.lock:
            self._file.seek(start)
            return self._file.read(end - start)
