"""Run the training that a plan describes, and store its result with what it was made from."""

import pkgutil
import random
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from fewsight.artifacts import Meta, Weights, write_json, write_weights
from fewsight.errors import FewsightError
from fewsight.inputs.artifacts import Loader
from fewsight.inputs.table import INPUTS
from fewsight.machine import find_device
from fewsight.methods.base import Source
from fewsight.methods.registry import method_class
from fewsight.randomness import seeded
from fewsight.settings import parse
from fewsight.training.loop import resumable
from fewsight.training.validation import digest


def train_planned(plan: Meta, artifacts: Path, folder: Path) -> None:
    dataset, seed = plan["dataset"], plan["seed"]
    inputs = Loader(artifacts, plan["reads"], dataset, find_device(), plan.get("backbones"))
    function, size = _training(plan)
    source = inputs.source(size)
    about: Meta = {
        "encoders": inputs.encoders(dataset),
        "class_ids": [c.id for c in inputs.dataset(dataset).split("base").classes],
    }
    random.seed(seed)  # for a user's code: ours has generators of its own
    np.random.seed(seed % 2**32)
    with resumable([plan, digest(source)]) as run, seeded(inputs.device, seed):
        weights = function(source)
        if not isinstance(weights, dict) or weights.keys() & about.keys():
            raise FewsightError(
                f"The training of {folder.name} must return a dict of tensors and JSON values, "
                f"under other names than {' and '.join(about)}."
            )
        if "pixels" in plan["reads"]:
            weights.setdefault("size", size)  # so that evaluation sees pixels of the same size
        write_weights(folder / "weights.safetensors", weights | about)
        if run.curve:
            write_json(folder / "curve.json", run.curve)


def _training(plan: Meta) -> tuple[Callable[[Source], Weights], int]:
    """The function from the source to weights, and the size of the pixels that it takes."""
    if plan["kind"] == "train":
        method_class(plan["method"])  # which imports the trainer's module
        module, name = plan["trainer"]
        trainer = parse(getattr(sys.modules[module], name), plan["settings"]["train"])
        return partial(trainer.run, seed=plan["seed"]), plan["size"]
    row = INPUTS[plan["kind"]]
    blocks: list[object] = [
        parse(kind, plan["settings"][block]) for block, kind in row.blocks.items()
    ]
    function = pkgutil.resolve_name(row.trainer)
    return lambda source: function(source, *blocks, plan["seed"]), getattr(blocks[0], "size", 0)
