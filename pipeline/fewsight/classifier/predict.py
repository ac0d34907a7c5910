"""`fewsight predict`: label a pile of images, a chunk at a time."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from fewsight.classifier.inputs import NONE, as_image_file
from fewsight.classifier.model import Model
from fewsight.data.provenance import MODEL, PERSON
from fewsight.errors import printable
from fewsight.inputs.images import chunk_size
from fewsight.parallel import batches
from fewsight.progress import ProgressBar

Row = dict[str, Any]  # every one of `columns`, and perhaps more


class Rules(NamedTuple):
    top_k: int = 1
    familiarity: float = -math.inf  # below it, an image is rejected
    probability: float | None = None  # below it, a label needs review
    has_groups: bool = False

    @property
    def columns(self) -> list[str]:
        ranks = range(2, self.top_k + 1)
        others = [f"{name}_{rank}" for rank in ranks for name in ("label", "probability")]
        review = [] if self.probability is None else ["needs_review"]
        group = ["group"] if self.has_groups else []
        scores = ["label", "probability", "familiarity", *others]
        return ["path", *scores, "error", "labelled_by", "model_label", *review, *group]


def predict(model: Model, paths: Sequence[str], rules: Rules) -> Iterator[list[Row]]:
    """One row per path, in order."""
    size = chunk_size()
    with ProgressBar(
        total=len(paths), desc="predict", disable=len(paths) <= size, smoothing=0.1
    ) as bar:
        for chunk in batches(paths, size):
            keys, faults = zip(*model.embedder.check(list(map(as_image_file, chunk))), strict=True)
            readable = [as_image_file(path) for path, key in zip(chunk, keys, strict=True) if key]
            found = model.predict(readable, list(filter(None, keys))) if readable else ()
            scores = zip(*found, strict=True)
            rows = [
                fault_row(rules, path, fault)
                if fault
                else row(model, rules, path, key, *next(scores))
                for path, key, fault in zip(chunk, keys, faults, strict=True)
            ]
            with ProgressBar.external_write_mode():
                yield rows
            bar.update(len(chunk))


def fault_row(rules: Rules, path: str, fault: str) -> Row:
    # A name that is not valid text fits in no output format until it is spelled out.
    cells = {"path": printable(path), "error": fault, "needs_review": True}
    return dict.fromkeys(rules.columns) | cells


def row(model: Model, rules: Rules, path: str, key: str, p: Tensor, familiarity: Tensor) -> Row:
    """`p` has the image's probabilities. It always gets a runner-up, for the gallery."""
    cells = dict.fromkeys(rules.columns) | {
        "path": path,
        "key": key,
        "group": model.groups.get(key),
    }
    cells["familiarity"], is_hers = round(float(familiarity), 4), key in model.answers
    best = p.topk(min(len(p), max(2, rules.top_k)))
    ranked: list[tuple[str, float | None]] = [
        (str(model.classes[label]), round(share, 4))
        for label, share in zip(best.indices.tolist(), best.values.tolist(), strict=True)
    ]
    if familiarity < rules.familiarity and ranked[0][0] != NONE and not is_hers:
        ranked = [(NONE, None), *(guess for guess in ranked if guess[0] != NONE)]
    for rank, (label, share) in enumerate(ranked, 1):
        suffix = f"_{rank}" if rank > 1 else ""
        cells |= {f"label{suffix}": label, f"probability{suffix}": share}
    if is_hers:
        return cells | {"labelled_by": PERSON, "needs_review": False}
    # The tests behind a promise say nothing of an image that is stranger than all of them.
    is_strange = ranked[0][1] is None or any(familiarity < least for least in model.held_out[:1])
    needs_review = is_strange or bool(best.values[0] < (rules.probability or 0))
    return cells | {"labelled_by": MODEL, "model_label": ranked[0][0], "needs_review": needs_review}
