"""What the page shows of a picture: its pixels, the model's guesses, and the examples like it."""

from itertools import compress
from typing import Any

import numpy as np
import torch
from PIL import Image

from fewsight.classifier.evidence import held_out
from fewsight.classifier.inputs import NONE
from fewsight.classifier.model import Model
from fewsight.data.dataset import content_key
from fewsight.data.images import as_jpeg, decode
from fewsight.data.inspection import attempt
from fewsight.data.source import ImageFile
from fewsight.duplicates.signatures import greys
from fewsight.errors import FewsightError, printable
from fewsight.labelling.rejection import find_rejected
from fewsight.labelling.session import Session
from fewsight.methods.base import Views

Card = dict[str, Any]
NOT_IN_PILE = "That picture is not in the pile. Reload the page."
_GUESSES, _SIMILAR = 3, 5


def file_in_pile(session: Session, key: str) -> ImageFile:
    """As it was when it was encoded, so that a label never goes to another picture."""
    if not (image := session.pile.files.get(key)):
        raise FewsightError(NOT_IN_PILE)
    file, fault = attempt(image, image.read)
    if not file or content_key(file) != key:
        raise FewsightError(
            f"{printable(image.id)} {fault or 'has changed'}. Skip it, or start again."
        )
    return ImageFile(image.id, lambda: file)


def jpeg(session: Session, key: str, side: int) -> bytes:
    """No file outside the pile is read. An example from elsewhere has the model's thumbnail."""
    copies = session.model.copies
    if key not in session.pile.files and key in copies.keys:
        grey = greys(copies.signatures[copies.keys.index(key)][None])[0]
        return as_jpeg(Image.fromarray(grey.byte().numpy()), side)
    return as_jpeg(decode(file_in_pile(session, key).read(), at_least=side // 2), side)


def cards(session: Session, keys: list[str]) -> list[Card]:
    """For a picture that she has labelled, the guesses are made without it."""
    model = session.model
    checked, pile = model.checked, session.pile
    rows = {example.key: row for row, example in enumerate(checked.examples)}
    labelled = [key for key in keys if key in rows]
    others = [key for key in keys if key not in rows and key in pile.rows]
    guesses: dict[str, list[Card]] = {key: [] for key in labelled + others}
    if labelled:
        found = torch.from_numpy(held_out(checked, np.array([rows[key] for key in labelled])))
        guesses |= zip(labelled, _best(checked, found), strict=True)
    if others and model.classes:
        views = pile.take(others)
        guesses |= zip(others, _best(model, model.probabilities(model.embed(views))), strict=True)
        for key in compress(others, find_rejected(model, views)):
            runners_up = [guess for guess in guesses[key] if guess["label"] != NONE]
            guesses[key] = [{"label": NONE, "probability": None}, *runners_up][:_GUESSES]

    def card(key: str) -> Card:
        example = checked.examples[rows[key]] if key in rows else None
        path = pile.files[key].id if key in pile.files else example and example.path
        return {
            "key": key,
            "name": printable(session.name_of(path or "")),
            "label": example and str(example.label),
            "inPile": key in pile.files,
            "guesses": guesses[key],
        }

    return [card(key) for key in keys if key in guesses]


def detail(session: Session, key: str) -> Card:
    if not (found := cards(session, [key])):
        raise FewsightError(NOT_IN_PILE)
    model, similar = session.model.checked, []
    if model.examples:
        alike = model.head.encoded.features @ model.embed(views_of(session, key)).features[0]
        nearest = (model.examples[row] for row in alike.argsort(descending=True)[: _SIMILAR + 1])
        similar = [{"key": e.key, "label": str(e.label)} for e in nearest if e.key != key]
    return found[0] | {"similar": similar[:_SIMILAR]}


def views_of(session: Session, key: str) -> Views:
    """Of a picture of the pile, or of an example."""
    if key in session.pile.rows:
        return session.pile.take([key])
    model = session.model
    if not (rows := [row for row, example in enumerate(model.examples) if example.key == key]):
        raise FewsightError(NOT_IN_PILE)
    return {name: x[rows[:1]] for name, x in model.views.items()}


def _best(model: Model, probabilities: torch.Tensor) -> list[list[Card]]:
    if len(model.classes) < 2:  # one class is always sure
        return [[] for _ in probabilities]
    best = probabilities.topk(min(_GUESSES, len(model.classes)))
    return [
        [{"label": str(model.classes[n]), "probability": p} for p, n in zip(*row, strict=True) if p]
        for row in zip(best.values.tolist(), best.indices.tolist(), strict=True)
    ]
