"""Gaussian classes in every view, and untrained networks, for testing methods without models."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from fewsight.data.episodes import draw
from fewsight.encoders.networks import plain_network
from fewsight.evaluation.run import Runner
from fewsight.inputs.table import LAYERS, NETWORK, kind_of
from fewsight.methods.base import Pool, Source, unit
from fewsight.methods.cose.network import CoseNetwork
from fewsight.methods.networks import pack
from fewsight.methods.pmce.bank import build_bank
from fewsight.methods.pmce.enhancer import Enhancer
from fewsight.methods.registry import build
from fewsight.randomness import seeded

FROM_PIXELS = ["protonet", "matching_net", "relation_net", "maml", "baseline_plus", "feat", "frn"]
TEXT = 16
COSE = {"size": 32, "colour": "lab", "grouped": True, "attention": True, "generations": 2}
COSE |= {"shortcut": True, "dropout": 0.0}


def pool(classes=8, images=12, noise=0.8, seed=0):
    """Every view is the same linear function of a class's name in every pool, plus noise."""
    world, own = torch.Generator().manual_seed(99), torch.Generator().manual_seed(seed)
    labels = torch.arange(classes).repeat_interleave(images)
    names = unit(torch.randn(classes, TEXT, generator=own))

    def view(matrix):
        centres = (names @ matrix)[labels]
        return centres + noise * centres.std() * torch.randn(centres.shape, generator=own)

    views = {name: view(torch.randn(TEXT, 24, generator=world)) + 1 for name in ("main", "fusion")}
    # As in CLIP, what all images and all texts have in common dwarfs the rest.
    views |= {name: unit(view(torch.eye(TEXT)) * 0.2 + 0.25) for name in ("clip", "captions")}
    coarse = view(torch.randn(TEXT, 48, generator=world)).view(-1, 3, 4, 4)
    pixels = (128 + 40 * coarse).clamp(0, 255).repeat_interleave(8, 2).repeat_interleave(8, 3)
    return Pool(views | {"pixels": pixels.byte()}, labels, unit(0.2 * names + 0.25))


def only(pool, reads):
    """Any other backbone sees what `main` does, and its feature map is that in each position."""
    views = {name: view for name, view in pool.views.items() if name in reads}
    networks = {}
    for name in sorted(reads - views.keys()):
        if name.endswith(LAYERS):
            continue
        if name.endswith(NETWORK):
            views[name], networks[name] = pool.views["pixels"], _network()
        elif kind_of(name) == "features":
            views[name] = pool.views["main"]
        elif kind_of(name) == "maps":
            views[name] = pool.views["main"][..., None, None] * torch.tensor([[1, 0.5], [0.8, 0.9]])
    return Pool(views, pool.labels, pool.names if "names" in reads else None, networks)


def _network():
    with seeded(torch.device("cpu"), 0):
        blocks = [nn.Sequential(nn.Linear(48, 48), nn.Tanh()) for _ in range(2)]
    module = nn.Sequential(nn.AvgPool2d(8), nn.Flatten(), nn.Sequential(*blocks))
    return plain_network(module.requires_grad_(False), 32)


def source(reads):
    torch.manual_seed(0)
    base, arguments = pool(classes=24, seed=1), {"visual": 24, "text": TEXT, "heads": 4}
    enhancer = pack(Enhancer(**arguments), arguments) | {"caption_means": base.names}
    trained = {
        "bank": build_bank(base.views["main"], base.labels, base.names, tukey=True),
        "train_enhancer": enhancer,
    }
    for stage in {"train_cose", "distill_cose"} & reads:
        network = CoseNetwork(**COSE)
        for parameter in network.patterns.parameters():  # or the zeros would hide most layers
            parameter.data += 0.1 * torch.randn_like(parameter)
        network.echelon(base.views["pixels"][::4] / 255)  # gives BatchNorm some statistics
        trained[stage] = pack(network, COSE) | {"size": 32}
    return Source(only(base, reads), only(pool(seed=2), reads), trained)


def small(name, settings=None):
    """A method, with a network and a schedule that these pools need no more than."""
    train = {"widths": [16] * 4, "steps": 40, "learning_rate": 0.003, "way": 6}
    train |= {"validation": {"episodes": 0}}
    if name == "baseline_plus":
        train["batch"] = 4 * train.pop("way")
    short = {"train": train} if name in FROM_PIXELS else {}
    return build(name, ({"steps": 2, "blocks": 1} if name == "lora" else short) | (settings or {}))


def trained_source(method, known=None):
    known = known or source(method.reads)
    if not (trainer := method.trainer):
        return known
    trained = trainer.run(source(trainer.reads or method.reads), 0)
    return replace(known, trained={**known.trained, "train": trained})


def runner(method, images=None, known=None):
    known = trained_source(method, known)
    learned = method.learn(known)
    return Runner.on(method, learned, only(images or pool(), method.reads))


def episodes(images=None, *, way=4, shot=2, queries=3, count=20, seed=0, **options):
    labels, rng = (images or pool()).labels.numpy(), np.random.default_rng(seed)
    return draw(labels, way=way, shot=shot, queries=queries, count=count, rng=rng, **options)
