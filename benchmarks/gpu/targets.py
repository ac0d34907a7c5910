"""The figures that need a GPU, each beside its target. As a `toy`, each only shows that it runs."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import caption
from benchmarks import cose as cose_benchmark
from benchmarks.gpu import cifar
from benchmarks.inputs import PARAMS, clipart
from fewsight.artifacts import Meta
from fewsight.data.episodes import draw
from fewsight.encoders.architectures import build
from fewsight.encoders.captioner import Captioner
from fewsight.encoders.networks import plain_network
from fewsight.evaluation.run import Runner
from fewsight.evaluation.statistics import accuracy
from fewsight.methods.base import Method, Pool, Source
from fewsight.methods.cose.method import Cose, CoseDistilled
from fewsight.methods.cose.settings import CoseSettings, DistillSettings
from fewsight.methods.cose.training import distill_cose, train_cose
from fewsight.methods.fusion.method import Fusion
from fewsight.methods.logistic import Logistic
from fewsight.methods.prototype import Prototype
from fewsight.methods.registry import build as build_method
from fewsight.project.presets import read_preset
from fewsight.settings import parse
from fewsight.training.loop import resumable
from fewsight.training.pretrain import pretrain
from fewsight.training.settings import PretrainSettings
from tests import synthetic, tiny

_COSE_STEPS, _DISTILL_STEPS = 20_000, 5_000
_NO_VALIDATION = {"validation": {"rounds": 1, "episodes": 0, "way": 2, "shots": [1], "queries": 1}}


def blip(toy: bool) -> Meta:
    """BLIP large's shapes with random weights, so every caption runs to 12 tokens."""
    with tempfile.TemporaryDirectory() as folder:
        (tiny.blip if toy else _random_blip)(folder)
        own = {"model": folder, "prefix": "", "max_tokens": 12, "size": 32 if toy else 224}
        found = caption.case(Captioner(**PARAMS["caption"] | own), clipart(4 if toy else 512))
    return found | {"target": "a speedup of 2"}


def cose_step(toy: bool) -> Meta:
    changes = {"episodes": 2, "queries": 1, "generations": 1} if toy else {}
    return next(cose_benchmark.run(**changes)) | {"target": "0.01 seconds"}


def baseline_steps(toy: bool) -> Meta:
    from benchmarks import baselines  # the only part that needs EasyFSL

    cases = list(baselines.run(rounds=1) if toy else baselines.run())
    return {"cases": cases, "target": "a speedup of 2"}


def cose(data: Path, toy: bool, preset: str = "cose-cifar-fs", **changes: int) -> Meta:
    """Train the preset's learner and, unless it is the control, distil it."""
    base, val, novel = _pools(data, toy)
    blocks = {
        name: PARAMS[name] | read_preset(preset)[name] for name in ("train_cose", "distill_cose")
    }
    if preset == "cose-cifar-fs":  # whose own schedule is for a CPU
        blocks["train_cose"]["steps"], blocks["distill_cose"]["steps"] = _COSE_STEPS, _DISTILL_STEPS
        blocks["train_cose"]["validation"]["rounds"] = 10
    if toy:
        blocks["train_cose"] |= {"steps": 2, "way": 4, "queries": 2} | _NO_VALIDATION
        blocks["distill_cose"]["steps"] = 2
    settings = parse(CoseSettings, blocks["train_cose"] | changes)
    distill = parse(DistillSettings, blocks["distill_cose"])
    with resumable(["cose", repr(settings), repr(distill)]) as run:
        source = Source(base, val, {"train_cose": train_cose(Source(base, val), settings, 0)})
        results = {"cose": _scores(Cose(), source, novel, toy), "curve": run.curve}
        if settings.generations:
            student = Source(trained={"distill_cose": distill_cose(source, settings, distill, 0)})
            results["cose_distilled"] = _scores(CoseDistilled(), student, novel, toy)
    return results | {"target": "62 / 76"}


def baseline(name: str, data: Path, toy: bool) -> Meta:
    """Its default schedule, from three seeds."""
    base, val, novel = _pools(data, toy)
    short = {"train": {"steps": 2} | _NO_VALIDATION} if toy else {}
    method, found = build_method(name, short), []
    assert method.trainer
    with resumable(repr(method)):
        for seed in range(1 if toy else 3):
            source = Source(trained={"train": method.trainer.run(Source(base, val), seed)})
            found.append(_scores(method, source, novel, toy))
    return {"seeds": found}


def resnet12(data: Path, toy: bool) -> Meta:
    pools = _pools(data, toy)
    changes = {"epochs": 1, "batch": 16} | _NO_VALIDATION if toy else {}
    settings = parse(PretrainSettings, PARAMS["pretrain"] | changes)
    with resumable(["resnet12", repr(settings)]) as run:
        start = time.monotonic()
        weights = pretrain(Source(pools[0], pools[1]), settings, 0)
        training = {"seconds_since_resuming": round(time.monotonic() - start), "curve": run.curve}
        module = build(**weights.pop("checkpoint")).to(pools[0].labels.device).eval()
        module.load_state_dict(weights)
        network = plain_network(module, settings.size)

        @torch.no_grad()
        def embedded(pool: Pool) -> Pool:
            features = torch.cat(list(map(network.embed, pool.take()["pixels"].split(256))))
            return replace(pool, views={"main": features, "fusion": features})

        base, val, novel = map(embedded, pools)
        chosen = {
            "prototype": Prototype(),
            "logistic": Logistic(),
            "fusion": Fusion(views=("fusion",)),
        }
        found = {name: _scores(x, Source(base, val), novel, toy) for name, x in chosen.items()}
    return found | training | {"target": "75 / 88 for a baseline, and 85 at 1-shot for fusion"}


def _scores(method: Method, source: Source, novel: Pool, toy: bool) -> Meta:
    runner, found = Runner.on(method, method.learn(source), novel), {}
    sizes: Meta = {"queries": 1, "count": 4} if toy else {"queries": 15, "count": 2000}
    for shot in (1, 5):
        rng = np.random.default_rng(0)
        episodes = draw(novel.labels.cpu().numpy(), way=5, shot=shot, rng=rng, **sizes)
        found[f"5way_{shot}shot"] = accuracy(runner.correct(episodes), episodes)
    return found


def _pools(data: Path, toy: bool) -> list[Pool]:
    if not toy:
        return cifar.pools(data)
    return [synthetic.pool(classes=5, images=6, seed=seed).only(["pixels"]) for seed in range(3)]


def _random_blip(folder: Any) -> None:
    import transformers as hf

    torch.manual_seed(0)
    sizes = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24}
    config = hf.BlipConfig(
        vision_config=sizes | {"num_attention_heads": 16, "initializer_range": 0.02},
        text_config={"num_attention_heads": 12},
    )
    hf.BlipForConditionalGeneration(config).save_pretrained(folder)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    words += [f"w{n}" for n in range(len(words), config.text_config.vocab_size)]
    tokenizer = hf.BertTokenizer(vocab={word: n for n, word in enumerate(words)})
    hf.BlipProcessor(hf.BlipImageProcessor(), tokenizer).save_pretrained(folder)
