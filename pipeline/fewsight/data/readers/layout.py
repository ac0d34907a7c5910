"""Find the form in which a folder holds a dataset, and read it."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from fewsight.data.benchmark import Benchmark
from fewsight.data.folders import subfolders
from fewsight.data.matching import match, only_numbers
from fewsight.data.readers import (
    aircraft,
    arrays,
    cars,
    cifar,
    cub,
    inat,
    lists,
    own,
    parquet,
    trees,
)
from fewsight.data.readers.location import Location
from fewsight.data.source import SPLIT_NAMES, SourceClass
from fewsight.data.splits import wrappers
from fewsight.errors import FewsightError, note

Reader = Callable[[Location], list[SourceClass]]  # gives no classes where its form is not there

_OFFICIAL: dict[str, Reader] = {
    "aircraft": aircraft.read,
    "cars": cars.read,
    "cifar": cifar.read,
    "cub": cub.read,
    "inat": inat.read,
}
_GENERAL: list[Reader] = [parquet.read, arrays.read, lists.read]
_WRAPPERS = 4  # folders around the data


class DatasetSource(NamedTuple):
    classes: list[SourceClass]
    box: bool  # whether its images are cropped to their objects
    named: bool


def read_layout(
    root: Path, benchmark: Benchmark, box: bool | None, all_classes: bool
) -> DatasetSource:
    if not root.is_dir():
        remedy = ", or run `fewsight download`" if benchmark.downloads else ""
        raise FewsightError(f"{root} is not a folder. Give the dataset's folder{remedy}.")
    location = Location(root, root, benchmark, benchmark.box if box is None else box, all_classes)
    if not benchmark.name:
        return _read_own(location)
    locations = [location._replace(folder=folder) for folder in _inwards(root, benchmark)]
    classes = _first([_OFFICIAL[benchmark.official]] if benchmark.official else [], locations)
    cropped = location.box
    if not classes:
        classes = _first(_GENERAL, locations) or _first([trees.read], locations[::-1])
        if not classes:
            raise FewsightError(
                f"{root} holds {benchmark.name} in no form that can be read. Unpack any archive, "
                "and point at class folders, file lists, pickles, npz or Parquet files."
            )
        # Whoever divided a copy into splits also cropped it; undivided, it is the release.
        cropped = location.box and (box or all(found.split for found in classes))
        if cropped:
            note("This form has no boxes, so its pictures are taken to be cropped already.")
    classes = match(classes, benchmark, root)
    if benchmark.official == "inat":
        inat.describe(classes, locations)
    for found in classes:
        found.images = found.images[: benchmark.per_class]
    return DatasetSource(classes, cropped, all(found.name for found in classes))


def _read_own(location: Location) -> DatasetSource:
    for folder in wrappers(location.root):
        # Beside class folders, a train.csv or a pickle is more likely a leftover than the dataset.
        readers: list[Reader] = _GENERAL if len(subfolders(folder)) < 2 else [parquet.read]
        if classes := _first(readers, [location._replace(folder=folder)]):
            return DatasetSource(classes, box=False, named=not only_numbers(classes))
    return DatasetSource(own.read(location.root, location.all_classes), box=False, named=True)


def _first(readers: list[Reader], locations: list[Location]) -> list[SourceClass]:
    return next(filter(None, (read(location) for location in locations for read in readers)), [])


def _inwards(folder: Path, benchmark: Benchmark) -> Iterator[Path]:
    """`folder`, and the folders that archives wrap around their data."""
    for _ in range(_WRAPPERS + 1):
        yield folder
        inside = subfolders(folder)
        likely = (
            [f for f in inside if benchmark.is_called(f.name)]
            or [f for f in inside if f.name in ("data", "images")]
            or [f for f in inside if len(inside) == 1 and f.name.lower() not in SPLIT_NAMES]
        )
        if not likely:
            return
        folder = likely[0]
