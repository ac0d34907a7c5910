"""What a backbone gives beside its embedding: middle blocks and tiles, and how it is fed."""

import numpy as np
import open_clip
import pytest
import timm
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import save_file
from timm.models._hub import save_for_hf
from torch.nn.functional import cosine_similarity, normalize
from torch.testing import assert_close

from fewsight.encoders.architectures import build
from fewsight.encoders.backbone import Backbone
from fewsight.encoders.layers import summarise, tapped
from fewsight.encoders.text import TextEncoder
from fewsight.encoders.tiles import merged
from fewsight.inputs.images import Embedder
from tests import tiny
from tests.encoding import embed, inputs

pytestmark = pytest.mark.usefixtures("models")

IMAGES = [tiny.sample(label, 0, (64, 64)) for label in range(3)]
SQUARE = {"height": 64, "width": 64}
SMALL_VIT = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 3}
SMALL_VIT |= {"num_attention_heads": 2, "patch_size": 16}
TRANSFORMERS = {
    "mobilevit": lambda: (
        hf.MobileViTConfig(image_size=64, hidden_sizes=[16, 16, 16], initializer_range=0.2),
        hf.MobileViTImageProcessor(size={"shortest_edge": 64}, crop_size=SQUARE),
    ),
    "efficientnet": lambda: (
        hf.EfficientNetConfig(
            width_coefficient=0.25, depth_coefficient=0.2, hidden_dim=320, initializer_range=0.3
        ),
        hf.EfficientNetImageProcessor(size=SQUARE, rescale_offset=True, rescale_factor=1 / 127.5),
    ),
    "mobilenet_v2": lambda: (
        hf.MobileNetV2Config(depth_multiplier=0.25, initializer_range=0.2),
        hf.MobileNetV2ImageProcessor(size={"shortest_edge": 64}, crop_size=SQUARE),
    ),
    "naflex": lambda: (
        hf.Siglip2Config(vision_config=SMALL_VIT | {"num_patches": 16}, text_config=SMALL_VIT),
        hf.Siglip2ImageProcessor(max_num_patches=16),
    ),
    "swin": lambda: (
        hf.SwinConfig(image_size=64, embed_dim=8, depths=[1, 1], num_heads=[1, 2], window_size=4),
        hf.ViTImageProcessor(size=SQUARE),
    ),
    "mae": lambda: (hf.ViTMAEConfig(**SMALL_VIT, image_size=64), hf.ViTImageProcessor(size=SQUARE)),
}


def save_transformers(name, folder):
    torch.manual_seed(0)
    config, processor = TRANSFORMERS[name]()
    model = hf.AutoModel.from_config(config)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):  # or a random network's output vanishes
            layer.reset_parameters()
            layer.momentum = 1.0
    if name.startswith(("mobile", "efficient")):
        model(**processor([tiny.sample(n, 0, (64, 64)) for n in range(16)], return_tensors="pt"))
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model.eval(), processor


def layers(model, images=IMAGES, **options):
    backbone = Backbone(str(model), **{"precision": "fp32", "layers": True} | options)
    return torch.from_numpy(np.concatenate(list(backbone.embed_layers(*inputs(images))))).float()


def assert_has_layers(model, **options):
    found = layers(model, **options)
    assert found.shape[:2] == (len(IMAGES), 6)
    assert (found[0] - found[1]).abs().amax(1)[:2].min() > 1e-2
    plain = embed(model, IMAGES, **options)
    assert_close(embed(model, IMAGES, layers=True, **options), plain, atol=1e-5, rtol=1e-4)
    assert_close(layers(model, IMAGES[:1], tiles=2, **options), found[:1], atol=0.02, rtol=0.01)


def test_statistics_by_hand():
    # After normalisation, one channel is 1 on the left and -1 on the right.
    left = torch.tensor([[1.0, -1], [1, -1]])
    found = summarise([torch.stack([left, -left])[None], torch.ones(1, 3, 1, 1).cumsum(1)])[0]
    assert_close(found[:2], torch.zeros(2, 3), atol=1e-3, rtol=0)
    assert_close(
        found[2] * found[3].exp(), torch.tensor([-1.0, 0, 1]) * 1.5**0.5, atol=1e-3, rtol=0
    )
    assert tapped(range(1, 13)) == [4, 8, 11]


@pytest.mark.parametrize("name", ["vit", "fine-dinov2", "resnet", "clip", "unusual-clip"])
def test_layers_leave_the_embedding_as_it_is(name):
    assert_has_layers(f"tiny/{name}")


@pytest.mark.parametrize("name", ["test_vit", "test_efficientnet", "test_convnext", "test_nfnet"])
def test_layers_of_timm_models(name, tmp_path):
    torch.manual_seed(0)
    save_for_hf(timm.create_model(name), tmp_path, safe_serialization=True)
    assert_has_layers(tmp_path)


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_layers_of_transformers_models(name, tmp_path):
    save_transformers(name, tmp_path)
    assert_has_layers(tmp_path)


@pytest.mark.parametrize("name", ["resnet12", "swin_t"])
def test_layers_of_a_checkpoint(name, tmp_path):
    save_file(build(name, 64, [4, 8, 8, 12]).state_dict(), file := tmp_path / "a.safetensors")
    assert_has_layers(file, checkpoint={"architecture": name, "size": 64})


def test_layers_take_no_second_pass(encoded_rows):
    embed("tiny/vit", IMAGES, layers=True)
    layers("tiny/vit")
    assert encoded_rows["features"] == len(IMAGES)


@torch.no_grad()
@pytest.mark.parametrize("name", ["mobilevit", "efficientnet", "mobilenet_v2", "naflex"])
def test_a_backbone_is_fed_as_its_processor_would(name, tmp_path):
    model, processor = save_transformers(name, tmp_path)
    forward = getattr(model, "get_image_features", model)
    stock = forward(**processor(IMAGES, return_tensors="pt")).pooler_output
    assert (stock[0] - stock[1]).abs().max() > 0.01
    assert_close(embed(tmp_path, IMAGES), stock, atol=2e-3, rtol=0)
    assert cosine_similarity(embed(tmp_path, IMAGES, precision="bf16"), stock).min() > 0.8


def test_a_first_release_model_feeds_new_images_as_it_fed_its_examples(tmp_path):
    save_transformers("mobilevit", tmp_path)
    now = Backbone(str(tmp_path)).config
    options = {"model": str(tmp_path), "revision": now["revision"], "precision": "fp32"}
    keys, _ = inputs(IMAGES)
    found = Embedder({"main": options}).views(tiny.files(IMAGES), keys, progress=False)["main"]
    swapped = [Image.merge("RGB", image.split()[::-1]) for image in IMAGES]
    assert_close(found, embed(tmp_path, swapped), atol=1e-4, rtol=0)


@torch.no_grad()
def test_both_towers_of_siglip(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSIGHT_STOCK", "1")  # compiling it would take half a minute
    tiny.siglip(folder := tmp_path / "siglip")
    model, transform = open_clip.create_model_from_pretrained(f"local-dir:{folder}")
    images = [tiny.sample(label, 0, (224, 224)) for label in range(2)]
    stock = model.eval().encode_image(torch.stack(list(map(transform, images))))
    assert_close(embed(folder, images), stock, atol=1e-4, rtol=0)

    texts = ["A red_car!", "a  blue, round bird", "cat " * 20]
    stock = normalize(model.encode_text(open_clip.get_tokenizer(f"local-dir:{folder}")(texts)))
    ours = TextEncoder(str(folder), precision="fp32").embed(texts)
    np.testing.assert_allclose(np.concatenate(ours), stock, atol=1e-5)


def long_image(label, place, size=(160, 32)):
    image = Image.new("RGB", size, "silver")
    image.paste(tiny.sample(label, 0, (32, 32)), place)
    return image


@pytest.mark.parametrize(
    ("size", "count"),
    [
        ((78, 32), 1),
        ((80, 32), 3),
        ((112, 32), 5),
        ((160, 32), 6),
        ((32, 96), 4),
        ((3200, 32), 9),
        ((9, 1), 9),
    ],
)
def test_only_a_long_image_is_tiled(size, count):
    found = Backbone("tiny/vit", tiles=8).prepare(lambda _: long_image(0, (0, 0), size))
    assert found.shape == (count, 3, 32, 32)


def test_a_small_object_is_found_anywhere_in_a_long_image():
    long = [long_image(0, (0, 0)), long_image(1, (96, 0)), long_image(2, (0, 64), (32, 160))]
    plain = embed("tiny/vit", [tiny.sample(label, 0, (32, 32)) for label in range(3)])
    tiled, stretched = ((embed("tiny/vit", long, tiles=n) - plain).norm(dim=1) for n in (8, 1))
    assert (tiled < stretched / 3).all()


def test_the_tiles_of_a_blank_image_count_the_same():
    _, weights = merged(torch.zeros(4, 3, 8, 8), torch.ones(4, 5), torch.eye(4))
    assert_close(weights, torch.full((4,), 0.25))
