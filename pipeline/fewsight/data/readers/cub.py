"""Read the release of CUB-200-2011. Its train_test_split.txt divides images, and is not used."""

from functools import partial
from pathlib import Path

from fewsight.data.readers.location import Location, read_index, reading
from fewsight.data.readers.pixels import cropped
from fewsight.data.source import SourceClass, gather, image_file


def read(location: Location) -> list[SourceClass]:
    index, boxes_path = location.folder / "images.txt", location.folder / "bounding_boxes.txt"
    if not index.is_file():
        return []
    boxes = read_index(boxes_path) if location.box else {}
    rows = []
    for number, name in sorted(read_index(index).items(), key=lambda item: item[1]):
        path = location.folder / "images" / name
        image = image_file(path, location.root)
        if location.box:
            with reading(boxes_path):
                x, y, width, height = map(float, boxes[number].split())
            image = image._replace(read=partial(cropped, path, (x, y, x + width, y + height)))
        rows.append((Path(name).parent.name, "", image))
    return gather(rows)
