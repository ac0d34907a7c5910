"""Earlier versions of a model file, in a hidden directory beside it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from fewsight.artifacts import read_weights_metadata
from fewsight.classifier.inputs import Label, Origin
from fewsight.errors import FewsightError
from fewsight.files import (
    copy_permissions,
    hash_file,
    remove_stale_temporary_files,
    replacing,
    sync_to_disk,
)

MAX_BYTES = 500 * 10**6
MAX_VERSION_COUNT = 100

HumanLabels = set[tuple[str, Label]]  # content keys, each with the label that a person gave it


class Version(NamedTuple):
    number: int
    path: Path

    @property
    def saved_at(self) -> datetime:
        return datetime.fromtimestamp(self.path.stat().st_mtime)


def list_versions(model_path: Path) -> list[Version]:
    """Return the earlier versions of a model, oldest first."""
    paths = _get_history_directory(model_path).glob("*.model")
    return sorted(Version(int(path.stem), path) for path in paths if path.stem.isdecimal())


@contextmanager
def archive_while_replacing(model_path: Path) -> Iterator[None]:
    """Keep the file at `model_path` as a version if the block changes it. Hold the model's lock."""
    if not (model_path.is_file() and model_path.stat().st_size):
        yield
        return
    archived_path = _copy_to_history(model_path)
    try:
        yield
    finally:
        if hash_file(archived_path) == hash_file(model_path):
            archived_path.unlink()
    _evict_versions(model_path)


def read_human_labels(path: Path) -> HumanLabels:
    """Read them from the file's header alone. A missing or damaged file has none."""
    try:
        stored = read_weights_metadata(path)
        origins = stored.get("origins") or [Origin.GIVEN] * len(stored["examples"])
    except FewsightError, KeyError:
        return set()
    examples = zip(stored["examples"], origins, strict=True)
    return {(key, label) for (key, _, label, _), origin in examples if origin != Origin.MODEL}


def _get_history_directory(model_path: Path) -> Path:
    real_path = model_path.resolve()
    return real_path.with_name(f".{real_path.name}.history")


def _copy_to_history(model_path: Path) -> Path:
    directory = _get_history_directory(model_path)
    with suppress(FileExistsError):
        directory.mkdir()
        copy_permissions(directory.parent.stat(), directory)  # for all who may save the model
    remove_stale_temporary_files(directory)
    number = max((version.number for version in list_versions(model_path)), default=0) + 1
    with replacing(path := directory / f"{number}.model") as temporary_path:
        temporary_path.touch(0o600)
        shutil.copy2(model_path, temporary_path)
        copy_permissions(model_path.stat(), temporary_path)
        sync_to_disk(temporary_path)
    return path


def _evict_versions(model_path: Path) -> None:
    """Delete the versions with the fewest labels that their successor lacks, never the newest."""
    sizes = {version.path: version.path.stat().st_size for version in list_versions(model_path)}
    labels: dict[Path, HumanLabels] = {}
    while len(sizes) > MAX_VERSION_COUNT or (len(sizes) > 1 and sum(sizes.values()) > MAX_BYTES):
        labels = labels or {path: read_human_labels(path) for path in sizes}
        path, _ = min(pairwise(sizes), key=lambda pair: len(labels[pair[0]] - labels[pair[1]]))
        with suppress(PermissionError):  # another user's, in a directory with the sticky bit
            path.unlink()
        del sizes[path]
