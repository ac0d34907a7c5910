"""What PMCE learns from the base classes: its bank, and its enhancer."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fewsight.artifacts import Weights
from fewsight.errors import FewsightError
from fewsight.methods.base import Source, class_means
from fewsight.methods.networks import pack
from fewsight.methods.pmce.bank import build_bank, transform
from fewsight.methods.pmce.enhancer import Enhancer, contrastive_loss, preservation_loss
from fewsight.methods.pmce.method import Pmce
from fewsight.methods.pmce.settings import BankSettings, EnhancerSettings
from fewsight.randomness import seeded
from fewsight.training.loop import Job, train
from fewsight.training.schedules import shuffled_batches
from fewsight.training.validation import validator

DECAY_AT = 0.6  # of the schedule, the learning rate drops tenfold: epoch 30 of the paper's 50


def train_bank(source: Source, settings: BankSettings, seed: int) -> Weights:
    base = source.base
    assert base is not None
    assert base.names is not None
    return build_bank(base.take()["main"], base.labels, base.names, tukey=settings.tukey)


def train_enhancer(source: Source, settings: EnhancerSettings, seed: int) -> Weights:
    """On cached features. Each step draws an image's own, or one of its augmented views."""
    base, bank = source.base, source.trained["bank"]
    assert base is not None
    device, (classes, visual) = base.labels.device, bank["means"].shape
    if visual % settings.heads:
        raise FewsightError(f"Set train_enhancer.heads to a divisor of {visual}, the feature size.")
    arguments = {"visual": visual, "text": bank["names"].shape[1], "heads": settings.heads}
    with seeded(device, seed):
        enhancer, classifier = Enhancer(**arguments, beta=settings.beta), nn.Linear(visual, classes)
    model = nn.ModuleList([enhancer, classifier]).to(device)
    batches, rows_of = shuffled_batches(base.labels, settings.batch, seed)
    steps = settings.epochs * batches

    def losses(step: int) -> dict[str, Tensor]:
        rows = rows_of(step)
        views, labels = base.take(rows), base.labels[rows]
        choices = views["main"][:, None]
        if "augmented" in views:
            choices = torch.cat([choices, views["augmented"]], 1)
        drawn = torch.randint(choices.shape[1], (len(rows), 1, 1), device=device)
        features = transform(bank, choices.take_along_dim(drawn, 1)[:, 0])
        sentences = enhancer.project(views["captions"])
        if "tokens" in views:
            enhanced = enhancer.each(features, views["tokens"])
        else:
            enhanced = enhancer(features, sentences)
        cls = cross_entropy(classifier(enhanced), labels)  # Eq. 19
        rec = preservation_loss(enhanced, bank["means"][labels])
        con = contrastive_loss(sentences, labels, settings.tau_c)
        total = cls + settings.lambda_rec * rec + settings.lambda_con * con  # Eq. 23
        return {"loss": total, "cls": cls, "rec": rec, "con": con}

    # PMCE's own defaults, not the `pmce` block, so that changing alpha never retrains.
    validate = validator(
        Pmce(), lambda: bank | pack(enhancer, arguments), source.val, settings.validation, seed
    )
    job = Job(
        name="train_enhancer",
        model=model,
        optimizer=torch.optim.Adam(model.parameters(), fused=True),
        steps=steps,
        learning_rate=lambda step: settings.learning_rate * (1 if step < DECAY_AT * steps else 0.1),
        losses=losses,
        validate=validate,
        rounds=settings.validation.rounds,
        seed=seed,
    )
    train(job)
    captions = base.views["captions"]
    assert isinstance(captions, Tensor)
    caption_means = class_means(captions, base.labels)  # for the `captions` cue
    return pack(enhancer, arguments) | {"caption_means": caption_means}
