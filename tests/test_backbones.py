"""Backbones that saw only base classes: users' checkpoints, and our own in the pipeline."""

import argparse
import os
import re

import numpy as np
import pytest
import torch
from torch.nn.functional import batch_norm, conv2d, leaky_relu, max_pool2d

from fewsight import FewShotClassifier
from fewsight.data.dataset import Dataset
from fewsight.encoders.architectures import build
from fewsight.errors import FewsightError
from fewsight.inputs import artifacts
from fewsight.inputs.rows import OnDisk
from tests.encoding import IMAGES, embed
from tests.projects import PMCE_ONLY

FORM = {"architecture": "resnet12", "size": 32, "mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.4]}
PIXELS = torch.tensor(np.stack(IMAGES)).permute(0, 3, 1, 2) / 255


def normalised(pixels):
    return (pixels - torch.tensor(FORM["mean"])[:, None, None]) / torch.tensor(FORM["std"])[
        :, None, None
    ]


@pytest.fixture
def state():
    """A narrow ResNet-12 under the names of Lee et al., with statistics that matter."""
    torch.manual_seed(0)
    network = build("resnet12", 32, [4, 8, 8, 12])
    network(torch.randn(8, 3, 32, 32))
    return {re.sub(r"^(layer\d)", r"\1.0", k): x for k, x in network.state_dict().items()}


def by_hand(state, x):
    def layer(x, conv, norm):
        weight = state[f"{conv}.weight"]
        parts = (state[f"{norm}.{p}"] for p in ("running_mean", "running_var", "weight", "bias"))
        return batch_norm(conv2d(x, weight, padding=weight.shape[-1] // 2), *parts)

    for at in (f"layer{n}.0" for n in range(1, 5)):
        y = x
        for n in (1, 2, 3):
            y = layer(leaky_relu(y, 0.1) if n > 1 else y, f"{at}.conv{n}", f"{at}.bn{n}")
        x = max_pool2d(leaky_relu(y + layer(x, f"{at}.downsample.0", f"{at}.downsample.1"), 0.1), 2)
    return x.mean((2, 3))


def under(prefix, state):
    return {prefix + name: x for name, x in state.items()}


def loaded(tmp_path, saved, **form):
    torch.save(saved, tmp_path / "mine.pth")
    return embed(tmp_path / "mine.pth", checkpoint=FORM | form)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: {"embedding": under("module.", state), "head": {"scale": torch.ones(1)}},
        lambda state: {"params": under("encoder.", state) | {"fc.weight": torch.ones(3, 12)}},
        lambda state: {"state_dict": under("module.encoder.", state), "acc": np.float64(0.7)},
        lambda state: {
            "model": under("module.", state | {"classifier.bias": torch.ones(3)}),
            "opt": argparse.Namespace(lr=0.1),
        },
        lambda state: {"model_sd": {re.sub(r"(layer\d)\.0", r"\1", k): state[k] for k in state}},
        lambda state: {name: x for name, x in state.items() if "num_batches" not in name},
    ],
)
def test_a_resnet12_as_code_bases_save_it(tmp_path, state, wrap):
    torch.testing.assert_close(loaded(tmp_path, wrap(state)), by_hand(state, normalised(PIXELS)))


def test_a_checkpoint_that_was_trained_on_bgr(tmp_path, state):
    loaded(tmp_path, state)  # its rows must not be reused
    expected = by_hand(state, normalised(PIXELS.flip(1)))
    torch.testing.assert_close(loaded(tmp_path, state, bgr=True), expected)


@torch.no_grad()
def test_a_swin_as_its_authors_save_it(tmp_path):
    network = build("swin_t", 32).eval()
    earlier = re.compile(r"\d(?=\.downsample)")
    state = {
        earlier.sub(lambda n: str(int(n[0]) - 1), k): x for k, x in network.state_dict().items()
    }
    state |= {"head.weight": torch.ones(2, 768), "layers.0.blocks.1.attn_mask": torch.ones(1)}
    ours = loaded(tmp_path, {"model": state}, architecture="swin_t")
    torch.testing.assert_close(ours, network(normalised(PIXELS)), atol=1e-4, rtol=0)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda s: {k: x for k, x in s.items() if "4.0.bn3.bias" not in k}, "lacks 1 weights"),
        (lambda s: s | {"layer2.0.se.weight": torch.ones(1)}, "no place for 1 weights"),
        (lambda s: s | {"layer2.0.bn1.bias": torch.ones(1)}, "another shape for 1 weights"),
        (lambda s: under("teacher.", s) | under("student.", s), "several networks"),
        (lambda s: {"conv.weight": torch.ones(1)}, "not a resnet12"),
        (lambda s: s | {"extra": Trap()}, "could run code"),
    ],
)
def test_a_checkpoint_loads_whole_or_not_at_all(tmp_path, monkeypatch, state, harm, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FewsightError, match=message):
        loaded(tmp_path, harm(state))
    assert not (tmp_path / "sprung").exists()


def test_an_augmented_view_depends_on_its_image_and_number_alone(models, monkeypatch, tmp_path):
    plain, one, two = (embed("tiny/vit", view=view) for view in range(3))
    assert (plain - one).norm(dim=1).min() > 0.01 < (one - two).norm(dim=1).min()
    monkeypatch.setenv("FEWSIGHT_CACHE_DIR", str(tmp_path))
    torch.testing.assert_close(embed("tiny/vit", IMAGES[3:5], view=1), one[3:5], atol=1e-4, rtol=0)


def test_pixels_on_disk_equal_those_in_memory(finished, monkeypatch):
    loader = artifacts.Loader(finished.artifacts, {"pixels": ["pixels"]}, "toy", "cpu")
    rows = torch.tensor([[29, 0], [7, 7]])
    expected = loader.pool("toy", "base", 32).take(rows)["pixels"]
    monkeypatch.setattr(artifacts, "PIXEL_BYTES", 80_000)
    monkeypatch.setattr("fewsight.inputs.rows._BYTES_AT_ONCE", 10_000)
    pool = loader.pool("toy", "base", 32)
    assert isinstance(pool.views["pixels"], OnDisk)
    assert torch.equal(pool.take(rows)["pixels"], expected)


def test_pmce_on_a_backbone_of_its_own(project, encoded_rows):
    assert project.is_off("pretrain")
    main, views = {"model": "artifacts/pretrain"}, {"views": 2}
    project.set(methods=PMCE_ONLY, features={"main": main}, features_augmented=views).repro()
    regimes = {name: s["3way_1shot"]["regime"] for name, s in project.metrics["toy"].items()}
    assert regimes == {"prototype": "base only", "pmce": "base only + names + captions"}
    assert encoded_rows == {"features": 72 + 2 * 30}

    data = Dataset(project.artifacts / "prepare/toy")
    paths = [project.root / "toy" / name for name in data.ids[-12:]]
    model = FewShotClassifier(method="pmce", project=project.root)
    assert model.fit(paths, data.class_ids[-12:]).predict(paths).shape == (12,)
    assert encoded_rows["features"] == 72 + 2 * 30


def test_a_checkpoint_is_base_only_when_its_owner_says_so(project, state):
    torch.save(state, project.root / "models/mine.pth")
    main = {"model": "models/mine.pth", "checkpoint": FORM}
    project.set(methods=["prototype"], features={"main": main}).repro()
    assert project.metrics["toy"]["prototype"]["3way_1shot"]["regime"] == "pretrained"
    assert project.set(base_only=["main"]).repro() == {"plan", "evaluate/toy/prototype", "report"}
    assert project.metrics["toy"]["prototype"]["3way_1shot"]["regime"] == "base only"
