"""Captions to embeddings, against open_clip's `encode_text` on its 77 tokens.

captions.txt is model-written: SmolVLM on 250 CIFAR-100 images. The names are miniImageNet's.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import torch
from torch import Tensor

from benchmarks.inputs import PARAMS
from benchmarks.timing import afresh, equal_embeddings, race
from fewsight.data.tables import read_csv
from fewsight.encoders.text import TextEncoder
from fewsight.parallel import batches
from fewsight.project.template import LIBRARY


def run() -> Iterator[dict[str, Any]]:
    captions = Path(__file__).with_name("captions.txt").read_text("utf-8").splitlines()
    yield _case(captions, "captions")
    rows = read_csv(LIBRARY / "data/benchmarks/mini_imagenet.csv", ["name"])
    yield _case([f"a photo of a {row['name']}" for row in rows], "class names")


def _case(texts: list[str], what: str) -> dict[str, Any]:
    text = TextEncoder(**PARAMS["text"])
    name = f"local-dir:{text.snapshot.folder}"
    model, tokenize = open_clip.create_model(name).eval(), open_clip.get_tokenizer(name)
    model.to(text.device)

    def ours() -> Tensor:
        with afresh(text):
            return torch.from_numpy(np.concatenate(text.embed(texts, progress=False)))

    @torch.inference_mode()
    def baseline() -> Tensor:
        ids = (tokenize(batch).to(text.device) for batch in batches(texts, 32))
        return torch.cat([model.encode_text(batch).cpu() for batch in ids])

    about = {
        "case": f"{len(texts)} {what}, {len(set(texts))} distinct",
        "precision": text.precision,
    }
    return about | race(ours, baseline, equal_embeddings, rounds=1)
