"""Which pictures to put before her."""

from typing import Literal, NamedTuple

from fewsight.classifier.inputs import NONE
from fewsight.classifier.model import Model
from fewsight.labelling.rejection import find_rejected
from fewsight.labelling.session import Session

_CHECK_EVERY, _DOUBT_EVERY = 4, 8  # answers
_FIRST_LABELS = 6  # before any spot check, and 2 for each class
_DOUBT_FROM = 3  # other examples of a class, or a picture may only be the first of its kind


class Question(NamedTuple):
    key: str
    reason: Literal["suggestion", "check", "doubt"]


def next_question(session: Session) -> Question | None:
    model, turn = session.model, session.turn
    has_started = len(model.answers) >= max(_FIRST_LABELS, 2 * len(model.classes))
    if has_started and turn % _CHECK_EVERY == _CHECK_EVERY - 1 and (check := next_check(session)):
        return check
    if turn % _DOUBT_EVERY == 1 and (doubt := _next_doubt(session)):
        return doubt
    if session.candidates and (best := session.candidates.best(model, 1)):
        return Question(best[0], "suggestion")
    return next_check(session) or _next_doubt(session)


def next_check(session: Session) -> Question | None:
    model = session.model
    unanswered = (
        k for k in session.pile.keys if k not in model.answers and k not in model.notes.skipped
    )
    return next((Question(key, "check") for key in unanswered), None)


def _next_doubt(session: Session) -> Question | None:
    in_pile = (key for key in doubtful(session.model) if key in session.pile.rows)
    return next((Question(key, "doubt") for key in in_pile), None)


def doubtful(model: Model) -> list[str]:
    """The keys of labels that look wrong, and that she has not seen again. The worst is first."""
    confirmed, model = set(model.notes.confirmed), model.checked
    if not model.examples:
        return []
    labels = model.head.labels
    is_known = (labels.bincount() > _DOUBT_FROM)[labels]
    keys = (model.examples[row].key for row, _, _ in model.review.suspects() if is_known[row])
    return [key for key in keys if key in model.answers and key not in confirmed]


def screenful(session: Session, name: str, count: int) -> list[str]:
    """Pictures that the model takes for this class, surest first.

    They are drawn at random, since its surest ones would teach it nothing.
    """
    model, candidates = session.model, session.candidates
    names = list(map(str, model.classes))
    if not candidates or name not in names:
        return []
    keys, probabilities = candidates.sample(model)
    best, guess = probabilities.max(1)
    is_offered = guess == names.index(name)
    if keys and name != NONE:
        is_offered &= ~find_rejected(model, session.pile.take(keys))
    rows = is_offered.nonzero()[:count, 0]
    return [keys[row] for row in rows[best[rows].argsort(descending=True)]]
