"""The one training loop: validation, the best checkpoint, curves, and resuming after a kill."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fewsight.artifacts import Weights, read_weights, write_weights
from fewsight.cache.directory import share_cache_file
from fewsight.data.dataset import content_key
from fewsight.encoders.precision import float_type
from fewsight.errors import FewsightError, note
from fewsight.machine import cache_dir, is_out_of_memory
from fewsight.progress import ProgressBar
from fewsight.randomness import seeded

SAVE_SECONDS = 30


Curve = list[dict[str, float]]  # the losses and accuracy at each round


@dataclass(frozen=True, kw_only=True)
class Job:
    """A training run. Steps draw their randomness from `seed` and their own number alone."""

    name: str  # of its block in params.yaml
    model: nn.Module
    optimizer: torch.optim.Optimizer
    steps: int
    learning_rate: Callable[[int], float]  # by step
    losses: Callable[[int], dict[str, Tensor]]  # by step; "loss" is the one minimised
    validate: Callable[[], float | None]  # accuracy, or None to keep the last checkpoint
    rounds: int  # of validation
    seed: int
    inputs: Any = None  # JSON that tells it from the other jobs of one run
    size: str = ""  # the setting to lower if a step does not fit in memory; by default, `batch`


@dataclass
class Run:
    """The jobs of one stage."""

    key: Any  # JSON of the code, settings and data: only a run with the same key is resumed
    curve: Curve = field(default_factory=list)  # of its last job
    checkpoints: list[Path] = field(default_factory=list)


_run: ContextVar[Run | None] = ContextVar("run", default=None)


@contextmanager
def resumable(key: Any) -> Iterator[Run]:
    """Jobs in this block save checkpoints, which go when it succeeds. Write results inside it."""
    run = Run(key)
    token = _run.set(run)
    try:
        yield run
    finally:
        _run.reset(token)
    for path in run.checkpoints:
        with suppress(OSError):  # another user's, in a shared cache
            path.unlink(missing_ok=True)


@dataclass
class _Progress:
    step: int = 0
    best_accuracy: float = -1.0
    curve: list[dict[str, float]] = field(default_factory=list)
    recent: dict[str, list[float]] = field(default_factory=dict)  # losses since the last round
    scaler: dict[str, Any] = field(default_factory=dict)


def train(job: Job) -> Curve:
    """Leave the model with its best weights on validation episodes, and return its curve."""
    device = next(job.model.parameters()).device
    run = _run.get()
    path = _checkpoint(run, job, device) if run else None
    progress, best = _resume(job, path) if path and path.exists() else (_Progress(), {})
    rounds = {math.ceil(job.steps * (n + 1) / job.rounds) for n in range(job.rounds)}
    # Small gradients would vanish in fp16.
    scaler = torch.GradScaler(device.type, enabled=float_type(device) == "fp16")
    if progress.scaler:
        scaler.load_state_dict(progress.scaler)
    saved = time.monotonic()
    steps = range(progress.step, job.steps)
    with ProgressBar(steps, initial=progress.step, total=job.steps, desc=job.name) as bar:
        for step in bar:
            for name, value in _step(job, step, device, scaler).items():
                progress.recent.setdefault(name, []).append(value)
            progress.step, progress.scaler = step + 1, scaler.state_dict()
            if progress.step in rounds:
                point = {name: float(np.mean(values)) for name, values in progress.recent.items()}
                job.model.eval()
                if (accuracy := job.validate()) is not None:
                    point["val_accuracy"] = accuracy
                if accuracy is None or accuracy > progress.best_accuracy:
                    progress.best_accuracy = accuracy or 0.0
                    best = {name: x.clone() for name, x in job.model.state_dict().items()}
                progress.curve.append({"step": progress.step, **point})
                progress.recent = {}
                bar.set_postfix(point)
            if path and time.monotonic() - saved > SAVE_SECONDS:
                with suppress(OSError):  # a read-only cache only costs the chance to resume
                    _save(job, path, progress, best)
                saved = time.monotonic()
    job.model.load_state_dict(best)
    job.model.eval()
    if run:
        run.curve = progress.curve
    return progress.curve


def _step(job: Job, step: int, device: torch.device, scaler: torch.GradScaler) -> dict[str, float]:
    job.model.train()
    for group in job.optimizer.param_groups:
        group["lr"] = job.learning_rate(step)
    losses = _backward(job, step, device, scaler)
    if losses is None and _recompute_activations(job):
        losses = _backward(job, step, device, scaler)
    if losses is None:
        raise FewsightError(
            f"A step of {job.name} does not fit in the memory of {device}. "
            f"Lower {job.size or f'{job.name}.batch'}."
        )
    scaler.step(job.optimizer)
    scaler.update()
    values = dict(zip(losses, torch.stack(list(losses.values())).tolist(), strict=True))
    if not math.isfinite(values["loss"]):
        raise FewsightError(
            f"The loss is {values['loss']} at step {step + 1}. Lower {job.name}.learning_rate."
        )
    return values


def _backward(
    job: Job, step: int, device: torch.device, scaler: torch.GradScaler
) -> dict[str, Tensor] | None:
    """The step's losses, or None if the device ran out of memory."""
    job.optimizer.zero_grad()
    try:
        with seeded(device, job.seed, step + 1):
            losses = job.losses(step)
        scaler.scale(losses["loss"]).backward()
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return None  # and only now are the activations freed, with the traceback
    return losses


def _recompute_activations(job: Job) -> bool:
    """Have timm's networks keep few activations for the backward pass. The gradients are equal."""
    able: list[Any] = [x for x in job.model.modules() if hasattr(x, "set_grad_checkpointing")]
    for network in able:
        network.set_grad_checkpointing()
    if able:
        note(f"{job.name} ran out of memory. It now recomputes activations, which takes longer.")
    return bool(able)


def _checkpoint(run: Run, job: Job, device: torch.device) -> Path:
    number = len(run.checkpoints)
    facts = [run.key, number, job.seed, job.steps, job.inputs, device.type, torch.__version__]
    name = content_key(json.dumps(facts, sort_keys=True).encode())
    run.checkpoints.append(cache_dir() / "training" / f"{name}.safetensors")
    return run.checkpoints[-1]


def _save(job: Job, path: Path, progress: _Progress, best: Weights) -> None:
    parts = {"model": job.model.state_dict(), "best": best, **job.optimizer.state_dict()["state"]}
    tensors = {f"{part}/{name}": x for part, state in parts.items() for name, x in state.items()}
    # As text, since metadata is stored with sorted keys and the curve's order must survive.
    with share_cache_file(path):
        write_weights(path, tensors | {"progress": json.dumps(vars(progress))})


def _resume(job: Job, path: Path) -> tuple[_Progress, Weights]:
    try:
        saved = read_weights(path)
    except FewsightError:  # damaged, so the job starts again
        return _Progress(), {}
    progress = _Progress(**json.loads(saved.pop("progress")))
    parts: dict[str, Weights] = defaultdict(dict)
    for key, tensor in saved.items():
        part, name = key.split("/")
        parts[part][name] = tensor
    job.model.load_state_dict(parts["model"])
    state = {int(part): tensors for part, tensors in parts.items() if part.isdecimal()}
    job.optimizer.load_state_dict(job.optimizer.state_dict() | {"state": state})
    note(f"Resuming {job.name} at step {progress.step}.")
    return progress, parts["best"]
