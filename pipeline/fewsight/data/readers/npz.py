"""Read images from npz files a row at a time: tieredImageNet's largest is 9.5 GB."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from fewsight.data.limits import refuse_count, refuse_expansion
from fewsight.data.readers.location import reading
from fewsight.data.readers.spool import Spool


class Rows:
    """One array of an npz file, unpacked onto the disk."""

    def __init__(self, path: Path, key: str) -> None:
        with _opened(path, key) as (member, shape, dtype):
            self.count, self.shape, self.dtype = shape[0], shape[1:], dtype
            self.size = math.prod(self.shape) * dtype.itemsize
            self.spool = Spool()
            if self.spool.add(iter(partial(member.read, 2**22), b""))[-1] < self.count * self.size:
                raise EOFError("it ends early")

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, row: int) -> np.ndarray:
        data = self.spool.read(row * self.size, (row + 1) * self.size)
        return np.frombuffer(data, self.dtype).reshape(self.shape)


def read_vector(path: Path, key: str) -> np.ndarray:
    with _opened(path, key) as (member, shape, dtype):
        return np.frombuffer(member.read(), dtype).reshape(shape[0])


@contextmanager
def _opened(path: Path, key: str) -> Iterator[tuple[IO[bytes], tuple[int, ...], np.dtype]]:
    """An array's bytes, shape and type. `np.load` would allocate whatever a header claims."""
    with reading(path), zipfile.ZipFile(path) as archive:
        refuse_expansion(path, sum(member.file_size for member in archive.infolist()))
        with archive.open(f"{key}.npy") as member:
            first = npy.read_magic(member) == (1, 0)
            header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
            shape, fortran, dtype = header(member)
            if fortran or dtype.hasobject:
                raise TypeError(f"'{key}' is not a plain array in row order")
            refuse_count(path, shape[0])
            yield member, shape, dtype
