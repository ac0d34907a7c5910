"""Encoder outputs by content, outside DVC, which deletes a stage's outputs before it reruns it.

One folder per config holds immutable Parquet segments, each named after its own hash. Writers
never touch each other's files, so the store needs no lock, and any file may vanish at any time.
`cache/eviction.py` bounds its size.
"""

import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fewsight.artifacts import Meta, write_json
from fewsight.cache.directory import (
    CONFIG_FILE,
    RECENT_DIRECTORY,
    create_cache_directory,
    share_cache_file,
    share_path,
)
from fewsight.cache.eviction import Evictor
from fewsight.data.dataset import content_key
from fewsight.errors import note
from fewsight.files import replacing
from fewsight.machine import cache_dir

MAX_UNSAVED_ROW_COUNT = 1024  # that outlast a request
_SYNC_INTERVAL = 256  # writes between two comparisons of the index with the files

# A segment, a row of it, and the key's place in another segment, should this one be damaged.
_Address = tuple["_Segment", int, "_Address | None"]


class Store:
    """The rows of one config: everything, but for the input, that decides an encoder's output."""

    def __init__(self, config: Meta) -> None:
        self.config = config
        name = content_key(json.dumps(config, sort_keys=True).encode())
        self.folder = cache_dir() / "store" / name
        self.unsaved: dict[str, bytes] = {}  # rows that could not be written
        self._evictor, self._write_count = Evictor(), 0
        self._scan()

    def __contains__(self, key: str) -> bool:
        return key in self.unsaved or self._address(key) is not None

    def find_missing(self, keys: Collection[str]) -> set[str]:
        """Also marks the rows that are present as used, so that an active lease covers them."""
        for segment in {address[0] for key in keys if (address := self._addresses.get(key))}:
            if not segment.mark_used():
                self._forget_segment(segment.path)
        return {key for key in keys if key not in self}

    def trim_unsaved(self) -> None:
        for key in list(self.unsaved)[:-MAX_UNSAVED_ROW_COUNT]:
            self.unsaved.pop(key, None)

    def add(self, rows: Mapping[str, bytes], *, recent: bool = False) -> None:
        """`recent` rows are kept only until later `recent` ones replace them."""
        if not rows:
            return
        sink = pa.BufferOutputStream()
        table = pa.Table.from_arrays(
            [
                _array(pa.string(), [key.encode() for key in rows]),
                _array(pa.binary(), rows.values()),
            ],
            ["key", "value"],
        )
        pq.write_table(table, sink, compression="none", use_dictionary=False)
        data = sink.getvalue().to_pybytes()
        directory = self.folder / RECENT_DIRECTORY if recent else self.folder
        segment = _Segment(directory / f"{content_key(data)}.parquet", list(rows))
        try:
            self._write(segment.path, data)
        except OSError as error:
            if not self.unsaved:
                note(
                    f"Can't write to the store ({error}), so this work won't be reused. "
                    "Set FEWSIGHT_CACHE_DIR to a folder that you can write to."
                )
            self.unsaved.update(rows)
        else:
            segment.spans = _spans(data, rows.values())
            self._index(segment)
            self._evictor.record_write(segment.path, len(data))
            self._write_count += 1
            if self._write_count % _SYNC_INTERVAL == 0:
                self._forget_evicted_segments()

    def get(self, keys: Sequence[str]) -> list[bytes] | None:
        """The values of `keys`, or None if some are not in the store, or no longer."""
        found = {key: self.unsaved[key] for key in keys if key in self.unsaved}
        wanted: dict[_Segment, dict[str, int]] = defaultdict(dict)
        for key in keys:
            if key not in found and (address := self._address(key)):
                wanted[address[0]][key] = address[1]
        try:
            for segment, rows in wanted.items():
                found.update(zip(rows, segment.read(list(rows.values())), strict=True))
            return [found[key] for key in keys]
        except OSError, KeyError:
            self._scan()  # whatever took one segment has probably taken others
            return None

    def _list_paths(self) -> list[Path]:
        with suppress(OSError):
            directories = self.folder / RECENT_DIRECTORY, self.folder  # the later has priority
            return [path for parent in directories for path in sorted(parent.glob("*.parquet"))]
        return []

    def _scan(self) -> None:
        self._addresses: dict[str, _Address] = {}
        self._segments: dict[Path, _Segment] = {}
        for path in self._list_paths():
            with suppress(OSError, ValueError, KeyError, pa.ArrowException):
                self._index(_Segment(path, _column(path, "key")))

    def _index(self, segment: _Segment) -> None:
        self._forget_segment(segment.path)
        self._segments[segment.path] = segment
        for row, key in enumerate(segment.keys):
            self._addresses[key] = (segment, row, self._addresses.get(key))

    def _forget_segment(self, path: Path) -> None:
        if segment := self._segments.pop(path, None):
            for key in segment.keys:
                if address := _remove_segment(self._addresses.get(key), segment):
                    self._addresses[key] = address
                else:
                    self._addresses.pop(key, None)

    def _forget_evicted_segments(self) -> None:
        """Any process may have evicted them, and the index must not outgrow the files."""
        for path in set(self._segments).difference(self._list_paths()):
            self._forget_segment(path)

    def _address(self, key: str) -> _Address | None:
        address = self._addresses.get(key)
        while address and address[0].spans is None:
            address = address[2]
        return address

    def _write(self, path: Path, data: bytes) -> None:
        if not (config_file := self.folder / CONFIG_FILE).exists():
            with share_cache_file(config_file):
                write_json(config_file, self.config)
        create_cache_directory(path.parent)
        with replacing(path) as scratch:
            scratch.write_bytes(data)
            share_path(scratch)  # before other users can see it


class _Segment:
    """Read whole only once, to check it. After that a row costs the same in any order."""

    def __init__(self, path: Path, keys: list[str]) -> None:
        self.path, self.keys = path, keys

    def mark_used(self) -> bool:
        """Update its time, which pruning and leases go by. Returns whether it still exists."""
        try:
            os.utime(self.path)
        except OSError as error:  # a read-only store is still usable
            return not isinstance(error, FileNotFoundError)
        return True

    @cached_property
    def spans(self) -> np.ndarray | None:
        """(rows, 3): each value's start, size and checksum. None if the file is not intact."""
        try:
            data = self.path.read_bytes()
        except OSError:
            return None
        if content_key(data) != self.path.stem:
            with suppress(OSError):
                self.path.unlink()
            return None
        self.mark_used()
        return _spans(data, _column(pa.BufferReader(data), "value"))

    def read(self, rows: list[int]) -> list[bytes]:
        assert self.spans is not None
        values = []
        with self.path.open("rb") as file:
            for start, size, checksum in self.spans[rows].tolist():
                file.seek(start)
                values.append(file.read(size))
                if crc32(values[-1]) != checksum:
                    raise OSError(f"{self.path} has changed")
        return values


def _remove_segment(address: _Address | None, segment: _Segment) -> _Address | None:
    if address is None:
        return None
    rest = _remove_segment(address[2], segment)
    return rest if address[0] is segment else (address[0], address[1], rest)


def _array(kind: pa.DataType, values: Collection[bytes]) -> pa.Array:
    """`pa.array` would import pandas, which takes longer than encoding an image."""
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    return pa.Array.from_buffers(kind, len(values), buffers)


def _column(source: Path | pa.BufferReader, name: str) -> list[Any]:
    with pq.ParquetFile(source) as file:
        return file.read([name], use_threads=False)[name].to_pylist()


def _spans(data: bytes, values: Iterable[bytes]) -> np.ndarray:
    """Uncompressed, the values lie in the file as they are, in order, each after its length."""
    spans, end = [], 0
    for value in values:
        # Only a page's header breaks the run, and searching is slower than comparing.
        start = end + 4 if data.startswith(value, end + 4) else data.index(value, end)
        spans.append((start, len(value), crc32(value)))
        end = start + len(value)
    return np.array(spans, dtype=np.int64)
