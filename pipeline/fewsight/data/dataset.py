"""The one dataset format: a table of classes, a table of images, and shards of image files."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fewsight.artifacts import Meta, read_table, write_table
from fewsight.data.decoding import each
from fewsight.data.images import pixels

SHARD_BYTES = 64 * 2**20
GROUPS_FILE = "groups.parquet"

Packed = tuple[str, str, bytes, str]  # an image's id, class id, file, and the hash of its pixels


class Class(NamedTuple):
    id: str
    name: str
    split: str


class Split(NamedTuple):
    classes: list[Class]
    ids: list[str]  # of the images
    rows: np.ndarray  # (images,) into the dataset
    labels: np.ndarray  # (images,) into `classes`
    groups: np.ndarray | None = None  # (images,) numbers; None if no two images share a group


def content_key(data: bytes) -> str:
    """What the store knows an input by: its content, never its name or label."""
    return hashlib.sha256(data).hexdigest()[:32]


def write_images(folder: Path, images: Iterable[Packed]) -> None:
    """Pack images into a few shards: DVC is slow on many small files."""
    index: dict[str, list[object]] = {"id": [], "class_id": [], "key": [], "look": [], "shard": []}
    for shard, pack in enumerate(_packs(images)):
        ids, class_ids, files, pixel_hashes = zip(*pack, strict=True)
        write_table(_shard_path(folder, shard), {"id": ids, "file": files})
        index["id"] += ids
        index["class_id"] += class_ids
        index["key"] += map(content_key, files)
        index["look"] += pixel_hashes
        index["shard"] += [shard] * len(pack)
    write_table(folder / "images/index.parquet", index)


def write_classes(folder: Path, classes: Sequence[Class], about: Meta | None = None) -> None:
    columns = {field: [getattr(c, field) for c in classes] for field in Class._fields}
    write_table(folder / "classes.parquet", columns, about)


def write_test_ids(folder: Path, ids: Sequence[str]) -> None:
    write_table(folder / "test.parquet", {"id": ids})


def write_groups(folder: Path, groups: Mapping[str, str]) -> None:
    """Store the groups of several images, by image id. Without any, there is no file.

    They are outside `images/`, so that a change to them reruns no encoder.
    """
    path, sizes = folder / GROUPS_FILE, Counter(groups.values())
    path.unlink(missing_ok=True)
    if ids := [image_id for image_id, group in groups.items() if sizes[group] > 1]:
        write_table(path, {"id": ids, "group": [groups[image_id] for image_id in ids]})


def read_classes(folder: Path) -> list[Class]:
    return [Class(**row) for row in read_table(folder / "classes.parquet")[0].to_pylist()]


class Dataset:
    """A prepared dataset. Image files are read on demand, a shard at a time."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        columns = ["id", "class_id", "key", "shard"]
        index = read_table(folder / "images/index.parquet", columns)[0].to_pydict()
        self.ids: list[str] = index["id"]
        self.class_ids: list[str] = index["class_id"]
        self.keys: list[str] = index["key"]
        self._shards: list[int] = index["shard"]

    @cached_property
    def classes(self) -> list[Class]:
        return read_classes(self.folder)

    @cached_property
    def about(self) -> Meta:
        """Its `benchmark`, its `departures` from that, and whether its classes are `named`."""
        stored = read_table(self.folder / "classes.parquet")[1]
        return {"benchmark": None, "departures": [], "named": True} | stored

    def departures(self, *splits: str) -> list[str]:
        """How `splits`, or all of them, differ from the benchmark's."""
        found = self.about["departures"]
        return [text for split, text in found if not splits or split in ("", *splits)]

    def split(self, name: str) -> Split:
        classes = [c for c in self.classes if c.split == name]
        label_of = {c.id: label for label, c in enumerate(classes)}
        labels = np.array([label_of.get(class_id, -1) for class_id in self.class_ids])
        rows = np.flatnonzero(labels >= 0)
        ids = [self.ids[row] for row in rows]
        numbers: dict[str, int] = {}
        groups = [numbers.setdefault(self._groups.get(x, x), len(numbers)) for x in ids]
        has_groups = len(numbers) < len(ids)
        return Split(classes, ids, rows, labels[rows], np.array(groups) if has_groups else None)

    @cached_property
    def _groups(self) -> dict[str, str]:
        if not (path := self.folder / GROUPS_FILE).exists():
            return {}
        columns = read_table(path)[0].to_pydict()
        return dict(zip(columns["id"], columns["group"], strict=True))

    def is_test(self, split: Split) -> np.ndarray:
        """(images,): whether each is a query when all classes are scored at once."""
        return np.array([name in self._test_ids for name in split.ids], dtype=bool)

    @cached_property
    def _test_ids(self) -> set[str]:
        path = self.folder / "test.parquet"
        return set(read_table(path)[0]["id"].to_pylist()) if path.exists() else set()

    def pixel_hashes(self, split: str) -> list[str]:
        """Per image of a split, a hash that is equal for equal pixels in any kind of file."""
        table = read_table(self.folder / "images/index.parquet", ["look"])[0]
        return list(table["look"].take(self.split(split).rows).to_pylist())

    def digest(self) -> str:
        """A short hash of the images and their groups, and their classes' names and splits."""
        facts = [
            self.keys,
            self.class_ids,
            self.classes,
            *sorted(self._test_ids),
            *self._groups.items(),
        ]
        return content_key(repr(facts).encode())[:8]

    def files(self, rows: Iterable[int]) -> Iterator[bytes]:
        """The image files of `rows`. Ascending rows read each shard once."""
        for shard, group in groupby(rows, self._shards.__getitem__):
            table = read_table(_shard_path(self.folder, shard))[0]
            positions = {name: n for n, name in enumerate(table["id"].to_pylist())}
            files = table["file"]
            yield from (files[positions[self.ids[row]]].as_py() for row in group)

    def pixels(self, rows: np.ndarray, size: int | tuple[int, int], *form: Any) -> np.ndarray:
        """The images of `rows` as bytes (images, 3, height, width). `form` is as for `pixels`."""
        size = (size, size) if isinstance(size, int) else size
        stack = np.empty((len(rows), 3, *size), dtype=np.uint8)
        order = np.argsort(rows)
        decoded = each(lambda file: pixels(file, size, *form), self.files(rows[order]))
        for position, image in zip(order, decoded, strict=True):
            stack[position] = image
        return stack


def _shard_path(folder: Path, shard: int) -> Path:
    return folder / f"images/shard-{shard:05}.parquet"


def _packs(images: Iterable[Packed]) -> Iterator[list[Packed]]:
    pack, size = [], 0
    for image in images:
        pack.append(image)
        size += len(image[2])
        if size >= SHARD_BYTES:
            yield pack
            pack, size = [], 0
    if pack:
        yield pack
