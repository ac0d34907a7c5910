"""Expensive work is kept until its version changes, so its outputs must not change before that.

When one of these fails, first decide whether the change was meant. If so, raise that version (in
encoders/settings.py, inputs/table.py or data/images.py), and record both here.
"""

import shutil
import zlib

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from fewsight.data.images import DECODING
from fewsight.encoders import runtime
from fewsight.encoders.backbone import Backbone, FeatureMaps
from fewsight.encoders.captioner import Captioner
from fewsight.encoders.int8 import in_int8
from fewsight.encoders.settings import VERSIONS
from fewsight.encoders.text import TextEncoder
from fewsight.inputs.table import INPUTS
from fewsight.methods.cose.settings import DistillSettings
from fewsight.methods.pmce.settings import BankSettings
from fewsight.methods.pmce.training import train_bank
from fewsight.training import loop
from tests import synthetic, test_training, tiny
from tests.encoding import ASKING, IMAGES, folder_of, inputs
from tests.projects import VALIDATION


def summary(values):
    """One number in which every value, and its place, counts."""
    values = np.asarray(values, dtype=float).ravel()
    return float(values @ np.cos(np.arange(len(values)) ** 2.0) / values.std())


def assert_golden(version, found, golden, tolerance):
    found = [round(value, 3) for value in found]
    assert version == golden[0], f"Record version {version} here, with {found}."
    assert found == pytest.approx(golden[1], abs=tolerance), (
        f"Raise the version, and record {found}."
    )


@pytest.fixture
def fixed(models, tmp_path):
    """A tiny model with weights that don't depend on how its library draws them."""

    def copy(name):
        folder = shutil.copytree(folder_of(f"tiny/{name}"), tmp_path / name)
        (file,) = folder.glob("*.safetensors")
        weights = load_file(file)
        for key, x in weights.items():
            if x.is_floating_point():
                draws = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(x.shape)
                is_scale = x.ndim == 1 and key.endswith(("weight", "running_var"))
                weights[key] = torch.tensor(0.1 * draws + is_scale, dtype=x.dtype)
        save_file(weights, file, {"format": "pt"})
        return str(folder)

    return copy


def awkward_images():
    """A large JPEG that lies on its side, and PNGs with transparency, a palette and 16 bits."""
    y, x = np.mgrid[:300, :200]
    rgba = Image.fromarray(np.dstack([x, y, x * y // 64, x + y]).astype(np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6
    yield tiny.encoded(rgba.convert("RGB"), "JPEG", exif=exif)
    yield tiny.encoded(rgba)
    yield tiny.encoded(rgba.convert("RGB").convert("P", dither=Image.Dither.NONE))
    yield tiny.encoded(Image.fromarray((x * y).astype(np.uint16)))


@pytest.mark.parametrize(
    ("encoder", "golden"),
    [
        (lambda: Backbone("tiny/vit"), ((1, 2), [-34.38, -82.56, -48.16, 9.99])),
        (lambda: Backbone("tiny/vit", crop=0.8), ((1, 2), [17.77, -64.19, -25.88, 9.61])),
        (lambda: Captioner("tiny/blip", **ASKING), ((2, 2), [-39.13, -82.37, -48.75, 9.94])),
        (lambda: Captioner("tiny/smolvlm", **ASKING), ((2, 2), [-39.01, -85.44, -48.2, 9.68])),
    ],
)
def test_preprocessing(models, encoder, golden):
    encoder = encoder()
    found = [summary(encoder.loaded.preprocess(file)) for file in awkward_images()]
    assert_golden((encoder.version, DECODING), found, golden, 0.05)


@pytest.mark.parametrize(
    ("kind", "view", "golden"),
    [
        (Backbone, 0, (1, [-9.659, -1.862, -0.792, -5.846, -2.732])),
        (Backbone, 1, (1, [-11.354, -4.166, 0.762, -5.79, -4.499])),
        (FeatureMaps, 0, (1, [-28.521, -16.524, -121.883, 39.552, 39.552])),
    ],
)
def test_backbones(fixed, kind, view, golden):
    # A view is drawn from its file's bytes, and those of a PNG vary with the CPU.
    files = [tiny.encoded(image, "BMP") for image in IMAGES[:2]]
    given = ["a", "b"], lambda positions: [files[p] for p in positions]
    found = [
        summary(next(kind(fixed(name), precision="fp32", view=view).embed(*given)))
        for name in ("vit", "fine-dinov2", "resnet", "clip", "unusual-clip")
    ]
    assert_golden(VERSIONS[kind.task], found, golden, 0.02)


def test_layers_and_tiles(fixed):
    given = inputs([IMAGES[0], IMAGES[1].resize((96, 32))])
    names = ("vit", "fine-dinov2", "resnet", "clip")
    backbones = (Backbone(fixed(name), precision="fp32", layers=True, tiles=8) for name in names)
    found = [summary(next(backbone.embed_layers(*given))) for backbone in backbones]
    assert_golden(VERSIONS["features"], found, (1, [-6.011, 11.709, 17.946, 15.158]), 0.05)


def test_int8(fixed, monkeypatch):
    monkeypatch.setattr("fewsight.encoders.int8.has_int8", lambda device: True)
    torch.manual_seed(0)
    module, tower = Backbone(fixed("fine-dinov2"), precision="fp32").stock_tower()
    with in_int8(module, tower.run, runtime._patterns(tower.size)):
        steps = [x.flatten() for name, x in module.state_dict().items() if name.endswith("steps")]
    found = [summary(torch.cat(steps).log().sort().values)]
    assert_golden(VERSIONS["int8"], found, (2, [24.651]), 0.05)


def test_text(fixed):
    clip, other = fixed("clip"), fixed("unusual-clip")
    found = [
        summary(TextEncoder(clip, precision="fp32", tokens=True).embed(["a red car"])),
        summary(TextEncoder(clip, precision="fp32").embed_names(["cat"], ["a {}", "{}!"])),
        summary(TextEncoder(other, precision="fp32").embed(["a red car"])),
    ]
    assert_golden(VERSIONS["text"], found, (2, [-0.326, 0.039, -1.585]), 0.02)


def test_captions(fixed):
    captions = [Captioner(fixed(name), **ASKING).caption(*inputs()) for name in ("blip", "smolvlm")]
    found = [zlib.crc32("\n".join(texts).encode()) for texts in captions]
    assert_golden(VERSIONS["caption"], found, (2, [624024377, 2053547576]), 0)


def test_the_bank():
    bank = train_bank(synthetic.source({"main", "names"}), BankSettings(tukey=True), 0)
    assert_golden(INPUTS["bank"].version, [summary(bank["means"])], (1, [1.113]), 0.02)


EACH_STEP = {"validation": VALIDATION | {"rounds": 3, "episodes": 0}}
STUDENT = DistillSettings(depth=1, gamma=1, temperature=4, steps=3)


@pytest.mark.parametrize(
    ("name", "train", "golden"),
    [
        (
            "pretrain",
            lambda: test_training.backbone(batch=8, learning_rate=0.001, **EACH_STEP),
            (1, [2.728, 2.401, 2.307]),
        ),
        (
            "train_enhancer",
            lambda: test_training.enhancer(learning_rate=0.01, **EACH_STEP),
            (1, [7.97, 7.47, 6.937]),
        ),
        (
            "train_cose",
            lambda: test_training.cose(steps=3, **EACH_STEP),
            (1, [18.075, 16.624, 18.249]),
        ),
        (
            "distill_cose",
            lambda: test_training.cose(distill=STUDENT, **EACH_STEP),
            (1, [18.187, 15.545, 15.984]),
        ),
    ],
)
def test_trainers(monkeypatch, name, train, golden):
    monkeypatch.setenv("FEWSIGHT_PRECISION", "fp32")
    assert_golden(INPUTS[name].version, [point["loss"] for point in train()[1]], golden, 0.02)


def test_the_training_loop():
    job = test_training.job()
    job = test_training.job(
        model=job.model,
        optimizer=job.optimizer,
        learning_rate=lambda step: 1 / (1 + step),
        losses=lambda step: {"loss": job.model.weight.sum() * torch.randn(())},
    )
    found = [point["loss"] for point in loop.train(job)]
    assert_golden(INPUTS["train"].version, found, (1, [0.271, 0.278, 0.141]), 0.002)
