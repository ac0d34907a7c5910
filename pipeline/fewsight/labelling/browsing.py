"""Filter, order and search the whole pile."""

from functools import partial
from itertools import compress
from typing import Literal

import torch

from fewsight.classifier.inputs import NONE
from fewsight.labelling.pictures import views_of
from fewsight.labelling.questions import doubtful
from fewsight.labelling.rejection import find_rejected
from fewsight.labelling.session import Session
from fewsight.methods.base import Views, cosine

Show = Literal["all", "unlabelled", "labelled", "doubtful", "skipped"]
Order = Literal["name", "least sure", "most sure", "least familiar"]


def browse(
    session: Session,
    show: Show = "all",
    label: str = "",
    order: Order = "name",
    search: str = "",
    like: str = "",
) -> list[str]:
    """Keys. `label` is hers or the model's. `search` and `like`, a key, outrank `order`."""
    model, pile = session.model, session.pile
    hers = {example.key: str(example.label) for example in model.checked.examples}
    names = {key: session.name_of(pile.files[key].id) for key in pile.keys[:]}
    shown = {
        "all": names.keys() | hers.keys(),
        "unlabelled": names.keys() - hers.keys(),
        "labelled": hers.keys(),
        "doubtful": doubtful(model),
        "skipped": names.keys() & model.notes.skipped.keys(),
    }[show]
    keys = sorted(shown, key=lambda key: (key not in names, names.get(key, key)))
    guesses, rank = _guesses(session, [k for k in keys if k not in hers], order, bool(label))
    if label:
        keys = [key for key in keys if hers.get(key, guesses.get(key)) == label]
    if (search := search.strip()) or like:
        rank = _distances(session, [key for key in keys if key in names], search, like)
        rank |= {
            k: -torch.inf for k, name in names.items() if search and search.lower() in name.lower()
        }
        keys = [key for key in keys if key in rank]
    return sorted(keys, key=lambda key: rank.get(key, torch.inf))


def _guesses(
    session: Session, keys: list[str], order: Order, needed: bool
) -> tuple[dict[str, str], dict[str, float]]:
    """The model's labels, and a number to sort by."""
    model = session.model
    if not (keys and model.classes and (needed or order != "name")):
        return {}, {}

    def scores(views: Views) -> torch.Tensor:
        if order == "least familiar":
            probabilities, familiarity = model.scores(model.embed(views))
            return torch.stack([probabilities.argmax(1), familiarity], 1)
        best, guess = model.probabilities(model.embed(views)).max(1)
        return torch.stack([guess, -best if order == "most sure" else best], 1)

    found = dict(zip(keys, session.pile.map(scores, keys).tolist(), strict=True))
    guesses = {key: str(model.classes[int(guess)]) for key, (guess, _) in found.items()}
    is_rejected = session.pile.map(partial(find_rejected, model), keys)
    guesses |= dict.fromkeys(compress(keys, is_rejected.tolist()), NONE)
    return guesses, {} if order == "name" else {key: rank for key, (_, rank) in found.items()}


def _distances(session: Session, keys: list[str], text: str, like: str) -> dict[str, float]:
    """To a picture, or else to a description."""
    model = session.model
    if like:
        target = model.embed(views_of(session, like)).features
        near = session.pile.map(lambda views: model.embed(views).features @ target.T, keys)
    elif model.reads_names:
        with session.lock:
            target = model.embedder.names([text])
        near = session.pile.map(lambda views: cosine(views["clip"], target), keys)
    else:
        return {}
    return dict(zip(keys, (-near).flatten().tolist(), strict=True))
