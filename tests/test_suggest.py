"""`FewShotClassifier.suggest`."""

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

from fewsight import FewShotClassifier
from fewsight.classifier import suggestion
from fewsight.classifier.evidence import evidence
from fewsight.errors import FewsightError
from tests.tiny import sample

TRUTH = np.repeat([0, 1, 2, 3], [40, 10, 10, 2])
PILE = [sample(label, number) for number, label in enumerate(TRUTH)]


@pytest.fixture
def blank(models):
    return FewShotClassifier(backbone="tiny/dinov2", clip="tiny/clip")


def test_before_fit_it_covers_the_classes_and_repeats(blank):
    chosen = blank.suggest(PILE, 6)
    assert set(TRUTH[chosen]) == {0, 1, 2, 3}
    assert chosen.tolist() == blank.suggest(PILE, 6).tolist()
    with pytest.raises(NotFittedError):
        blank.predict(PILE)


@pytest.mark.parametrize("is_large", [False, True])
def test_it_looks_for_a_class_that_it_has_not_met(blank, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(suggestion, "_RANDOM", 8)
        monkeypatch.setattr(suggestion, "_ODD", 3)
    known = [0, 1, 2, 40, 41, 42, 50, 51, 52]
    blank.fit([PILE[n] for n in known], TRUTH[known])
    assert 3 in TRUTH[blank.suggest(PILE, 2)]


def test_it_leaves_out_examples_and_copies(blank):
    blank.fit(PILE[39:41], ["a", "b"])
    chosen = blank.suggest(PILE[38:42] * 2, 8)
    assert sorted(chosen) == [0, 3]
    assert blank.suggest(PILE[39:41], 1).tolist() == blank.suggest(PILE, 0).tolist() == []


@pytest.mark.parametrize("method", ["fusion", "prototype", "tim", "zero_shot"])
def test_a_loop_from_nothing_learns_and_does_not_test_itself(blank, method):
    blank.set_params(method=method)
    for _ in range(4):
        chosen = blank.suggest(PILE, 4)
        blank.partial_fit([PILE[n] for n in chosen], TRUTH[chosen])
    assert len(blank.model_.examples) == 16
    assert method == "zero_shot" or blank.score(PILE, TRUTH) > 0.95
    assert evidence(blank.model_).accuracy() is None


@pytest.mark.parametrize("n", [-1, 1.5, "2", 10**6])
def test_n_is_a_count(blank, n):
    with pytest.raises(FewsightError, match="whole number"):
        blank.suggest(PILE, n)
