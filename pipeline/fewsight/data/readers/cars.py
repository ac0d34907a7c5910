"""Read Stanford Cars with its devkit. The benchmark uses cars_train alone."""

from functools import partial
from pathlib import Path

from fewsight.data.readers.location import Location, reading
from fewsight.data.readers.pixels import cropped
from fewsight.data.source import SourceClass, gather, image_file

_DEVKITS = ("devkit", "car_devkit/devkit", "")  # Kaggle's copies wrap each folder in another


def read(location: Location) -> list[SourceClass]:
    candidates = (location.folder / devkit / "cars_train_annos.mat" for devkit in _DEVKITS)
    index = next(filter(Path.is_file, candidates), None)
    if not index:
        return []
    from scipy.io import loadmat

    folder = location.folder / "cars_train"
    folder = next(filter(Path.is_dir, [folder / "cars_train"]), folder)
    rows = []
    with reading(index):
        for car in loadmat(index)["annotations"].ravel():
            path = folder / car["fname"].item()
            image = image_file(path, location.root)
            if location.box:
                x1, y1, x2, y2 = (int(car[f"bbox_{e}"].item()) for e in ("x1", "y1", "x2", "y2"))
                image = image._replace(read=partial(cropped, path, (x1 - 1, y1 - 1, x2, y2)))
            rows.append((str(int(car["class"].item())), "", image))
    return gather(rows)
