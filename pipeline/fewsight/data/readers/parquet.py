"""Read Parquet files in the Hugging Face layout: a column of images and a column of labels."""

import json
from bisect import bisect_right
from functools import partial
from itertools import accumulate
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from fewsight.data.columns import candidates
from fewsight.data.folders import subfolders
from fewsight.data.labels import read_group
from fewsight.data.limits import refuse_count, refuse_expansion
from fewsight.data.readers.location import Location, reading
from fewsight.data.readers.spool import Spool
from fewsight.data.source import ImageFile, SourceClass
from fewsight.data.splits import split_kind
from fewsight.errors import FewsightError

_LABEL_COLUMNS = ("label", "fine_label", "labels")


def read(location: Location) -> list[SourceClass]:
    """A hub's train and test files divide images. Unless that is wanted, all are pooled."""
    folders = [location.folder, *subfolders(location.folder)]
    paths = sorted(path for folder in folders for path in folder.glob("[!.]*.parquet"))
    paths = [path for path in paths if path.is_file() and not _lists_paths(path)]
    splits = {path: _split(location.prefix(path)) for path in paths}
    if not location.all_classes or location.benchmark.name or not _divide(set(splits.values())):
        splits = dict.fromkeys(paths, "")
    classes: dict[tuple[str, str], SourceClass] = {}
    spool = Spool()
    for path in paths:
        with reading(path):
            file, prefix = _File(path, spool), location.prefix(path)
            groups = file.read_groups()
            for row, (class_id, label) in enumerate(file.labels()):
                if (key := (class_id, splits[path])) not in classes:
                    classes[key] = SourceClass(class_id, [], split=splits[path], label=label)
                classes[key].images.append(ImageFile(f"{prefix}/{row}", partial(file.get, row)))
                if row in groups:
                    classes[key].groups[f"{prefix}/{row}"] = groups[row]
    if location.benchmark.train_only:
        for found in classes.values():
            found.images = [p for p in found.images if "train" in p.id] or found.images
    return sorted(classes.values(), key=lambda found: found.id)


def _split(name: str) -> str:
    """Of a file such as `data/train-00000-of-00002` or `test/0000`."""
    return next(filter(None, map(split_kind, reversed(name.split("/")))), "")


def _divide(splits: set[str]) -> bool:
    return len(splits) > 1 and "" not in splits


class _File:
    """Classes are spread over all row groups, so each group is unpacked once, when first needed."""

    def __init__(self, path: Path, spool: Spool) -> None:
        self.path, self.spool = path, spool
        self.meta, self.schema = pq.read_metadata(path), pq.read_schema(path)
        groups = [self.meta.row_group(group) for group in range(self.meta.num_row_groups)]
        self.starts = list(accumulate((group.num_rows for group in groups), initial=0))
        refuse_count(path, self.starts[-1])
        refuse_expansion(path, sum(group.total_byte_size for group in groups))
        self.bounds: dict[int, list[int]] = {}
        self.label = next((name for name in _LABEL_COLUMNS if name in self.schema.names), "")
        self.image = next((f.name for f in self.schema if _holds_files(f.type)), "")
        if not self.label or not self.image:
            raise FewsightError(
                f"{path} needs a column of pictures and one named {' or '.join(_LABEL_COLUMNS)}. "
                f"It has {', '.join(self.schema.names)}."
            )

    def labels(self) -> list[tuple[str, int | None]]:
        """Each row's class id, and its number where the file lists names."""
        values = pq.read_table(self.path, columns=[self.label])[self.label].to_pylist()
        if None in values or -1 in values:
            raise FewsightError(
                f"{self.path} has pictures without a label. Move it out of the folder."
            )
        info = json.loads((self.schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
        names = info.get("features", {}).get(self.label, {}).get("names")
        return [(names[value], value) if names else (str(value), None) for value in values]

    def read_groups(self) -> dict[int, str]:
        """The group of each row that has one, from a column that is named as in a label table."""
        if not (indices := candidates(self.schema.names, "group")):
            return {}
        column = pq.read_table(self.path, columns=[self.schema.names[indices[0]]])[0]
        groups = map(read_group, column.to_pylist())
        return {row: group for row, group in enumerate(groups) if group}

    def get(self, row: int) -> bytes:
        group = bisect_right(self.starts, row) - 1
        with self.spool.lock:
            if group not in self.bounds:
                self.bounds[group] = self._unpack(group)
        row -= self.starts[group]
        return self.spool.read(*self.bounds[group][row : row + 2])

    def _unpack(self, group: int) -> list[int]:
        with reading(self.path), pq.ParquetFile(self.path, metadata=self.meta) as file:
            lots = file.iter_batches(64, [group], [self.image], use_threads=False)
            return self.spool.add(
                image or b"" for lot in lots for image in lot[0].field("bytes").to_pylist()
            )


def _lists_paths(path: Path) -> bool:
    """As a table of labels does, beside the image files."""
    with reading(path):
        schema = pq.read_schema(path)
    return bool(candidates(schema.names, "path")) and not any(map(_holds_files, schema.types))


def _holds_files(kind: pa.DataType) -> bool:
    return str(kind).startswith("struct<bytes")
