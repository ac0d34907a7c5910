"""Read file lists: a CSV or JSON file for each split, which names images and their classes."""

import json
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fewsight.data.folders import entries
from fewsight.data.label_table import AUTHOR_COLUMNS, find_row_authors
from fewsight.data.labels import read_group
from fewsight.data.provenance import MAYBE_PREDICTED
from fewsight.data.readers.location import Location, reading
from fewsight.data.source import SPLIT_NAMES, ImageFile, SourceClass, gather, image_file
from fewsight.data.tables import read_table, same_text
from fewsight.errors import FewsightError


class _Row(NamedTuple):
    file: str
    label: str
    group: str = ""
    labelled_by: str = ""


def read(location: Location) -> list[SourceClass]:
    below = location.folder / "split"  # as FEAT has them
    folders = [location.folder, below] if below.is_dir() else [location.folder]
    files = [Path(entry) for folder in folders for entry in entries(folder) if entry.is_file()]
    files = [path for path in files if path.stem.lower() in SPLIT_NAMES]
    # Chen's code makes its JSON files from the CSV files beside them.
    for suffix, read_list in [(".json", _json), (".csv", _csv)]:
        if lists := [path for path in files if path.suffix.lower() == suffix]:
            rows, groups, predicted_ids = [], dict[str, str](), set[str]()
            for path in lists:
                listed = read_list(path)
                for row, image in zip(listed, _located(listed, path, location), strict=True):
                    rows.append((row.label, SPLIT_NAMES[path.stem.lower()], image))
                    groups |= {image.id: row.group} if row.group else {}
                    predicted_ids |= {image.id} if row.labelled_by in MAYBE_PREDICTED else set()
            classes = gather(rows, shared=not location.benchmark.name)
            for found in classes:
                found.groups = groups
                found.predicted_ids = [x.id for x in found.images if x.id in predicted_ids]
            return classes
    return []


def _csv(path: Path) -> list[_Row]:
    # FEAT's lists of CUB end in 28 attributes.
    table = read_table(path, ["path", "label"], ["group", *AUTHOR_COLUMNS], runs_on="concept_label")
    rows = table.records(["path", "label"], ["group"])
    authors = find_row_authors(table, [same_text(row["label"]) for row in rows])
    return [
        _Row(row["path"], row["label"], read_group(row["group"]), author)
        for row, author in zip(rows, authors, strict=True)
    ]


def _json(path: Path) -> list[_Row]:
    with reading(path):
        content = json.loads(path.read_bytes())
        names = dict(enumerate(content["label_names"]))
        pairs = zip(content["image_names"], content["image_labels"], strict=True)
        return [_Row(str(file), str(names[label])) for file, label in pairs]


class _Way(NamedTuple):
    """Where a list's images may be."""

    folder: Path
    nested: bool  # in class folders
    parts: int  # how many of a listed path's last parts to keep

    def path(self, file: PurePosixPath, label: str) -> Path:
        return self.folder.joinpath(label if self.nested else "", *file.parts[-self.parts :])


def _located(rows: list[_Row], source: Path, location: Location) -> Iterator[ImageFile]:
    """Lists hold bare names, or the paths of another machine. A row that is found tells which."""
    if not rows:
        return  # as for a benchmark without validation classes
    files = [(PurePosixPath(file.replace("\\", "/")), label) for file, label, *_ in rows]
    ways = [
        _Way(location.folder / name, nested, parts)
        for parts in range(len(files[0][0].parts), 0, -1)
        for name in ("", "images", source.stem, "train")
        for nested in (True, False)
    ]
    # The path as written comes last: DVC sees only the images inside the dataset's folder.
    ways.sort(key=lambda way: way.path(*files[0]) == Path(files[0][0]))
    samples = files[:: len(files) // 10 + 1]
    way = next((way for file in samples for way in ways if way.path(*file).is_file()), None)
    if not way:
        raise FewsightError(
            f"{source} lists pictures, such as '{rows[0][0]}', that are not in {location.folder}. "
            "Put them in a folder named images there, with or without class folders."
        )
    for file, label in files:
        yield image_file(way.path(file, label), location.root)
