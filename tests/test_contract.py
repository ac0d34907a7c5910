"""What every method must satisfy."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from fewsight.artifacts import read_weights, write_weights
from fewsight.evaluation.audit import audited
from fewsight.evaluation.run import Runner
from fewsight.methods.registry import METHODS, build
from fewsight.project.template import DEFAULTS
from fewsight.settings import read_yaml
from tests import synthetic
from tests.projects import ROOT

VARIANTS = [
    ("prototype", {"distance": "euclidean"}),
    ("pmce", {"name_match": 0.15, "cue": "captions", "classifier": "cosine"}),
    ("pmce", {"cue": "visual", "classifier": "euclidean"}),
    ("fusion", {"views": ["fusion", "clip", "captions"]}),
]
EXAMPLES = [f"{ROOT}/methods/{name}.py" for name in ("nearest", "projected", "tuned")]
CASES = [(name, {}) for name in [*METHODS, *EXAMPLES]] + VARIANTS


@pytest.fixture(
    scope="module", params=CASES, ids=lambda case: f"{Path(case[0]).stem}{case[1] or ''}"
)
def runner(request):
    return synthetic.runner(synthetic.small(*request.param))


@pytest.fixture(scope="module")
def episodes():
    return synthetic.episodes()


def same(one, other):
    assert_close(one.softmax(2), other.softmax(2), atol=5e-3, rtol=0)


@pytest.mark.parametrize(("way", "shot", "queries"), [(2, 1, 1), (8, 1, 2), (3, 7, 4)])
def test_any_way_shot_and_query_count(runner, way, shot, queries):
    logits = runner.logits(synthetic.episodes(way=way, shot=shot, queries=queries, count=3))
    assert logits.shape == (3, way * queries, way)
    assert logits.isfinite().all()


def test_beats_chance(runner, episodes):
    assert runner.correct(episodes).mean() > 0.45


def test_shuffling_queries_only_shuffles_the_output(runner, episodes):
    order = np.random.default_rng(0).permutation(episodes.query.shape[1])
    shuffled = episodes._replace(query=episodes.query[:, order])
    same(runner.logits(shuffled), runner.logits(episodes)[:, order])


def test_shuffling_classes_and_supports_only_shuffles_the_output(runner, episodes):
    order, supports = np.array([2, 0, 3, 1]), np.random.default_rng(0).permutation(8)
    shuffled = episodes._replace(
        classes=episodes.classes[:, order],
        support=episodes.support[:, supports],
        support_labels=order.argsort()[episodes.support_labels[:, supports]],
    )
    same(runner.logits(shuffled), runner.logits(episodes)[..., order])


def test_only_a_transductive_method_looks_at_other_queries(runner, episodes):
    alone = runner.logits(episodes._replace(query=episodes.query[:, :1]))
    among = runner.logits(episodes)[:, :1]
    if runner.method.transductive:
        assert (alone - among).abs().max() > 1e-3
    else:
        assert_close(alone, among, atol=1e-3, rtol=1e-4)


def test_an_episode_scores_the_same_alone(runner, episodes):
    same(runner.logits(episodes.take(slice(3, 4))), runner.logits(episodes)[3:4])


def test_uneven_shots(runner, episodes):
    kept = [0, 2, 3, 4, 6, 7]
    uneven = episodes._replace(
        support=episodes.support[:, kept], support_labels=episodes.support_labels[:, kept]
    )
    assert runner.correct(uneven).mean() > 0.4


def test_predicting_changes_nothing(runner, episodes):
    score = runner.method.fit(runner.learned, runner.support(episodes))
    query = runner.query(episodes)
    assert torch.equal(score(query), score(query))


def test_what_was_learned_survives_a_file(runner, episodes, tmp_path):
    write_weights(tmp_path / "learned", runner.learned)
    loaded = Runner(runner.method, read_weights(tmp_path / "learned"), runner.pool)
    assert_close(loaded.logits(episodes), runner.logits(episodes))


def test_passes_the_audit(runner):
    assert audited(runner, synthetic.episodes(count=60))[1]["audit_passed"]


@pytest.mark.parametrize("name", [name for name in METHODS if name in read_yaml(DEFAULTS)])
def test_params_show_the_defaults(name):
    shown = read_yaml(DEFAULTS)[name]
    assert build(name, shown) == build(name)
    assert shown.keys() == asdict(build(name)).keys()
