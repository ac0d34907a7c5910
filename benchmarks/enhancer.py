"""PMCE's 50 epochs over 38,400 cached features, against running Swin-T again in every epoch.

The baseline would take days on a CPU, so one batch of it is timed, and only the backbone's part.
Both see the same features: the `features` benchmark checks that.
"""

from collections.abc import Iterator
from typing import Any

import torch
from transformers import AutoModel

from benchmarks.inputs import PARAMS, gaussian_classes
from benchmarks.timing import at_least, empty_cache, seconds, speedup
from fewsight.encoders.hub import snapshot
from fewsight.methods.base import Pool, Source, unit
from fewsight.methods.pmce.bank import build_bank
from fewsight.methods.pmce.settings import EnhancerSettings
from fewsight.methods.pmce.training import train_enhancer
from fewsight.settings import parse
from fewsight.training.loop import resumable


def run() -> Iterator[dict[str, Any]]:
    settings = parse(EnhancerSettings, PARAMS["train_enhancer"] | {"epochs": 50})
    pool, captions = gaussian_classes(64, 600), unit(gaussian_classes(64, 600, 512).take()["main"])
    features, names = pool.take()["main"], captions[::600]
    base = Pool({"main": features, "captions": captions}, pool.labels, names)
    source = Source(base, trained={"bank": build_bank(features, pool.labels, names, tukey=True)})
    with empty_cache(), resumable("benchmark") as run:
        fast = seconds(lambda: train_enhancer(source, settings, 0))
    learned = at_least("first_loss_over_last", run.curve[0]["loss"] / run.curve[-1]["loss"], 1)

    main = PARAMS["features"]["main"]
    swin = AutoModel.from_pretrained(snapshot(main["model"], main["revision"], "main").folder)
    pixels = torch.randn(settings.batch, 3, 224, 224, device=features.device)
    with torch.inference_mode():
        swin.to(features.device)(pixels[:8])
        slow = seconds(lambda: swin(pixels)) * settings.epochs * len(features) / len(pixels)
    yield {"case": "50 epochs of 38,400"} | learned | speedup(fast, slow)
