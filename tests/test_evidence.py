"""The interval and the promise, on tests whose true rates are known."""

import math

import numpy as np
import pytest

from fewsight.classifier.evidence import Evidence
from fewsight.errors import FewsightError


def checks(right, probability=None, skipped=()):
    count = len(right)
    probability = np.linspace(1, 0.5, count) if probability is None else probability
    arrays = np.arange(count), probability, np.array(right, bool), np.array(skipped)
    return Evidence(*arrays, count, count)


def test_the_checks_that_it_asks_for_are_enough():
    needed = checks([]).promise(0.95).more_checks
    assert needed == 88  # (0.95 ** -n - 0.95) / (0.05 * (n + 1)) first reaches 20
    assert checks([1] * needed).promise(0.95).probability == 0.5
    short = checks([1] * 60).promise(0.95)
    assert short.probability == math.inf
    assert 28 <= short.more_checks <= 33


def test_a_promise_ends_where_the_errors_begin():
    promise = checks([1] * 200 + [0] * 100).promise(0.95)
    assert 200 <= (np.linspace(1, 0.5, 300) >= promise.probability).sum() <= 203
    assert checks([1, 0] * 100).promise(0.95) == (math.inf, None)


def test_one_sure_mistake_is_outweighed():
    assert checks([0] + [1] * 200).promise(0.95).probability == 0.5


def test_a_false_promise_is_rare_however_often_she_looks():
    rng, fooled = np.random.default_rng(0), 0
    for _ in range(200):
        right, probability = rng.random(400) < 0.89, np.full(400, 0.9)
        looks = (checks(right[:n], probability[:n]).promise(0.9) for n in range(40, 401, 20))
        fooled += any(promise.probability < math.inf for promise in looks)
    assert fooled <= 10


def test_skipping_hard_checks_does_not_flatter():
    answered, skipping = checks([1] * 90), checks([1] * 90, skipped=[0.99] * 10)
    assert answered.accuracy().low > 0.95 > 0.9 > skipping.accuracy().low
    assert answered.promise(0.95).probability < skipping.promise(0.95).probability == math.inf


@pytest.mark.parametrize("precision", [0, 1, 98, math.nan])
def test_a_precision_is_a_share(precision):
    with pytest.raises(FewsightError, match=r"such as 0\.98"):
        checks([1] * 20).promise(precision)
