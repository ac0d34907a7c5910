"""Captioners give what stock `generate` would."""

import shutil

import numpy as np
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from torch.nn.functional import one_hot

from fewsight.encoders.captioner import Captioner
from fewsight.encoders.captioners.greedy import greedy
from fewsight.errors import FewsightError
from tests import tiny
from tests.encoding import ASKING, IMAGES, folder_of, inputs

pytestmark = pytest.mark.usefixtures("models")


def stock_captions(name, images, prompt, prefix, max_tokens, size=None):
    model = hf.AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
    processor, captions = hf.AutoProcessor.from_pretrained(name), []
    for image in images:
        if model.config.model_type == "blip":
            sized = {"size": {"height": size, "width": size}} if size else {}
            given = processor(image, text=prefix or None, return_tensors="pt", **sized)
            ids = model.generate(**given, max_new_tokens=max_tokens, interpolate_pos_encoding=True)
            captions.append(processor.decode(ids[0, 1:], skip_special_tokens=True))
            continue
        content = [{"type": "image"}, {"type": "text", "text": prompt}]
        chat = processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        tile = {"do_image_splitting": False, "size": processor.image_processor.max_image_size}
        given = processor(
            text=f"{chat} {prefix}".rstrip(), images=[image], return_tensors="pt", **tile
        )
        ids = model.generate(**given, max_new_tokens=max_tokens)[0, given.input_ids.shape[1] :]
        captions.append(
            prefix + "".join(processor.decode(ids, skip_special_tokens=True).partition(".")[:2])
        )
    return captions


@pytest.mark.parametrize("stock", ["", "1"])
@pytest.mark.parametrize(
    ("model", "prefix", "size"),
    [("tiny/blip", "", None), ("tiny/blip", "an image of", 48), ("tiny/smolvlm", "", 48)],
)
def test_eq_9_captions_equal_stock_generate(monkeypatch, model, prefix, size, stock):
    monkeypatch.setenv("FEWSIGHT_STOCK", stock)
    ours = Captioner(model, **ASKING | {"prefix": prefix, "size": size}).caption(*inputs())
    assert ours == stock_captions(model, IMAGES, "a", prefix, 6, size)
    assert len(set(ours)) > 2


@pytest.mark.parametrize("write", [tiny.git, tiny.vit_gpt2, tiny.llava])
def test_any_other_captioner_runs_through_generate(tmp_path, write):
    write(tmp_path)
    ours = Captioner(str(tmp_path), **ASKING, size=224).caption(*inputs())
    model, form = (
        kind.from_pretrained(tmp_path)
        for kind in (hf.AutoModelForImageTextToText, hf.AutoImageProcessor)
    )
    for image, caption in zip(IMAGES, ours, strict=True):
        given = form(image, return_tensors="pt")
        if write is tiny.llava:
            given = hf.AutoProcessor.from_pretrained(tmp_path)(
                image, "<image> a", return_tensors="pt"
            )
        ids = model.generate(**given, max_new_tokens=6)[0, len(given.get("input_ids", [[]])[0]) :]
        assert caption == hf.AutoTokenizer.from_pretrained(tmp_path).decode(
            ids, skip_special_tokens=True
        )
    assert len(set(ours)) > 2


def test_a_captioner_that_needs_a_question_is_asked_the_prompt(tmp_path):
    tiny.llava(tmp_path)
    asked = Captioner(str(tmp_path), **ASKING).caption(*inputs())
    (tmp_path / "chat_template.jinja").unlink()
    assert Captioner(str(tmp_path), **ASKING | {"prompt": "<image> a"}).caption(*inputs()) == asked


@pytest.mark.parametrize("stock", ["", "1"])
def test_a_decoder_that_overflows_stores_no_caption(tmp_path, store, monkeypatch, stock):
    monkeypatch.setenv("FEWSIGHT_STOCK", stock)
    path = shutil.copytree(folder_of("tiny/blip"), tmp_path / "blip") / "model.safetensors"
    weights = {name: x * 1e6 if "cls." in name else x for name, x in load_file(path).items()}
    save_file(weights, path, {"format": "pt"})
    with pytest.raises(FewsightError, match="NaN or infinite logits"):
        Captioner(str(path.parent), **ASKING | {"precision": "fp16"}).caption(*inputs())
    assert not list(store.rglob("*.parquet"))


def test_finished_captions_leave_the_batch():
    sizes = []

    def count_down(tokens, seen, cache):
        sizes.append(len(seen))
        return one_hot((seen if tokens is None else tokens[:, 0] - 1).clamp_min(0), 9)

    captions = greedy(count_down, torch.tensor([1, 0, 8, 2]), {0}, 5)
    assert captions == [[1, 0], [0], [8, 7, 6, 5, 4], [2, 1, 0]]
    assert sizes == [4, 3, 2, 2, 2]


@pytest.mark.parametrize("model", ["tiny/blip", "tiny/smolvlm"])
@pytest.mark.parametrize("precision", ["bf16", "fp16", "int8"])
def test_reduced_precision_gives_mostly_the_same_captions(model, precision):
    low = Captioner(model, **ASKING | {"precision": precision}).caption(*inputs())
    assert np.mean(np.equal(low, Captioner(model, **ASKING).caption(*inputs()))) >= 0.6
