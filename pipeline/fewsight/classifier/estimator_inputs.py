"""Validate the `X`, `y` and `groups` that are passed to `FewShotClassifier`."""

import os
from collections.abc import Callable, Iterable, Sequence, Sized
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fewsight.classifier.inputs import Label, as_image_file
from fewsight.data.inspection import refuse_or_skip
from fewsight.data.labels import is_missing_label, read_group
from fewsight.data.provenance import ProvenanceIndex
from fewsight.data.source import ImageFile
from fewsight.errors import FewsightError


def read_labels(y: Any) -> list[Label]:
    # As objects, or NumPy would turn a NaN or a number among texts into text.
    array = np.asarray(y, dtype=object)
    if array.ndim != 1:
        raise FewsightError("The labels are not a flat list. Give each picture one label.")
    labels = [x.item() if hasattr(x, "item") else x for x in array]
    for index, label in enumerate(labels):
        if not isinstance(label, str | int | float) or is_missing_label(str(label)):
            raise FewsightError(
                f"The label at index {index} is {label!r}, which is missing, or neither text nor "
                "a number. Fill it in, or leave that image out."
            )
    return labels


def read_groups(groups: Any) -> list[str]:
    return [read_group(x.item() if hasattr(x, "item") else x) for x in groups]


def validate_lengths(**sequences: Sized) -> None:
    if len(set(map(len, sequences.values()))) > 1:
        lengths = ", ".join(f"len({name})={len(x)}" for name, x in sequences.items())
        raise FewsightError(f"These must have one item for each image, but {lengths}.")


def find_authors(items: list[Any], labels: list[Label]) -> list[str]:
    """Return the `labelled_by` of each item's label. Only files have a provenance."""
    paths = [Path(item) if isinstance(item, str | os.PathLike) else None for item in items]
    index = ProvenanceIndex(path.parent for path in paths if path)
    return [
        index.find(path, str(label)).labelled_by if path else ""
        for path, label in zip(paths, labels, strict=True)
    ]


def list_images(X: Any) -> list[Any]:
    if isinstance(X, str | os.PathLike | Image.Image):
        return [X]
    if getattr(X, "ndim", 0) == 3 and X.shape[2] <= 4:
        return [X]  # one colour image, not a stack of grey ones that are 3 pixels wide
    if getattr(X, "ndim", 0) == 3 and len(X) == 3:
        raise FewsightError(
            "X could be one colour picture or three grey ones. Give a list of pictures."
        )
    if not (items := list(X)):
        raise FewsightError("X is empty. Give at least one picture.")
    return items


def read_images(
    X: Any, check: Callable[[list[ImageFile]], Iterable[tuple[str, str]]]
) -> tuple[Sequence[ImageFile], Sequence[str]]:
    images = [as_image_file(item, position) for position, item in enumerate(list_images(X))]
    keys, faults = zip(*check(images), strict=True)
    refuse_or_skip(
        [f"{p.id}: {fault}" for p, fault in zip(images, faults, strict=True) if fault], False
    )
    return images, keys
