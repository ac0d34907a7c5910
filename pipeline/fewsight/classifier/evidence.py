"""How far a model can be trusted, from examples that nobody picked for being hard or easy."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from fewsight.classifier.accuracy import Accuracy, accuracy
from fewsight.classifier.inputs import Origin
from fewsight.classifier.model import Model
from fewsight.errors import FewsightError
from fewsight.methods.fusion.fitted import ABSENT

ENOUGH = 10  # tested groups, for an estimate
_DEPENDENCE = 0.5  # examples test each other, so if all are tested, three are worth two trials
_ODDS = 20  # against a precision that is too low, before it is ruled out: 5% risk


class Promise(NamedTuple):
    """Predictions of at least this probability have the precision that was asked for."""

    probability: float = math.inf
    more_checks: int | None = 0  # roughly, for a first promise; None if the model errs too often


@dataclass(frozen=True)
class Evidence:
    """Each test is an example, predicted without itself and its near-copies."""

    rows: np.ndarray  # in the checked model
    probability: np.ndarray  # of the prediction
    right: np.ndarray
    skipped: np.ndarray  # that probability, for each check that got no answer
    images: int = 0  # the tests, and their near-copies
    groups: int = 0  # among them
    weight: float = 1.0  # of each test, in independent trials
    sampled: bool = False  # whether they are spot checks, and not the examples that `fit` was given
    removed_count: int = 0  # tests whose label was removed, such as with its class: sure errors

    def accuracy(self) -> Accuracy | None:
        """The interval allows for any answer to the skipped checks."""
        if self.groups < ENOUGH:
            return None
        right = np.append(self.right, [False] * self.removed_count)
        trials = self.weight * (len(right) + len(self.skipped))
        worst, best = (
            accuracy(np.append(right, [guess] * len(self.skipped)), trials) for guess in (0, 1)
        )
        return Accuracy(float(right.mean()), worst.low, best.high)

    def promise(self, precision: float, allowed: np.ndarray | float = 1.0) -> Promise:
        """Go down the tests from the surest, as far as they rule out a lower precision.

        `allowed` lowers the rate of errors by a factor, for each of `self.levels`.
        """
        if not 0 < precision < 1:
            raise FewsightError(f"The precision is {precision}. Give a share, such as 0.98.")
        levels, rate = self.levels, (1 - precision) * np.asarray(allowed)
        if not len(levels):
            return Promise(more_checks=_fewest_checks(precision))
        unanswered = np.append(self.skipped, np.ones(self.removed_count))
        probability = np.append(self.probability, unanswered)
        wrong = np.append(~self.right, np.ones(len(unanswered), bool))
        tests, errors = (at_least(levels, x) for x in (probability, probability[wrong]))
        proven = _log_odds(self.weight * tests, self.weight * errors, rate) >= math.log(_ODDS)
        if proven.any():
            return Promise(float(levels[proven].min()))
        # If later checks go as these did. The very surest few say too little about that.
        hopeful = (errors < rate * tests) & (tests >= len(probability) / 4)
        factors = 1.05 ** np.arange(1, 200)[:, None]
        odds = _log_odds(self.weight * factors * tests, self.weight * factors * errors, rate)
        enough = (hopeful & (odds >= math.log(_ODDS))).any(1)
        if not enough.any():
            too_soon = len(probability) < ENOUGH
            return Promise(more_checks=_fewest_checks(precision) if too_soon else None)
        return Promise(more_checks=math.ceil((factors[enough][0, 0] - 1) * len(probability)))

    @property
    def levels(self) -> np.ndarray:
        """The probabilities at which a promise may end."""
        return np.unique(self.probability)


def at_least(levels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How many values reach each level."""
    return len(values) - np.searchsorted(np.sort(values), levels)


def evidence(model: Model) -> Evidence:
    """From the spot checks of `fewsight label`, or else from the examples that `fit` was given."""
    checks = spot_checks(model, model.notes.sample)
    if checks.groups + checks.removed_count >= ENOUGH or not model.checked.examples:
        return checks
    model, review = model.checked, model.review
    removed = set(model.notes.removed)  # one that is labelled again is a test again
    given = [
        n for n, e in enumerate(model.examples) if e.origin == Origin.GIVEN or e.key in removed
    ]
    original = model.head.relations.original
    # A class with one example can't be tested, and that says nothing about the others.
    rows = np.array(given)[np.isin(original[given], original[review.rows.numpy()])]
    if not len(rows):
        return checks
    tests = _gather(model, rows.tolist(), [], sampled=False)
    return replace(tests, removed_count=len(removed - {e.key for e in model.examples}))


def spot_checks(model: Model, sample: Iterable[str]) -> Evidence:
    """`sample` has the keys of a random sample, each of which was labelled or skipped once."""
    keys = set(sample)
    rows = [row for row, example in enumerate(model.checked.examples) if example.key in keys]
    skipped = [probability for key, probability in model.notes.skipped.items() if key in keys]
    removed = keys - {e.key for e in model.checked.examples} - model.notes.skipped.keys()
    checks = _gather(model.checked, rows, skipped, sampled=True)
    return replace(checks, removed_count=len(removed))


def held_out(model: Model, rows: np.ndarray) -> np.ndarray:
    """(rows, classes): probabilities for a checked model's examples, each made without itself.

    All are 0 for one that could not be held out.
    """
    review, original = model.review, model.head.relations.original
    scored = torch.cat([review.rows, review.lone])
    logits = torch.cat([review.scores.logits, review.lone_logits])
    has_rest = (logits > ABSENT).any(1)
    views = {"clip": model.views["clip"][scored]} if model.reads_names else {}
    found = np.zeros((len(original), len(model.classes)))
    found[original[scored.numpy()]] = (model.from_logits(logits, views) * has_rest[:, None]).numpy()
    return found[original[rows]]


def tested(model: Model, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The probability of each held-out prediction, and whether it is right. None is a sure miss."""
    found = held_out(model, rows)
    is_right = found.argmax(1) == model.head.labels.numpy()[rows]
    return np.where(found.any(1), found.max(1), 1), is_right & found.any(1)


def _gather(model: Model, rows: list[int], skipped: list[float], *, sampled: bool) -> Evidence:
    if not rows or len(model.classes) < 2:
        return Evidence(np.empty(0, int), np.empty(0), np.empty(0, bool), np.empty(0))
    relations = model.head.relations
    among = relations.take(np.array(rows))
    tests = np.array(rows)[among.firsts]
    trials = among.groups / (1 + _DEPENDENCE * (len(rows) / len(model.examples) if sampled else 1))
    probability, right = tested(model, tests)
    counts = len(rows), among.groups, trials / len(tests)
    return Evidence(tests, probability, right, np.array(skipped), *counts, sampled)


def _log_odds(tests: np.ndarray, errors: np.ndarray, rate: np.ndarray | float) -> np.ndarray:
    """That the rate of errors is below `rate`, and evenly likely there, against being `rate`.

    If it is `rate` or more, these odds reach 20 at any point of a growing sample with a chance of
    at most 1 in 20 (Ville's inequality), so one may look often. A model that learns meanwhile
    is outside that proof, and `benchmarks.labelling` measures it.
    """
    from scipy.special import betainc, betaln

    hits, rate = tests - errors, np.maximum(rate, 1e-12)
    below = np.log(betainc(errors + 1, hits + 1, rate).clip(1e-300)) + betaln(errors + 1, hits + 1)
    odds = below - (errors + 1) * np.log(rate) - hits * np.log1p(-rate)
    return np.where(errors < rate * tests, odds, -np.inf)


def _fewest_checks(precision: float) -> int:
    """Which are enough if all are right."""
    tests = np.geomspace(1, 1e9, 4000).round()
    return int(tests[np.argmax(_log_odds(tests, 0 * tests, 1 - precision) >= math.log(_ODDS))])
