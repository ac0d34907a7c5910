"""The baselines that learn from pixels: against EasyFSL, their papers, and in a project."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.func import functional_call, grad
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from benchmarks.twins import twin
from fewsight import FewShotClassifier
from fewsight.artifacts import read_json
from fewsight.errors import FewsightError
from fewsight.methods.base import Support, unit
from fewsight.methods.from_pixels import Batch, centred
from fewsight.methods.registry import build
from tests import synthetic
from tests.projects import VALIDATION, StageError

WAY, SHOT = 4, 2


def network_of(name, **settings):
    """With some statistics in BatchNorm, and no layer left as it starts."""
    training = build(name, {"train": {"widths": [8] * 4} | settings}).trainer
    base = synthetic.only(synthetic.pool(), {"pixels"})
    network, _ = training.build(base, 0)
    torch.manual_seed(0)
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    training.losses(network.train(), base, 0)(0)
    return network.eval()


def episodes(count=3):
    drawn = synthetic.episodes(way=WAY, shot=SHOT, count=count)
    pixels = centred(synthetic.pool().views["pixels"] / 255)
    pixels += 0.1 * torch.randn(pixels.shape, generator=torch.Generator().manual_seed(0))
    labels = [torch.from_numpy(x) for x in (drawn.support_labels, drawn.query_labels)]
    return pixels[drawn.support], labels[0], pixels[drawn.query], labels[1]


def encoded(network, pixels):
    return network.encode(pixels.flatten(0, 1)).unflatten(0, pixels.shape[:2])


def logits_of(network, supports, labels, queries):
    support = Support({"features": encoded(network, supports)}, labels, WAY)
    return network.fit(support)(encoded(network, queries))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("protonet", {}),
        ("relation_net", {}),
        ("matching_net", {"context_steps": WAY * SHOT}),
        ("feat", {}),
    ],
)
def test_equal_weights_give_the_logits_of_easyfsl(name, settings):
    network, (supports, labels, queries, _) = network_of(name, **settings), episodes()
    ours, theirs = logits_of(network, supports, labels, queries), twin(name, network)
    for n, model in enumerate([theirs.model.eval()] * len(ours)):
        # The order in which our matching network reads them. The others heed no order.
        order = model.backbone(supports[n]).flatten(1).norm(dim=1).argsort()
        model.process_support_set(supports[n, order], labels[n, order])
        assert_close(ours[n], theirs.as_ours(model(queries[n])), atol=1e-5, rtol=1e-4)
    assert ours.std(2).mean() > 1e-4  # or agreeing would be easy


@pytest.mark.parametrize("order", [1, 2])
def test_batched_maml_has_the_gradient_of_one_episode_at_a_time(order, monkeypatch):
    monkeypatch.setenv("FEWSIGHT_PRECISION", "fp32")
    network = network_of("maml", order=order, inner_steps=2, inner_rate=0.01).train()
    supports, labels, queries, truth = episodes()
    plain = deepcopy(network.backbone)
    for layer in plain.modules():
        if isinstance(layer, nn.BatchNorm2d):
            torch.func.replace_all_batch_norm_modules_(layer)

    def loss(weights, pixels, labels, reduction):
        body = {name: x for name, x in weights.items() if name != "head"}
        features = functional_call(plain, body, pixels)
        logits = 4 * (features - features.mean(0)) @ weights["head"]
        return cross_entropy(logits, labels, reduction=reduction)

    for n in range(len(labels)):
        weights = dict(plain.named_parameters()) | {"head": torch.zeros(plain.num_features, WAY)}
        for _ in range(1 + 2):  # from a head of zeros, the first step moves only that
            steps = grad(loss)(weights, supports[n], labels[n], "sum")
            steps = {name: x if order == 2 else x.detach() for name, x in steps.items()}
            weights = {name: x - 0.01 * steps[name] / SHOT for name, x in weights.items()}
        (loss(weights, queries[n], truth[n], "mean") / len(labels)).backward()
    batch = Batch(Support({"features": supports}, labels, WAY), queries, truth, truth)
    network.zero_grad()
    network.losses(batch)["loss"].backward()
    for ours, theirs in zip(network.parameters(), plain.parameters(), strict=True):
        assert_close(ours.grad, theirs.grad, atol=2e-3, rtol=1e-2)
        assert ours.grad.abs().max() > 1e-2


def test_frn_is_the_error_of_a_ridge_reconstruction():
    network, (supports, labels, queries, _) = network_of("frn"), episodes(1)
    ours = logits_of(network, supports, labels, queries)[0]
    maps, asked = network.encode(supports[0]), network.encode(queries[0])
    for label in range(WAY):
        pool = maps[labels[0] == label].flatten(0, 1)
        ridge = len(pool) / pool.shape[1] * network.alpha.exp() * torch.eye(len(pool))
        rebuilt = network.beta.exp() * asked @ pool.T @ (pool @ pool.T + ridge).inverse() @ pool
        error = (rebuilt - asked).square().sum(2).mean(1)
        assert_close(ours[:, label], -network.gamma * error, atol=1e-5, rtol=1e-3)


def test_baseline_plus_fits_the_supports_better_than_their_means():
    features = torch.randn(2, 12, 6, generator=torch.Generator().manual_seed(0))
    support = Support({"features": features}, torch.arange(12).remainder(WAY).expand(2, -1), WAY)
    fitted = network_of("baseline_plus").fit(support)(features)
    start = 16 * unit(features) @ unit(support.mean(unit(features))).mT
    assert cross_entropy(fitted.mT, support.labels) < 0.9 * cross_entropy(start.mT, support.labels)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("relation_net", {"loss": "mse"}),
        ("relation_net", {"architecture": "resnet12", "size": 84}),
        ("frn", {"architecture": "resnet12"}),
        ("matching_net", {"context_steps": 0, "size": 84}),
        ("maml", {"episodes": 3, "size": 84}),
    ],
)
def test_other_settings_train(name, settings):
    training = build(name, {"train": {"widths": [4] * 4, "way": 3} | settings}).trainer
    pixels = torch.randint(256, (15, 3, training.size, training.size), dtype=torch.uint8)
    base = synthetic.Pool({"pixels": pixels}, torch.arange(15) % 3)
    network, _ = training.build(base, 0)
    training.losses(network, base, 0)(0)["loss"].backward()
    assert all(x.grad.isfinite().all() for x in network.parameters())
    assert network.backbone[0].state_dict(keep_vars=True).popitem(False)[1].grad.any()


def test_a_setting_in_the_wrong_block_is_pointed_to_its_own():
    with pytest.raises(
        FewsightError, match=r"steps: is not a setting here\. Put it inside `train`"
    ):
        build("protonet", {"steps": 5})


def test_a_project_trains_scores_and_ships_them(project):
    short = {"train": {"steps": 4, "widths": [8] * 4, "validation": VALIDATION}}
    blocks = {name: deepcopy(short) for name in synthetic.FROM_PIXELS}
    blocks["lora"] = {"steps": 1, "blocks": 1}
    methods = [*blocks, "gda"]
    ran = project.set(methods=methods, episodes={"count": 6}, **blocks).repro()
    assert {f"train/{name}" for name in synthetic.FROM_PIXELS} <= ran
    scores = {name: own["3way_1shot"] for name, own in project.metrics["toy"].items()}
    assert scores.keys() == set(methods)
    assert all(score["audit_passed"] for score in scores.values())
    assert [scores[name]["regime"] for name in ("frn", "maml", "gda", "lora")] == [
        "base only",
        "base only + transductive",
        "pretrained + names",
        "pretrained",
    ]
    assert scores["lora"]["encoders"] == "tiny/dinov2"
    assert read_json(project.artifacts / "train/feat/curve.json")[-1]["step"] == 4
    page = (project.artifacts / "report/index.html").read_text("utf-8")
    assert "train/maml trained for 4 steps" in page

    images = sorted(project.root.glob("toy/c0[89]/*.png"))
    labels = [path.parent.name for path in images]
    for name in [*synthetic.FROM_PIXELS, "gda"]:
        model = FewShotClassifier(name, project=project.root).fit(images[::2], labels[::2])
        assert model.predict_proba(images[1::2]).shape == (6, 2)
    with pytest.raises(FewsightError, match="which a model file can't hold"):
        FewShotClassifier("lora", project=project.root).fit(images, labels)

    with pytest.raises(StageError, match=r"Lower frn\.train\.way, shots or queries"):
        project.set(methods=["frn"], frn={"train": {"queries": 9}}).repro()


def test_a_users_own_method_keeps_a_name_that_is_built_in(project):
    (project.root / "methods/nearest.py").rename(project.root / "methods/maml.py")
    with pytest.raises(StageError, match=r"maml: \{method: methods/maml\.py\}"):
        project.set(methods=["maml"]).repro()
    project.set(maml={"method": "methods/maml.py"}).repro()
    assert project.metrics["toy"]["maml"]["3way_1shot"]["regime"] == "pretrained"
