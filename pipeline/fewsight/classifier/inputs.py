"""The images that users hand over: folders, a table of labels, files, PIL images or arrays."""

import io
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from fewsight.data.classes import apply_table
from fewsight.data.folders import walk
from fewsight.data.images import from_array, to_rgb
from fewsight.data.label_table import read_label_table
from fewsight.data.labelled import LabelledFolder, read_labelled
from fewsight.data.labels import refuse_lookalikes
from fewsight.data.provenance import MODEL
from fewsight.data.source import ImageFile, SourceClass, read_regular
from fewsight.data.splits import first_split, split_kind
from fewsight.data.tables import same_text
from fewsight.errors import FewsightError

NONE = "_none"  # the label of what is in no class

Label = str | int | float | bool


class Origin(StrEnum):
    """How an example came by its label, which decides what it may be used for."""

    GIVEN = "given"  # by a person, to one of an ordinary set of images: it can test the model
    CHOSEN = "chosen"  # by a person, to an image that may have been picked for being hard
    MODEL = "model"  # a prediction that nobody has checked


def get_origin(labelled_by: str) -> Origin:
    return {"": Origin.GIVEN, MODEL: Origin.MODEL}.get(labelled_by, Origin.CHOSEN)


class Example(NamedTuple):
    image: ImageFile
    label: Label
    group: str = ""  # images of one group are never tested against each other
    origin: Origin = Origin.GIVEN
    labelled_by: str = ""  # as its source records it: see `provenance`


class LabelledImages(NamedTuple):
    examples: list[Example]  # to learn from
    held_out: dict[str, list[Example]]  # the other labelled splits, by their own names
    faults: list[str]


def read_examples(source: Path, known: Collection[Label] = ()) -> LabelledImages:
    """The examples in a folder or a table. A lone folder of a `known` class is no wrapper."""
    if not os.path.lexists(source):
        raise FewsightError(f"There is no {source}. Check the path.")
    if source.is_dir():
        found = read_labelled(source, known)
    else:
        found = LabelledFolder(read_label_table(source).use(), [])
    # Files hold only text, and a model fitted from Python may have numbers for classes.
    known_labels = {str(label): label for label in known}
    names = {key: known_labels.get(name, name) for key, name in _class_names(found, source).items()}
    splits: dict[str, list[Example]] = defaultdict(list)
    for image in found.images:
        about = names[image.label], image.group, get_origin(image.labelled_by), image.labelled_by
        splits[image.split].append(Example(as_image_file(image.path), *about))
    held_out = _held_out(splits)
    return LabelledImages(
        [example for name in splits if name not in held_out for example in splits[name]],
        held_out,
        [f"{c.path}: a class without pictures" for c in found.empty if c.split not in held_out],
    )


def find_images(paths: Sequence[Path], but: Path | None = None) -> list[str]:
    """The files among `paths`, and the images in their folders, except those below `but`."""
    found: list[str] = []
    for path in paths:
        if not os.path.lexists(path):
            raise FewsightError(f"There is no {path}. Check the path.")
        if but and os.path.realpath(but) == os.path.realpath(path):
            raise FewsightError(f"Can't sort {path} into itself. Try {path / 'sorted'}.")
        found += map(str, walk(path, but) if path.is_dir() else [path])
    if not found:
        raise FewsightError(f"There are no pictures in {', '.join(map(str, paths))}.")
    return found


def as_image_file(item: Any, position: int = 0) -> ImageFile:
    """A path, a PIL image, or an array of height x width, with or without channels."""
    if isinstance(item, str | os.PathLike):
        return ImageFile(os.fspath(item), partial(read_regular, Path(item)))
    return ImageFile(f"picture {position}", partial(_as_file, item))


def _as_file(item: Any) -> bytes:
    file = io.BytesIO()
    image = to_rgb(item) if isinstance(item, Image.Image) else from_array(np.asarray(item))
    image.save(file, "BMP")
    return file.getvalue()


def _class_names(found: LabelledFolder, source: Path) -> dict[str, str]:
    """What to call each class in the model."""
    ids = dict.fromkeys(image.label for image in found.images + found.empty)
    classes = [SourceClass(class_id, []) for class_id in ids]
    if found.classes_table:
        apply_table(classes, found.classes_table, source)
    uses = Counter(c.name for c in classes)  # two classes of one name must not merge
    return {c.id: same_text(c.name if c.name and uses[c.name] == 1 else c.id) for c in classes}


def _held_out(splits: dict[str, list[Example]]) -> dict[str, list[Example]]:
    """The splits to score on. None, if they divide the classes and not each class's images."""
    if len(splits) < 2:
        return {}
    # Rows without a split, among rows of test images, are the training split.
    training = "base" if "" in splits else split_kind(first_split(splits))
    others = {name: part for name, part in splits.items() if name and split_kind(name) != training}
    learned = {example.label for name in splits.keys() - others for example in splits[name]}
    scored = [example.label for part in others.values() for example in part]
    refuse_lookalikes(scored, learned)
    return {} if learned.isdisjoint(scored) else others
