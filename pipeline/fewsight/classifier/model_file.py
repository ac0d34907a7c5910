"""The model file: its keys, and replacing it without losing what another writer has added."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from fewsight.artifacts import Weights, read_weights, write_weights
from fewsight.classifier.choice import Choice
from fewsight.classifier.history import archive_while_replacing, list_versions, read_human_labels
from fewsight.classifier.inputs import Origin
from fewsight.classifier.sources import Notes, PreviousLabel, StoredExample
from fewsight.classifier.update_rules import validate_no_loss
from fewsight.duplicates.index import CopyIndex
from fewsight.errors import FewsightError
from fewsight.files import hash_file, remove_stale_temporary_files, replacing, sync_to_disk
from fewsight.methods.registry import METHODS

if TYPE_CHECKING:
    from fewsight.classifier.model import Model

LOCK_TIMEOUT_SECONDS = 60  # the lock is held only while a file is written


class ChangedError(FewsightError):
    """Another writer has replaced the file since it was read."""


def read(path: Path) -> dict[str, Any]:
    """The fields of a `Model`."""
    if not path.is_file():
        raise FewsightError(f"There is no model file {path}. `fewsight fit` makes one.")
    real = path.resolve()
    versions = {real: version(real)}  # first, so that a write in between fails the next save
    try:
        stored = read_weights(path)
    except FewsightError as error:
        if not list_versions(path):
            raise
        raise FewsightError(f"{error} `fewsight history {path}` lists earlier versions.") from error
    # By name only: an import path in a file would run code.
    if stored.get("model", {}).get("method") not in METHODS:
        raise FewsightError(f"{path} is not a model that this fewsight's `fit` makes.")
    return {
        "choice": Choice(**stored["model"], learned=_part(stored, "learned/")),
        "examples": _examples(stored, real.parent),
        "views": _part(stored, "views/"),
        "names": stored["names"],
        "logit_scale": stored["temperature"],
        "held_out": stored["held_out"],
        "copies": CopyIndex.from_weights(stored),
        "named": stored.get("named", []),
        "notes": Notes(**stored.get("notes", {})),
        "declared": stored.get("declared", []),
        "decoding": stored.get("decoding", 1),
        "scoring": stored.get("scoring", 1),
        "rejection_rate": stored.get("rejection_rate"),
        "versions": versions,
    }


def write(path: Path, model: Model, *, force: bool, archive_additions: bool) -> None:
    """Write `model` as `Model.save` describes, and record the file's hash in `model.versions`."""
    real, choice = path.resolve(), model.choice
    relative = cache(partial(os.path.relpath, start=real.parent))  # most share their source
    stored = {
        "model": {k: v for k, v in choice._asdict().items() if k != "learned"},
        "examples": [[e.key, e.path, e.label, e.group] for e in model.examples],
        # Relative, so that a model can move with its images and names no home folder.
        "locations": [
            [location and relative(location) for location in (e.file, e.source)]
            for e in model.examples
        ],
        "names": model.names,
        "temperature": model.logit_scale,
        "held_out": model.held_out,
        "origins": [example.origin for example in model.examples],
        "previous_labels": [
            [[label, source and relative(source)] for label, source in e.previous_labels]
            for e in model.examples
        ],
        "rejection_rate": model.rejection_rate,
        "named": model.named,
        "notes": asdict(model.notes),
        "declared": model.declared,
        "decoding": model.decoding,
        "scoring": model.scoring,
        **model.copies.to_weights(),
        **{f"learned/{name}": x for name, x in choice.learned.items()},
        **{f"views/{name}": x for name, x in model.views.items()},
    }
    with _lock_directory(real.parent):
        if version(real) not in ("", model.versions.get(real)):
            _validate_overwrite(path, model, force=force)
        labels = {(e.key, e.label) for e in model.examples if e.origin != Origin.MODEL}
        needs_archive = archive_additions or not read_human_labels(real) <= labels
        with archive_while_replacing(real) if needs_archive else nullcontext():
            write_weights(real if path.is_symlink() else path, stored, durable=True)
        model.versions[real] = version(real)


def restore_version(path: Path, number: int) -> None:
    """Replace the file at `path`, which may be missing or damaged, with an earlier version."""
    real = path.resolve()
    version_paths = dict(list_versions(real))
    if number not in version_paths:
        raise FewsightError(
            f"{path} has no version {number}. `fewsight history {path}` lists its versions."
        )
    with _lock_directory(real.parent):
        read(version_paths[number])  # so that a damaged version replaces nothing
        with archive_while_replacing(real), replacing(real) as temporary_path:
            shutil.copy(version_paths[number], temporary_path)
            sync_to_disk(temporary_path)


def check_target(path: Path) -> None:
    """A model may replace another, but not whatever else a slip of the hand has named."""
    if version(path):
        try:
            read(path)
        except FewsightError:
            raise FewsightError(f"{path} exists and is not a model. Choose another name.") from None


def version(path: Path) -> str:
    """What changes whenever the file does; "" where there is nothing to lose."""
    if not path.exists():
        return ""
    if not path.is_file():
        return "not a file"
    return hash_file(path) if path.stat().st_size else ""


def _validate_overwrite(path: Path, model: Model, *, force: bool) -> None:
    """For a file that `model` was neither loaded from nor saved as, in its present state."""
    check_target(path)
    if force:
        return
    if path.resolve() in model.versions:
        raise ChangedError(
            f"{path} has changed since this model was read from it or saved to it, and saving "
            "would undo that. Load it and add the examples again, or save to another file."
        )
    hint = "Load it and call partial_fit, save to another path, or pass force=True to replace it."
    validate_no_loss(path, read(path)["examples"], model.examples, hint)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """The operating system releases this lock when its holder dies."""
    lock_path = directory / ".fewsight.lock"
    try:
        with FileLock(lock_path, timeout=LOCK_TIMEOUT_SECONDS, mode=0o666):
            try:
                remove_stale_temporary_files(directory)
                yield
            finally:
                lock_path.unlink(missing_ok=True)  # a waiting process notices, and makes another
    except Timeout:
        raise FewsightError(
            f"Another fewsight has been saving a model in {directory} for over "
            f"{LOCK_TIMEOUT_SECONDS} seconds. Let it finish or stop it, and run this again."
        ) from None


def _part(stored: Weights, prefix: str) -> Weights:
    return {name.removeprefix(prefix): x for name, x in stored.items() if name.startswith(prefix)}


def _examples(stored: Weights, folder: Path) -> list[StoredExample]:
    examples = [StoredExample(*example) for example in stored["examples"]]
    locations = stored.get("locations") or _guess_locations([e.path for e in examples], folder)

    def full(location: str) -> str:
        return os.path.normpath(os.path.join(folder, location)) if location else ""

    origins = stored.get("origins") or [Origin.GIVEN] * len(examples)
    previous_labels = stored.get("previous_labels") or [[]] * len(examples)
    return [
        example._replace(
            file=full(file),
            source=full(source),
            origin=Origin(origin),
            previous_labels=tuple(PreviousLabel(label, full(path)) for label, path in previous),
        )
        for example, (file, source), origin, previous in zip(
            examples, locations, origins, previous_labels, strict=True
        )
    ]


def _guess_locations(paths: Sequence[str], folder: Path) -> list[tuple[str, str]]:
    """The first release kept only the paths as given, and not the folder that it ran in."""
    ran_in = max(folder, Path.cwd(), key=lambda at: sum(os.path.exists(at / p) for p in paths))
    return [(str(ran_in / path), "") for path in paths]
