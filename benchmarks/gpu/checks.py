"""Run each method, kind of encoder and trainer on the device and on the CPU, and compare."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from benchmarks.inputs import PARAMS, clipart, keyed
from benchmarks.timing import empty_cache
from fewsight.artifacts import Meta, Weights
from fewsight.encoders.backbone import Backbone
from fewsight.encoders.captioner import Captioner
from fewsight.encoders.network import Network
from fewsight.evaluation.run import Runner
from fewsight.inputs.table import BLOCKS
from fewsight.machine import find_device
from fewsight.methods.base import Pool, Source
from fewsight.methods.cose.training import distill_cose, train_cose
from fewsight.methods.pmce.training import train_enhancer
from fewsight.methods.registry import METHODS
from fewsight.settings import parse
from fewsight.training.loop import resumable
from fewsight.training.pretrain import pretrain
from tests import synthetic, tiny

_CPU = torch.device("cpu")
_ONCE = {"validation": {"rounds": 1, "episodes": 4, "way": 2, "shots": [1], "queries": 2}}


def methods() -> Meta:
    """The largest difference in any probability."""

    known = cache(lambda name: synthetic.trained_source(synthetic.small(name)))

    def probabilities(name: str, device: torch.device) -> torch.Tensor:
        method = synthetic.small(name)
        learned = method.learn(_moved(known(name), device))
        pool = _moved(synthetic.only(synthetic.pool(), method.reads), device)
        return Runner.on(method, learned, pool).logits(synthetic.episodes()).softmax(2)

    gaps = {
        name: float((probabilities(name, find_device()) - probabilities(name, _CPU)).abs().max())
        for name in METHODS
    }
    return {"gaps": gaps, "disagree": [name for name, gap in gaps.items() if not gap < 0.02]}


def encoders() -> Meta:
    """Small random models in the device's own precision, against fp32 on the CPU."""

    def both(work: Callable[[str], Any]) -> tuple[Any, Any]:
        with empty_cache():
            ours = work("auto")
        with empty_cache(), mock.patch.dict(os.environ, FEWSIGHT_DEVICE="cpu"):
            return ours, work("fp32")

    def embed(model: Path, precision: str) -> torch.Tensor:
        backbone = Backbone(str(model), precision=precision, layers=True, tiles=8)
        return torch.from_numpy(next(backbone.embed(*keyed(clipart(32)))))

    def caption(model: Path, precision: str) -> list[str]:
        asking = {"revision": "main", "prompt": "a", "prefix": "", "max_tokens": 6}
        return Captioner(str(model), precision=precision, **asking).caption(*keyed(clipart(32)))  # type: ignore[arg-type]

    cosines, equal = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for name in ("vit", "fine-dinov2", "blip", "smolvlm"):
            tiny.MODELS[name](model := Path(folder, name))
            if name in ("blip", "smolvlm"):
                equal[name] = float(np.equal(*both(partial(caption, model))).mean())
            else:
                cosines[name] = float(torch.cosine_similarity(*both(partial(embed, model))).min())
    disagree = [name for name, x in cosines.items() if not x > 0.999]
    disagree += [name for name, x in equal.items() if x < 0.6]
    return {"least_cosine": cosines, "equal_captions": equal, "disagree": disagree}


def trainers() -> Meta:
    """The mean loss of a few steps. Each device draws its own augmentations, so they differ a bit.

    `repeats` says whether a second run on the device gives the very same weights.
    """

    def block(name: str, **changes: Any) -> Any:
        return parse(BLOCKS[name], PARAMS[name] | changes)

    cose = block("train_cose", steps=3, **_ONCE)
    short = {"epochs": 1, "batch": 12, "learning_rate": 1e-4} | _ONCE
    swin = block("pretrain", architecture="swin_t", optimizer="adamw", **short)
    runs: dict[str, Callable[[Source], Weights]] = {
        "enhancer": lambda x: train_enhancer(x, block("train_enhancer", epochs=2, **_ONCE), 0),
        "cose": lambda x: train_cose(x, cose, 0),
        "cose_distilled": lambda x: distill_cose(x, cose, block("distill_cose", steps=3), 0),
        "resnet12": lambda x: pretrain(_few(x), block("pretrain", **short), 0),
        "swin_t": lambda x: pretrain(_few(x), swin, 0),
    }
    source, found = synthetic.source({"main", "captions", "names", "pixels", "train_cose"}), {}
    for name, run in runs.items():
        results: list[tuple[float, Weights]] = []
        for device in (_CPU, find_device(), find_device()):
            with resumable([name, len(results)]) as kept:
                weights = run(_moved(source, device))
            results.append((kept.curve[0]["loss"], weights))
        (on_cpu, _), (loss, one), (_, other) = results
        same = all(torch.equal(x, other[key]) for key, x in one.items() if torch.is_tensor(x))
        found[name] = {"loss": loss, "loss_on_cpu": on_cpu, "repeats": same}
    apart = [name for name, x in found.items() if not abs(x["loss"] / x["loss_on_cpu"] - 1) < 0.2]
    return found | {"disagree": apart}


def _few(source: Source) -> Source:
    """Two base classes."""
    assert source.base
    rows = (source.base.labels < 2).nonzero()[:, 0]
    return Source(Pool(source.base.take(rows), source.base.labels[rows]))


def _moved(x: Any, device: torch.device) -> Any:
    if isinstance(x, Source | Pool):
        return replace(x, **{name: _moved(getattr(x, name), device) for name in vars(x)})
    if isinstance(x, dict):
        return {name: _moved(value, device) for name, value in x.items()}
    if isinstance(x, Network):
        x.module.to(device)
    return x.to(device) if torch.is_tensor(x) else x
