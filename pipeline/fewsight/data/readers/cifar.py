"""Read CIFAR-100's Python release. The few-shot benchmarks pool its train and test files."""

from collections.abc import Iterator
from functools import partial

from fewsight.data.readers import pickles
from fewsight.data.readers.location import Location, reading
from fewsight.data.readers.pixels import from_array
from fewsight.data.source import ImageFile, SourceClass, gather


def read(location: Location) -> list[SourceClass]:
    return gather(_rows(location)) if (location.folder / "meta").is_file() else []


def _rows(location: Location) -> Iterator[tuple[str, str, ImageFile]]:
    meta = location.folder / "meta"
    with reading(meta):
        names = dict(enumerate(map(pickles.text, pickles.load(meta)["fine_label_names"])))
    for path in (location.folder / "test", location.folder / "train"):
        with reading(path):
            content, prefix = pickles.load(path), location.prefix(path)
            labels = content["fine_labels"]
            images = content["data"].reshape(len(labels), 3, 32, 32).transpose(0, 2, 3, 1)
            for row, label in enumerate(labels):
                image = ImageFile(f"{prefix}/{row}", partial(from_array, images, row))
                yield names[int(label)], "", image
