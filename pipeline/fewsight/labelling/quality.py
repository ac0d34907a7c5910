"""What the spot checks say: how good the model is, whether labels help, and what to accept."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binom

from fewsight.classifier.accuracy import Accuracy
from fewsight.classifier.evidence import ENOUGH, Evidence, Promise, at_least, spot_checks, tested
from fewsight.classifier.inputs import Origin
from fewsight.classifier.model import Model
from fewsight.classifier.suggestion import Candidates
from fewsight.labelling.session import Session

_SMALL_GAIN = 0.05  # from doubling the labels


class Trend(NamedTuple):
    earlier_labels: int
    earlier_accuracy: float  # on the same checks
    verdict: str  # "rising", "level" or "unclear"


class Rest(NamedTuple):
    """The pile beside the spot checks, which speak for all of it. She has taken some of it out."""

    probability: np.ndarray  # of the predictions for a random sample of what is left
    size: float  # of what is left
    taken_probability: np.ndarray  # of the held-out predictions for what she has labelled
    taken_right: np.ndarray

    @classmethod
    def of(cls, session: Session, model: Model) -> Rest | None:
        pile, sample, examples = session.pile, set(session.sample(model)), model.checked.examples
        if not (sample and examples and model.classes):
            return None
        candidates = session.candidates or Candidates(model, pile)
        if not len(probability := candidates.sample(model)[1].amax(1).numpy()):
            return None
        taken = [n for n, e in enumerate(examples) if e.key in pile.rows and e.key not in sample]
        pictures = len(pile.keys) * len(pile.images) / len(pile.read)  # once all are read
        size = max(1, pictures - len(taken) - len(sample))
        return cls(probability, size, *tested(model.checked, np.array(taken, int)))

    def widened(self, accuracy: Accuracy) -> Accuracy:
        """To hold for what is left too, which is easier once she has taken out the hard cases."""
        whole, known = self.size + len(self.taken_right), self.taken_right.sum()
        low, high = np.clip((np.array(accuracy[1:]) * whole - known) / self.size, 0, 1).tolist()
        return Accuracy(accuracy.share, min(low, accuracy.low), max(high, accuracy.high))

    def promise(self, checks: Evidence, precision: float) -> Promise:
        """If she has taken out easy pictures, the errors are among fewer, so fewer are allowed."""
        levels, taken = checks.levels, self.taken_probability
        left = at_least(levels, self.probability) / len(self.probability) * self.size
        errors = left + at_least(levels, taken[~self.taken_right]) / max(1e-9, 1 - precision)
        allowed = errors / np.maximum(1, left + at_least(levels, taken))
        return checks.promise(precision, np.minimum(1, allowed))


class Claims(NamedTuple):
    checks: Evidence
    accuracy: Accuracy | None  # for the rest of the pile, and for new pictures like it
    promise: Promise
    accepted: float = 0.0  # the share of the rest that it covers


def claims(session: Session, model: Model, precision: float) -> Claims:
    checks = spot_checks(model, session.sample(model))
    accuracy, rest = checks.accuracy(), Rest.of(session, model)
    if not rest:
        return Claims(checks, accuracy, checks.promise(precision))
    promise = rest.promise(checks, precision)
    accepted = float((rest.probability >= promise.probability).mean())
    return Claims(checks, accuracy and rest.widened(accuracy), promise, accepted)


def quality(session: Session, precision: float) -> dict[str, Any]:
    model = session.model
    checks, accuracy, promise, accepted = claims(session, model, precision)
    return {
        "checks": checks.images,
        "skippedChecks": len(checks.skipped),
        "checksToEstimate": max(0, ENOUGH - checks.groups),
        "accuracy": accuracy and accuracy._asdict(),
        "trend": accuracy and trend(model.checked, checks)._asdict(),
        "promised": promise.probability < math.inf,
        "acceptedShare": accepted,
        "moreChecks": promise.more_checks,
    }


def trend(model: Model, checks: Evidence) -> Trend:
    """The same checks, put to the model of the first half of the labels."""
    examples = model.examples
    # What `fit` was given came at once, and is stored by class. Its keys shuffle it.
    given = sorted((e.key, n) for n, e in enumerate(examples) if e.origin == Origin.GIVEN)
    order = [n for _, n in given] + [n for n, e in enumerate(examples) if e.origin != Origin.GIVEN]
    half = sorted(order[: len(examples) // 2])
    earlier, later = model.take(half).calibrated(), ~np.isin(checks.rows, half)
    was_right = np.zeros(len(checks.rows), bool)
    was_right[~later] = tested(earlier, np.searchsorted(half, checks.rows[~later]))[1]
    if rows := checks.rows[later].tolist():
        guesses = earlier.probabilities(earlier.embed({v: x[rows] for v, x in model.views.items()}))
        pairs = zip(rows, guesses.argmax(1).tolist(), strict=True)
        was_right[later] = [earlier.classes[n] == examples[row].label for row, n in pairs]
    fixed, broken = int((checks.right > was_right).sum()), int((checks.right < was_right).sum())
    # A sign test for a gain, and a 90% upper bound on its size.
    most = (fixed - broken + 1.28 * math.sqrt(fixed + broken + 2)) / len(was_right)
    verdict = "level" if most < _SMALL_GAIN else "unclear"
    if binom.sf(fixed - 1, fixed + broken, 0.5) < 0.1:
        verdict = "rising"
    return Trend(len(half), float(was_right.mean()), verdict)
