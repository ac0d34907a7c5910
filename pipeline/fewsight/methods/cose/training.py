"""Train CoSeLearner on episodes of the base classes, or distil it into a student."""

from dataclasses import replace
from inspect import signature
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fewsight.artifacts import Weights
from fewsight.encoders.augment import augment
from fewsight.encoders.precision import float_type
from fewsight.methods.base import Pool, Source, Support, query_loss
from fewsight.methods.cose.echelon import GROUPS, WIDTH
from fewsight.methods.cose.method import Cose
from fewsight.methods.cose.network import (
    CoseNetwork,
    colour_loss,
    embedding_loss,
    matrix_loss,
    prototype_logits,
)
from fewsight.methods.cose.patterns import Generation
from fewsight.methods.cose.settings import CoseSettings, DistillSettings
from fewsight.methods.networks import pack, unpack
from fewsight.randomness import seeded
from fewsight.training.loop import Job, train
from fewsight.training.schedules import cosine_decay, episode_rows
from fewsight.training.validation import validator


class Batch(NamedTuple):
    rgb: Tensor  # (episodes, samples, 3, size, size): supports, then queries in random order
    members: Tensor  # (episodes, way, supports)
    labels: Tensor  # (episodes, queries)
    classes: Tensor  # (episodes, samples), among all base classes


def train_cose(source: Source, settings: CoseSettings, seed: int) -> Weights:
    return _train(source, settings, None, seed)


def distill_cose(
    source: Source, settings: CoseSettings, distill: DistillSettings, seed: int
) -> Weights:
    """A student without attention, whose teacher is the source's `train_cose`."""
    student = replace(settings, attention=False, generations=distill.depth, steps=distill.steps)
    return _train(source, student, distill, seed)


def _train(
    source: Source, settings: CoseSettings, distill: DistillSettings | None, seed: int
) -> Weights:
    base = source.base
    assert base is not None
    teacher = unpack(CoseNetwork, source.trained["train_cose"]) if distill else None
    arguments = architecture(settings)
    with seeded(base.labels.device, seed):
        network = CoseNetwork(**arguments)
        classifier = nn.Linear(GROUPS * WIDTH, int(base.labels.max()) + 1)
    model = nn.ModuleList([network, classifier]).to(base.labels.device)

    def losses(step: int) -> dict[str, Tensor]:
        batch = draw_batch(base, settings, seed, step)
        embeddings = encode(network, batch.rgb)
        history = network(embeddings, batch.members)
        found = learner_losses(embeddings, history, batch, settings)
        found["classes"] = query_loss(classifier(embeddings.flatten(2)), batch.classes)
        found["loss"] = found["loss"] + settings.lambda_classes * found["classes"]
        if teacher and distill and distill.gamma:  # Eq. 11
            with torch.no_grad():
                teacher_history = teacher(encode(teacher, batch.rgb), batch.members, whole=False)
            supports = batch.members.shape[2]
            links = history[-1].relations[0].to_supports(supports)
            teacher_links = teacher_history[-1].relations[0].to_supports(supports)
            found["colour"] = colour_loss(links, teacher_links, distill.temperature)
            found["loss"] = found["loss"] + distill.gamma * found["colour"]
        return found

    def weights() -> Weights:
        return pack(network, arguments) | {"size": settings.size}

    job = Job(
        name="distill_cose" if distill else "train_cose",
        model=model,
        optimizer=torch.optim.Adam(
            model.parameters(), weight_decay=settings.weight_decay, fused=True
        ),
        steps=settings.steps,
        learning_rate=lambda step: settings.learning_rate * _decay(settings, step),
        losses=losses,
        validate=validator(Cose(), weights, source.val, settings.validation, seed),
        rounds=settings.validation.rounds,
        seed=seed,
        size="train_cose.episodes, way or queries",
    )
    train(job)
    return weights()


def architecture(settings: CoseSettings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in signature(CoseNetwork).parameters}


def draw_batch(base: Pool, settings: CoseSettings, seed: int, step: int) -> Batch:
    rows, support_labels, labels = episode_rows(
        base, settings.way, settings.shots, settings.queries, settings.episodes, seed, step
    )
    rgb = augment(base.views["pixels"][rows.flatten()] / 255, 4, 0.1).unflatten(0, rows.shape)
    return Batch(rgb, Support({}, support_labels, settings.way).members, labels, base.labels[rows])


def encode(network: CoseNetwork, rgb: Tensor) -> Tensor:
    """All of a step's images in one call: BatchNorm must not see a position's images apart."""
    embeddings = network.echelon.forward(rgb.flatten(0, 1), precision=float_type(rgb.device))
    return embeddings.unflatten(0, rgb.shape[:2])


def learner_losses(
    embeddings: Tensor, history: list[Generation], batch: Batch, settings: CoseSettings
) -> dict[str, Tensor]:
    """Eq. 10, as means over queries, and a prototype loss on the encoder."""
    members, labels = batch.members, batch.labels
    matrix = embedding = embeddings.new_zeros(())
    for relations, core in history:
        first, second, third = (
            matrix_loss(m, members, labels, literal=settings.matrix_loss == "literal")
            for m in relations
        )
        matrix = matrix + first + settings.lambda_colour * (second + third)
        embedding = embedding + embedding_loss(core, members, labels)
    prototype = query_loss(prototype_logits(embeddings, members), labels)
    total = matrix + settings.beta * embedding + settings.lambda_prototype * prototype
    return {"loss": total, "matrix": matrix, "embedding": embedding, "prototype": prototype}


def _decay(settings: CoseSettings, step: int) -> float:
    if settings.schedule == "halve":
        return 1 if step < settings.steps / 2 else 0.5
    return cosine_decay(step, settings.steps)
