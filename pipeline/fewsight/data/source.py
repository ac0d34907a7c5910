"""What every reader of users' data returns."""

import stat
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fewsight.data.images import SUFFIXES, starts_like_image
from fewsight.data.imaging.memory import MAX_BYTES
from fewsight.errors import FewsightError

_LARGE = 2**24  # bytes; above it, a file named like an image must start like one to be read

SPLITS = ("base", "val", "novel")
TEST = "test"  # when all classes are scored at once, the images of novel classes that are queries
SPLIT_NAMES = {
    **dict.fromkeys(["base", "train", "training", "meta-train"], "base"),
    **dict.fromkeys(["val", "valid", "validation", "meta-val"], "val"),
    **dict.fromkeys(["novel", "test", "testing", "meta-test"], "novel"),
}


class SourceError(FewsightError):
    """A fault of a whole file of images, or of the disk. Skipping one image is no cure."""


class ImageFile(NamedTuple):
    id: str  # unique in its dataset; for folders, the path below the root
    read: Callable[[], bytes]  # the bytes of an image file; called from several threads


@dataclass
class SourceClass:
    id: str
    images: list[ImageFile]
    name: str = ""  # "" where the source does not say
    split: str = ""
    label: int | None = None  # its number, in files that keep one
    groups: dict[str, str] = field(default_factory=dict)  # of the images that have one, by id
    predicted_ids: list[str] = field(default_factory=list)  # of images whose label is unchecked


def image_file(path: Path, root: Path) -> ImageFile:
    # Not `relative_to`, which would take longer than listing the file.
    name = path.as_posix().removeprefix(root.as_posix().rstrip("/") + "/")
    return ImageFile(name, partial(read_regular, path))


def read_regular(path: Path) -> bytes:
    """A file's bytes. A pipe or a device is refused: reading it may never end."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise FewsightError("not a regular file, but a folder, a pipe or a device")
    large_image = status.st_size > _LARGE and path.suffix.lower() in {"", *SUFFIXES}
    with path.open("rb") as file:
        if large_image and not starts_like_image(file.read(16)):
            raise FewsightError("not a picture")
        if status.st_size > MAX_BYTES:
            raise FewsightError(f"over the limit of {MAX_BYTES:,} bytes; save it smaller")
        file.seek(0)
        return file.read(status.st_size)  # the system's own files state no size, and may not end


def gather(rows: Iterable[tuple[str, str, ImageFile]], shared: bool = False) -> list[SourceClass]:
    """The classes of (class id, split, image) rows, in order of id.

    If classes may be `shared` between splits, each is listed once for every split that has it.
    """
    classes: dict[tuple[str, str], SourceClass] = {}
    for class_id, split, image in rows:
        if (class_id, split) not in classes:
            classes[class_id, split] = SourceClass(class_id, [], split=split)
        classes[class_id, split].images.append(image)
    ordered = [classes[key] for key in sorted(classes)]
    if not shared:
        refuse_shared(ordered)
    return ordered


def refuse_shared(classes: Iterable[SourceClass], otherwise: str = "") -> None:
    splits: dict[str, str] = {}
    for found in classes:
        if (first := splits.setdefault(found.id, found.split)) != found.split:
            raise in_two_splits(found.id, first, found.split, otherwise)


def in_two_splits(class_id: str, first: str, second: str, otherwise: str = "") -> FewsightError:
    return FewsightError(
        f"Class '{class_id}' is in both the {first} and the {second} split. Few-shot splits "
        f"divide classes, not pictures: give each class to one split{otherwise}."
    )


def plain_name(class_id: str) -> str:
    """The words that a text encoder gets for a class that has no other name."""
    return class_id.replace("_", " ")
