"""Real weights, which take downloads and minutes: set FEWSIGHT_REAL_MODELS=1 to run these."""

import os

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image
from torch.nn.functional import normalize

from fewsight.encoders.backbone import Backbone
from fewsight.encoders.captioner import Captioner
from fewsight.encoders.text import TextEncoder
from fewsight.errors import FewsightError
from fewsight.project.template import DEFAULTS
from fewsight.settings import read_yaml
from tests.encoding import inputs
from tests.projects import ROOT
from tests.test_captioners import stock_captions

pytestmark = pytest.mark.skipif(not os.environ.get("FEWSIGHT_REAL_MODELS"), reason=__doc__)


@pytest.mark.parametrize(
    ("model", "prefix", "size"),
    [
        ("Salesforce/blip-image-captioning-base", "", None),
        ("Salesforce/blip-image-captioning-large", "a photo of", 224),
        ("HuggingFaceTB/SmolVLM-256M-Instruct", "An image of", None),
    ],
)
def test_captions_equal_stock_and_name_the_subject(model, prefix, size):
    asking = {"prompt": "Describe this image briefly.", "prefix": prefix, "max_tokens": 30}
    asking["size"] = size
    try:
        captioner = Captioner(model, revision="main", precision="fp32", **asking)
    except FewsightError as error:
        pytest.skip(str(error))
    images = [Image.open(ROOT / f"data/clipart/{name}/01.jpg") for name in ("dog", "flower")]
    captions = captioner.caption(*inputs(images))
    assert captions == stock_captions(captioner.snapshot.folder, images, **asking)
    assert "dog" in captions[0]
    assert "flower" in captions[1]


@torch.no_grad()
def test_siglip_equals_stock_and_reads_other_languages():
    block = read_yaml(DEFAULTS)["features"]["clip"] | {"precision": "fp32"}
    backbone = Backbone(**block)
    name = f"local-dir:{backbone.snapshot.folder}"
    model, transform = open_clip.create_model_from_pretrained(name)
    images = [Image.open(ROOT / f"data/clipart/{name}/01.jpg") for name in ("dog", "flower")]
    ours = torch.from_numpy(next(backbone.embed(*inputs(images))))
    stock = model.eval().encode_image(torch.stack(list(map(transform, images))))
    assert torch.cosine_similarity(ours, stock).min() > 0.9999

    low = Backbone(**block | {"precision": "int8"}).embed(*inputs(images))
    assert 0.98 < torch.cosine_similarity(torch.from_numpy(next(low)), stock).min() < 0.9999

    texts = ["Ein Hund!", "花", "un_chien", "цветок"]
    encoder = TextEncoder(block["model"], revision=block["revision"], precision="fp32")
    names = torch.from_numpy(np.concatenate(encoder.embed(texts)))
    stock = model.encode_text(open_clip.get_tokenizer(name)(texts))
    assert torch.cosine_similarity(names, stock).min() > 0.9999
    assert (names @ normalize(ours).T).argmax(1).tolist() == [0, 1, 0, 1]
