"""What she leaves with: a table of labels, or sorted folders."""

import os
import re
import shutil
from itertools import chain, count
from pathlib import Path

from fewsight.classifier import predict
from fewsight.classifier.outputs import to_file
from fewsight.classifier.predict import Row, Rules
from fewsight.classifier.sorting import sort_into_folders
from fewsight.data.inspection import check_images
from fewsight.data.manifest import ACCEPTED, BY_PERSON, TO_REVIEW
from fewsight.data.provenance import PERSON
from fewsight.errors import FewsightError
from fewsight.files import make_temporary_path, remove_stale_temporary_files
from fewsight.labelling.quality import claims
from fewsight.labelling.session import Session


def write_table(session: Session, path: Path, precision: float) -> None:
    rules, rows = _labels(session, precision)
    texts = [*(row["path"] for row in rows), *session.model.classes]
    with to_file(path, rules.columns, texts, force=True) as write:
        write(rows)


def write_folders(session: Session, precision: float) -> Path:
    """Copies, in a new directory beside the model, which appears only when it is complete."""
    rows = [row for row in _labels(session, precision)[1] if not row["error"]]
    remove_stale_temporary_files(session.path.parent)
    temporary_root = make_temporary_path(session.path.parent)
    temporary_root.mkdir()
    try:
        for part in sorted(set(map(_part, rows))):
            with sort_into_folders(temporary_root / part, [], [], link=False) as write:
                write([row for row in rows if _part(row) == part])
        names = (f"{session.path.stem}-sorted" + (f"-{n}" if n > 1 else "") for n in count(1))
        paths = map(session.path.with_name, names)
        return temporary_root.rename(next(path for path in paths if not os.path.lexists(path)))
    finally:
        shutil.rmtree(temporary_root, ignore_errors=True)


def without_outputs(files: list[str], model: Path) -> list[str]:
    """The model and its sorted folders may lie in the pile."""
    folder, stem = os.path.abspath(model.parent), model.stem
    own = rf"{re.escape(os.path.join(folder, stem))}-sorted(-\d+)?/by-(person|model)"
    pattern = re.compile(rf"{own}|{re.escape(os.path.abspath(model))}$")
    return [file for file in files if not pattern.match(os.path.abspath(file))]


def _part(row: Row) -> str:
    if row["labelled_by"] == PERSON:
        return BY_PERSON
    return TO_REVIEW if row["needs_review"] else ACCEPTED


def _labels(session: Session, precision: float) -> tuple[Rules, list[Row]]:
    """The rows of `predict --precision`, from the embeddings at hand where files are unchanged."""
    model, pile = session.refresh_model(), session.pile
    if not pile.is_encoded:
        raise FewsightError("The pile is still being read. Try again when that is done.")
    promise = claims(session, model, precision).promise
    top_k = min(2, len(model.classes))
    rules = Rules(top_k, model.threshold(None), promise.probability, bool(model.groups))

    by_key = {}
    for keys, views in pile.parts(pile.keys):
        for key, *scores in zip(keys, *model.predict_views(views, keys), strict=True):
            by_key[key] = predict.row(model, rules, "", key, *scores)
    checks = zip(pile.images, check_images(pile.images, decoded=False), strict=True)
    current_keys = {image.id: key for image, (key, _) in checks}
    rows = [by_key[key] | {"path": path} for path, key in current_keys.items() if key in by_key]
    other_paths = [path for path, key in current_keys.items() if key not in by_key]
    with session.lock:
        rows += chain.from_iterable(predict.predict(model, other_paths, rules))
    return rules, sorted(rows, key=lambda row: row["path"])
