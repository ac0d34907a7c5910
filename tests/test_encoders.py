"""Backbones and text encoders against their libraries' stock code."""

import shutil

import numpy as np
import open_clip
import pytest
import timm
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from torch.nn.functional import cosine_similarity, normalize

from fewsight.encoders.architectures import build
from fewsight.encoders.captioner import Captioner
from fewsight.encoders.text import TextEncoder
from fewsight.errors import FewsightError
from tests import tiny
from tests.encoding import ASKING, IMAGES, embed, feature_maps, folder_of, inputs

pytestmark = pytest.mark.usefixtures("models")


@torch.no_grad()
@pytest.mark.parametrize("model", ["tiny/vit", "tiny/fine-dinov2"])
def test_a_transformers_backbone(model):
    pixels = hf.AutoImageProcessor.from_pretrained(model)(IMAGES, return_tensors="pt")
    stock = hf.AutoModel.from_pretrained(model)(**pixels).last_hidden_state[:, 0]
    torch.testing.assert_close(embed(model), stock, atol=1e-4, rtol=0)


@torch.no_grad()
def test_a_timm_backbone():
    model = timm.create_model(
        f"local-dir:{folder_of('tiny/resnet')}", pretrained=True, num_classes=0
    )
    config = timm.data.resolve_model_data_config(model) | {"crop_pct": 1.0}
    stock = model.eval()(torch.stack(list(map(timm.data.create_transform(**config), IMAGES))))
    torch.testing.assert_close(embed("tiny/resnet"), stock, atol=1e-4, rtol=0)


@torch.no_grad()
@pytest.mark.parametrize("clip", ["tiny/clip", "tiny/unusual-clip"])
def test_both_towers_of_an_open_clip_model(encoded_rows, clip):
    name = f"local-dir:{folder_of(clip)}"
    model, transform = open_clip.create_model_from_pretrained(name)
    stock = model.encode_image(torch.stack(list(map(transform, IMAGES))))
    torch.testing.assert_close(embed(f"hf-hub:{clip}"), stock, atol=1e-4, rtol=0)

    texts = ["a cat", "a very large dog!", "a cat", "word " * 100]
    stock = normalize(model.encode_text(open_clip.get_tokenizer(name)(texts)))
    for tokens, lengths in [(False, [1] * 4), (True, [4, 7, 4, 77])]:
        encoder = TextEncoder(clip, precision="fp32", tokens=tokens)
        ours = encoder.embed(texts[:3]) + encoder.embed(texts[3:])
        np.testing.assert_allclose([rows[0] for rows in ours], stock, atol=1e-5)
        assert list(map(len, ours)) == lengths
    assert encoded_rows["text"] == 2 * 3


def test_tokens_need_a_causal_text_tower(tmp_path):
    tiny.clip(tmp_path / "clip", {"no_causal_mask": True})
    with pytest.raises(FewsightError, match="tokens need a text tower like"):
        TextEncoder(str(tmp_path / "clip"), tokens=True).embed(["a cat"])


@torch.no_grad()
def test_a_backbone_that_ends_in_a_map_is_averaged(tmp_path):
    model = hf.PoolFormerModel(hf.PoolFormerConfig(depths=[1] * 4, hidden_sizes=[8, 8, 8, 24]))
    model.save_pretrained(tmp_path)
    hf.ViTImageProcessor(size=64).save_pretrained(tmp_path)
    assert embed(tmp_path).shape == (10, 24)


@torch.no_grad()
@pytest.mark.parametrize("model", ["tiny/vit", "tiny/fine-dinov2"])
def test_a_transformers_feature_map_is_its_patches_in_place(model):
    pixels = hf.AutoImageProcessor.from_pretrained(model)(IMAGES, return_tensors="pt")
    stock = hf.AutoModel.from_pretrained(model)(**pixels).last_hidden_state
    found = feature_maps(model)
    assert found.shape[2:] == (4, 4)
    torch.testing.assert_close(found[:, :, 1, 2], stock[:, 1 + 4 + 2], atol=5e-3, rtol=0)


@pytest.mark.parametrize("model", ["tiny/resnet", "resnet12", "swin_t"])
def test_the_mean_of_a_feature_map_is_the_embedding(tmp_path, model):
    options = {}
    if "/" not in model:
        options["checkpoint"] = {"architecture": model, "size": 64}
        save_file(build(model, 64, [4, 8, 8, 12]).state_dict(), model := tmp_path / "a.safetensors")
    found = feature_maps(model, **options)
    assert found.shape[2] > 1
    torch.testing.assert_close(found.mean((2, 3)), embed(model, **options), atol=1e-2, rtol=1e-2)


def test_an_open_clip_feature_map():
    assert feature_maps("tiny/clip").shape == (10, 128, 4, 4)


def test_eq_4_names_go_through_their_templates():
    encoder = TextEncoder("tiny/clip")
    (one,), (two,) = encoder.embed(["a photo of a {cat}", "{cat}!"])
    names = encoder.embed_names(["{cat}"], ["a photo of a {}", "{}!"])
    np.testing.assert_allclose(names, [(one + two) / np.linalg.norm(one + two)], atol=1e-6)


@pytest.mark.parametrize("model", ["tiny/vit", "tiny/clip", "tiny/resnet"])
@pytest.mark.parametrize("half", ["bf16", "fp16"])
def test_half_precision_stays_close_to_fp32(model, half):
    low, full = embed(model, precision=half), embed(model)
    assert not torch.equal(low, full)
    assert cosine_similarity(low, full).min() > 0.999


@pytest.mark.parametrize("half", ["bf16", "fp16"])
def test_text_in_half_precision_stays_close_to_fp32(half):
    low, full = (
        np.concatenate(TextEncoder("tiny/clip", precision=kind, tokens=True).embed(tiny.WORDS))
        for kind in (half, "fp32")
    )
    assert not np.array_equal(low, full)
    assert (low * full).sum(1).min() > 0.999


def test_a_clip_model_that_asks_to_run_code_is_refused(tmp_path):
    tiny.clip(tmp_path / "clip", {"tokenizer_kwargs": {"trust_remote_code": True}})
    with pytest.raises(FewsightError, match="asks to run code"):
        TextEncoder(str(tmp_path / "clip")).embed(["a cat"])


@pytest.mark.parametrize("model", ["vit", "dinov2", "resnet", "clip"])
def test_a_checkpoint_with_missing_weights_is_refused(tmp_path, model):
    (path,) = shutil.copytree(folder_of(f"tiny/{model}"), tmp_path / model).glob("*.safetensors")
    weights = load_file(path)
    del weights[max(weights, key=lambda name: weights[name].ndim)]
    save_file(weights, path, {"format": "pt"})
    with pytest.raises(FewsightError, match=r"(?s)Can't load .* Change features\.main\.model"):
        embed(path.parent, param="features.main.model")


def test_a_model_that_can_not_be_had_names_its_param():
    with pytest.raises(
        FewsightError, match=r"(?s)'tiny/absent' is not a folder.* change caption\.model"
    ):
        Captioner("tiny/absent", **ASKING, param="caption.model")
    with pytest.raises(FewsightError, match="Can't load 'tiny/vit'"):
        Captioner("tiny/vit", **ASKING).caption(*inputs())
