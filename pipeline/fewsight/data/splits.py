"""Tell split folders and wrapper folders from class folders."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from unicodedata import normalize

from fewsight.data.folders import entries, has_images, loose_images, subfolders
from fewsight.data.source import SPLIT_NAMES, SPLITS
from fewsight.data.tables import TABLE_SUFFIXES, WORKBOOK_SUFFIXES, same_text
from fewsight.errors import FewsightError, note

_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "trainval"], "base"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev"], "val"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation", "holdout"], "novel"),
    **dict.fromkeys(["pred", "predict", "prediction", "unlabeled", "unlabelled"], "novel"),
}
_FILLER_WORDS = {"data", "dataset", "images", "img", "imgs", "seg", "set", "split", "unknown"}
_TABLE_WORDS = {"metadata", "labels", "label", "annotations", "truth", "groundtruth"}


def split_kind(name: str) -> str:
    """Base, val or novel for a name such as `Training`, `seg_test` or `valset`; otherwise ""."""
    kinds = (_SPLIT_WORDS.get(word.removesuffix("set"), "") for word in _words(name))
    return SPLIT_NAMES.get(name.lower()) or next(filter(None, kinds), "")


def first_split(names: Iterable[str]) -> str:
    """The one to learn from: training before validation, and that before test."""
    return min(names, key=lambda name: [*SPLITS, ""].index(split_kind(name)))


def label_tables(folder: Path) -> list[Path]:
    """The files in `folder` that are named like a table of labels, such as train.csv."""
    suffixes = TABLE_SUFFIXES + WORKBOOK_SUFFIXES
    paths = [folder / e.name for e in entries(folder) if e.name.lower().endswith(suffixes)]
    return [
        path
        for path in paths
        if path.stem == "_classes"  # Roboflow's
        or _TABLE_WORDS.intersection(_words(path.stem))
        or (split_kind(path.stem) and _is_plain(path.stem))
    ]


def wrappers(folder: Path, classes: Collection[object] = ()) -> list[Path]:
    """`folder`, and each lone folder inside it that holds the data, as archives unpack.

    A folder that has the name of one of `classes` is that class.
    """
    found = [folder]
    while len(inside := subfolders(found[-1])) == 1:
        (lone,) = inside
        holds_data = len(subfolders(lone)) > len(loose_images(lone)) or label_tables(lone)
        if not holds_data or same_text(lone.name) in classes:
            break
        found.append(lone)
    return found


def split_folders(folder: Path) -> dict[str, Path]:
    """Each split's name, and the folder with its data; none where `folder` holds classes."""
    inside = subfolders(folder)
    splits = {f.name: f for f in inside if split_kind(f.name)}
    if len(inside) == 1 or not splits or len(inside) > 3 * len(splits) + 3:
        return {}  # alone, `train` is a wrapper, and among many classes it is one more
    others = [f for f in inside if f.name not in splits and has_images(f)]
    if others:
        splits = {name: f for name, f in splits.items() if _is_plain(name)}
    if not splits:
        return {}
    first = splits[first_split(splits)]
    has_labels = bool(subfolders(first) or label_tables(first))
    if len(set(map(split_kind, splits))) > 1:
        are_splits = has_labels or not others
    else:
        are_splits = has_labels and len(splits) == 1 and not others
        _refuse_ambiguous(first, others)
    if not are_splits:
        return {}
    if unused := [f.name for f in inside if f.name not in splits and has_images(f)]:
        note(f"Folders in {folder} that are no split, and not used: {', '.join(unused)}.")
    around = wrappers(first)
    names = {wrapper.name for wrapper in around}
    return {name: around[-1] if f == first else _inside(f, names) for name, f in splits.items()}


def _refuse_ambiguous(split: Path, others: list[Path]) -> None:
    if (
        others
        and split_kind(split.name) == "base"
        and len(subfolders(split)) > 1
        and not loose_images(split)
        and not any(map(subfolders, others))
    ):
        raise FewsightError(
            f"{split} could be a training split, or a class like {others[0]}. If it is a split, "
            "give its path. If it is a class, move its pictures out of their subfolders."
        )


def _inside(split: Path, wrapper_names: Collection[str]) -> Path:
    """A test split may have one class only, so a lone folder is a wrapper only by its name."""
    while len(inside := subfolders(split)) == 1 and not loose_images(split):
        name = inside[0].name
        is_generic = name.lower() in _FILLER_WORDS or (split_kind(name) and _is_plain(name))
        if not (is_generic or name == split.name or name in wrapper_names):
            break
        split = inside[0]
    return split


def _is_plain(name: str) -> bool:
    """True of `test` and `test_images`, but not of `test_tube`."""
    words = [word for word in _words(name) if word not in _FILLER_WORDS]
    return name.lower() in SPLIT_NAMES or len(words) == 1


def _words(name: str) -> list[str]:
    return re.findall(
        r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", normalize("NFKC", name)).lower()
    )
