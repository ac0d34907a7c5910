"""Read the release of FGVC-Aircraft, with its variants as classes."""

from functools import partial

from fewsight.data.readers.location import Location, read_index, reading
from fewsight.data.readers.pixels import cropped
from fewsight.data.source import SourceClass, gather, image_file

_BANNER = 20  # rows of copyright text at the foot of every image


def read(location: Location) -> list[SourceClass]:
    lists = [location.folder / f"images_variant_{part}.txt" for part in ("trainval", "test")]
    if not lists[0].is_file():
        return []
    boxes_path = location.folder / "images_box.txt"
    boxes = read_index(boxes_path) if location.box else {}
    rows = []
    for number, variant in sorted((read_index(lists[0]) | read_index(lists[1])).items()):
        path, box = location.folder / f"images/{number}.jpg", None
        if location.box:
            with reading(boxes_path):
                # These count from 1, but FRN, who made the benchmark, crop without shifting them.
                left, top, right, bottom = map(int, boxes[number].split())
            box = left, top, right, bottom
        image = image_file(path, location.root)._replace(read=partial(cropped, path, box, _BANNER))
        rows.append((variant, "", image))
    return gather(rows)
