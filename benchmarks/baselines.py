"""A training step of each baseline that EasyFSL has: 5-way 5-shot with 15 queries, on Conv-4.

The baseline is EasyFSL's loop as its tutorial has it, on images that are already tensors. It is
also timed `tuned`, with what ours uses too: channels last, and the device's fastest floats.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.nn.functional import cross_entropy

from benchmarks.timing import race
from benchmarks.twins import Twin, twin
from fewsight.encoders.architectures import channels_last
from fewsight.encoders.precision import autocast, float_type
from fewsight.machine import find_device
from fewsight.methods.base import Pool
from fewsight.methods.from_pixels import Training, centred
from fewsight.methods.registry import build

WAY, SHOT, QUERIES = 5, 5, 15


def run(rounds: int = 15) -> Iterator[dict[str, Any]]:
    device = find_device()
    pixels = torch.randint(256, (400, 3, 32, 32), dtype=torch.uint8, device=device)
    base = Pool({"pixels": pixels}, torch.arange(400, device=device) % 20)
    for name in ("protonet", "relation_net", "matching_net", "feat"):
        settings: dict[str, Any] = {"way": WAY, "shots": [SHOT], "queries": QUERIES}
        if name == "matching_net":
            settings["context_steps"] = WAY * SHOT  # as many as EasyFSL takes
        training = build(name, {"train": settings}).trainer
        assert isinstance(training, Training)
        network, _ = training.build(base, 0)
        losses = training.losses(network, base, 0)
        ours = _stepper(network, lambda losses=losses: losses(0)["loss"])  # type: ignore[misc]
        images = centred(pixels[: WAY * (SHOT + QUERIES)] / 255)
        plain, tuned = twin(name, network), twin(name, network)
        as_is = _stepper(plain.model, partial(_loss, plain, images, "fp32"))
        faster = partial(_loss, tuned, channels_last(images), float_type(device))
        against_tuned = race(ours, _stepper(tuned.model, faster), rounds=rounds)["speedup"]
        about = {"case": name, "precision": float_type(device), "speedup_tuned": against_tuned}
        yield about | race(ours, as_is, rounds=rounds)


def _loss(theirs: Twin, images: torch.Tensor, precision: str) -> torch.Tensor:
    labels = torch.arange(len(images), device=images.device) % WAY
    with autocast(precision, images.device):
        theirs.model.process_support_set(images[: WAY * SHOT], labels[: WAY * SHOT])
        return cross_entropy(theirs.model(images[WAY * SHOT :]), labels[WAY * SHOT :])


def _stepper(model: torch.nn.Module, loss: Callable[[], torch.Tensor]) -> Callable[[], None]:
    optimizer = torch.optim.AdamW(model.to(find_device()).train().parameters(), fused=True)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step
