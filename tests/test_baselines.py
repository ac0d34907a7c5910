"""The baselines against scikit-learn, EasyFSL, and cases worked out by hand."""

import math

import numpy as np
import pytest
import torch
from easyfsl import methods as easyfsl
from sklearn.linear_model import LogisticRegression
from torch import tensor
from torch.testing import assert_close

from fewsight.methods.base import Support, cosine, unit
from fewsight.methods.heads import logistic_regression
from fewsight.methods.registry import build
from tests import synthetic


@pytest.mark.parametrize(
    ("way", "shot", "scale", "c"),
    [(5, 1, 0.2, 1), (5, 5, 0.2, 1), (5, 1, 3, 1), (2, 3, 1, 1), (8, 6, 1, 10)],
)
def test_logistic_regression_agrees_with_scikit_learn(way, shot, scale, c):
    pool = synthetic.pool(noise=2)
    drawn, features = (
        synthetic.episodes(way=way, shot=shot, queries=6, count=40),
        pool.views["main"] * scale,
    )
    targets = torch.eye(way)[drawn.support_labels]
    ours = logistic_regression(features[drawn.support], targets, c)(features[drawn.query])
    x = features.double().numpy()
    theirs = np.stack(
        [
            LogisticRegression(alpha=1 / c, tol=1e-8, max_iter=5000)
            .fit(x[rows], labels)
            .predict_proba(x[query])
            for rows, labels, query in zip(
                drawn.support, drawn.support_labels, drawn.query, strict=True
            )
        ]
    )
    assert (ours.argmax(2).numpy() == theirs.argmax(2)).mean() >= 0.995
    assert np.abs(ours.softmax(2).numpy() - theirs).mean() < 0.002


class PtMapOnGivenFeatures(easyfsl.PTMAP):
    def compute_features(self, images):
        return images


class CentredPtMap(PtMapOnGivenFeatures):
    """EasyFSL leaves out the paper's centring."""

    def forward(self, queries):
        mean = torch.cat([self.support_features, queries]).mean(0)
        self.process_support_set(unit(self.support_features - mean), self.support_labels)
        return super().forward(unit(queries - mean))


class SharpBdCspn(easyfsl.BDCSPN):
    """EasyFSL has no temperature."""

    def cosine_distance_to_prototypes(self, samples):
        return 10 * super().cosine_distance_to_prototypes(samples)


@pytest.mark.parametrize("shot", [1, 3])
@pytest.mark.parametrize(
    ("name", "settings", "reference"),
    [
        ("prototype", {}, easyfsl.SimpleShot),
        ("prototype", {"distance": "euclidean"}, easyfsl.PrototypicalNetworks),
        (
            "tim",
            {"steps": 30, "learning_rate": 0.01},
            lambda: easyfsl.TIM(
                fine_tuning_steps=30, fine_tuning_lr=0.01, cross_entropy_weight=0.1, temperature=15
            ),
        ),
        (
            "tim",
            {},
            lambda: easyfsl.TIM(fine_tuning_lr=0.001, cross_entropy_weight=0.1, temperature=15),
        ),
        ("bd_cspn", {}, SharpBdCspn),
        ("pt_map", {}, CentredPtMap),
        ("bd_cspn", {"temperature": 1.0}, easyfsl.BDCSPN),
        ("laplacian_shot", {}, easyfsl.LaplacianShot),
        ("pt_map", {"centre": False}, PtMapOnGivenFeatures),
    ],
)
def test_same_predictions_as_easyfsl(name, settings, reference, shot):
    pool = synthetic.pool(noise=1.5)
    runner, drawn = (
        synthetic.runner(build(name, settings), pool),
        synthetic.episodes(shot=shot, queries=5, count=10),
    )
    features, theirs = runner.pool.views["main"], []
    for rows, labels, query in zip(drawn.support, drawn.support_labels, drawn.query, strict=True):
        model = reference()
        model.process_support_set(features[rows], torch.from_numpy(labels))
        theirs.append(model(features[query]).argmax(1))
    assert torch.equal(runner.logits(drawn).argmax(2), torch.stack(theirs))
    assert runner.correct(drawn).mean() < 0.98  # or agreeing would be easy


@pytest.mark.parametrize("shot", [2, 6], ids=["fewer than dimensions", "more"])
def test_gda_follows_its_paper(shot):
    runner, drawn = synthetic.runner(build("gda")), synthetic.episodes(shot=shot, count=1)
    support, query = runner.support(drawn), runner.query(drawn)["clip"][0].double()
    x, labels = support.views["clip"][0].double(), support.labels[0]
    means = torch.stack([x[labels == label].mean(0) for label in range(drawn.way)])
    covariance, dimensions = (x - means[labels]).T.cov(), x.shape[1]
    shrunk = (len(x) - 1) * covariance + covariance.trace() * torch.eye(dimensions)
    weights = dimensions * means @ shrunk.inverse()
    discriminant = query @ weights.T - (weights * means).sum(1) / 2
    theirs = 100 * cosine(query, support.names[0].double()) + 0.03 * shot**2 * discriminant
    ours = runner.logits(drawn)[0].double()
    assert_close(ours.log_softmax(1), theirs.log_softmax(1), atol=1e-3, rtol=1e-3)


def scores(name, settings, view, query):
    """Two classes whose names are the axes, and whose supports are the other way round."""
    support = Support({view: tensor([[[0.0, 1], [1, 0]]])}, tensor([[0, 1]]), 2, torch.eye(2)[None])
    return build(name, settings).fit({}, support)({view: tensor([[query]])})[0, 0]


def test_by_hand():
    assert_close(scores("prototype", {}, "main", [3.0, 4]), tensor([8.0, 6]))
    assert_close(
        scores("prototype", {"distance": "euclidean"}, "main", [3.0, 4]), -tensor([18.0, 20])
    )
    assert_close(scores("zero_shot", {}, "clip", [3.0, 4]), tensor([60.0, 80]))
    assert_close(scores("caption_match", {}, "captions", [3.0, 4]), tensor([60.0, 80]))
    votes = tensor([2 * math.exp(-1), 2 * math.exp(-2)])
    tip = scores("tip_adapter", {"alpha": 2, "beta": 5}, "clip", [3.0, 4])
    assert_close(tip, tensor([60.0, 80]) + votes)
