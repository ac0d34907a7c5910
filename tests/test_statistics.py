"""Episodes, intervals and the leak audit."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fewsight.data.episodes import draw
from fewsight.evaluation.audit import audited
from fewsight.evaluation.statistics import calibration_error, estimate
from fewsight.methods.prototype import Prototype
from tests import synthetic


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(
    spare=st.lists(st.integers(0, 5), min_size=4, max_size=7),
    way=st.integers(2, 4),
    shot=st.integers(1, 3),
    queries=st.integers(1, 4),
    imbalance=st.sampled_from([None, 0.1, 2.0]),
)
def test_episodes_are_well_formed(spare, way, shot, queries, imbalance):
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat(np.arange(len(spare)), np.add(spare, shot + queries)))
    drawn = draw(labels, way=way, shot=shot, queries=queries, count=5, rng=rng, imbalance=imbalance)
    for classes, support, support_labels, query, query_labels in zip(*drawn, strict=True):
        assert len(set(classes)) == way
        assert len({*support, *query}) == way * (shot + queries)
        assert (labels[support] == classes[support_labels]).all()
        assert (labels[query] == classes[query_labels]).all()
        assert set(np.bincount(support_labels)) == {shot}
        assert imbalance or set(np.bincount(query_labels)) == {queries}


def test_a_querys_position_says_nothing_about_its_label():
    labels = synthetic.episodes(count=4000).query_labels
    assert np.abs((labels == 0).mean(0) - 1 / 4).max() < 0.03


def test_imbalance_follows_the_dirichlet_multinomial():
    labels, rng = np.arange(5).repeat(100), np.random.default_rng(0)
    drawn = draw(labels, way=5, shot=1, queries=15, count=4000, rng=rng, imbalance=2.0)
    variance = 75 * 0.2 * 0.8 * (75 + 10) / (1 + 10)
    assert (drawn.query_labels == 0).sum(1).var() == pytest.approx(variance, rel=0.1)


def test_the_usual_interval_by_hand():
    drawn = synthetic.episodes(way=2, queries=1, count=4)
    mean, usual, pool = estimate(np.array([[1, 1], [1, 0], [0, 1], [0, 0]]), drawn)
    assert (mean, usual) == pytest.approx((50, 196 * (1 / 6 / 4) ** 0.5))
    assert pool >= usual


def nearest_mean(features, drawn):
    means = (
        features[drawn.support].reshape(len(drawn.query), drawn.way, -1, features.shape[1]).mean(2)
    )
    scores = features[drawn.query] @ means.transpose(0, 2, 1) - (means**2).sum(2)[:, None] / 2
    return (scores.argmax(2) == drawn.query_labels).astype(float)


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize(("images", "shot"), [(12, 1), (12, 5), (60, 1)])
def test_intervals_cover_what_they_claim(images, shot, paired):
    """Many pools from one set of Gaussian classes: the truth is the mean over all of them."""
    rng, labels = np.random.default_rng(0), np.arange(8).repeat(images)
    centres = rng.normal(size=(8, 8))

    def experiment(features):
        drawn = draw(labels, way=5, shot=shot, queries=7, count=200, rng=rng)
        return estimate(
            nearest_mean(features, drawn) - paired * nearest_mean(features[:, :5], drawn), drawn
        )

    def pool():
        return centres[labels] + rng.normal(size=(len(labels), 8))

    def coverage(means, intervals):
        return (np.abs(means - means.mean()) <= intervals).mean()

    means, usual, wide = np.transpose([experiment(pool()) for _ in range(200)])
    assert 0.90 <= coverage(means, wide) <= 0.995
    assert coverage(means, usual) < 0.85
    fixed = pool()
    means, usual, _ = np.transpose([experiment(fixed) for _ in range(100)])
    assert coverage(means, usual) >= 0.88


def test_calibration_error_by_hand():
    confidence, correct = np.array([0.9, 0.9, 0.5, 0.5]), np.array([True, False, True, False])
    assert calibration_error(confidence, correct) == pytest.approx(0.2)


@dataclass(frozen=True, kw_only=True)
class ReadsPosition(Prototype):
    """Assumes that queries come class by class."""

    weight: float

    def fit(self, learned, support):
        def score(query):
            logits = Prototype().fit(learned, support)(query)
            places = torch.arange(logits.shape[1]) * support.way // logits.shape[1]
            return logits + self.weight * torch.eye(support.way)[places]

        return score


@pytest.mark.parametrize(("weight", "passed"), [(0, True), (0.3, False), (1000, False)])
def test_the_audit_catches_even_a_little_position_reading(weight, passed):
    runner, drawn = synthetic.runner(ReadsPosition(weight=weight)), synthetic.episodes(count=130)
    logits, found = audited(runner, drawn)
    assert torch.allclose(logits, runner.logits(drawn), atol=1e-4)
    assert found["audit_passed"] is passed
    assert (found["audit_changed"] == 0) is passed
    assert found["audit_accuracy"] == pytest.approx(100 if weight == 1000 else 25, abs=7)
