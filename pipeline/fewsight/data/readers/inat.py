"""Read iNaturalist 2017, whose annotations also name and group meta-iNat's species."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from fewsight.data.readers.location import Location, reading
from fewsight.data.readers.pixels import resized
from fewsight.data.source import SourceClass, gather, image_file
from fewsight.errors import FewsightError

_ANNOTATIONS = "train_2017_bboxes.json"
_SIZE = 84  # the benchmark shrinks whole images; boxes only decide which belong to it


def read(location: Location) -> list[SourceClass]:
    index = location.folder / _ANNOTATIONS
    if not (location.folder / "train_val_images").is_dir():
        return []
    if not index.is_file():
        raise FewsightError(f"{index} is missing. Unpack train_2017_bboxes.zip there.")
    species = {row.id for row in location.benchmark.listed}
    with reading(index):
        content = json.loads(index.read_bytes())
        files = {image["id"]: image["file_name"] for image in content["images"]}
        boxed = {
            (files[box["image_id"]], str(box["category_id"])) for box in content["annotations"]
        }
        paths = [
            (location.folder / file, label) for file, label in sorted(boxed) if label in species
        ]
    return gather(
        (label, "", image_file(path, location.root)._replace(read=partial(resized, path, _SIZE)))
        for path, label in paths
    )


def describe(classes: Sequence[SourceClass], locations: Sequence[Location]) -> None:
    """Give the species their Latin names and tiered splits, where the annotations are at hand."""
    benchmark = locations[0].benchmark
    index = next(
        filter(Path.is_file, (location.folder / _ANNOTATIONS for location in locations)), None
    )
    # Labels outside the list count in some other way, and would get wrong names.
    if index and {found.id for found in classes} <= {row.id for row in benchmark.listed}:
        with reading(index):
            species = {
                str(kind["id"]): kind for kind in json.loads(index.read_bytes())["categories"]
            }
            for found in classes:
                found.name = species[found.id]["name"]
                if benchmark.novel_groups:
                    group = species[found.id]["supercategory"]
                    split = "novel" if group in benchmark.novel_groups else "base"
                    if found.split not in ("", split):
                        raise FewsightError(
                            f"{found.name} is {found.split} in this copy, but {split} in "
                            f"{benchmark.name}. Choose the benchmark that the copy was made for."
                        )
                    found.split = split
    if not all(found.split for found in classes):
        raise FewsightError(
            f"{benchmark.name} is split by the groups in {_ANNOTATIONS}. "
            f"Put that file in {locations[0].root}."
        )
