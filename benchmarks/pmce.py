"""How much PMCE depends on the enhancer's seed, and on the precision of its captions.

    python -m benchmarks.pmce PROJECT [--seeds 5] [--precisions fp32 bf16 int8]

PROJECT has been run with `pmce`. Every case has the same episodes. The seeds are scored on its
novel classes. The precisions are scored on its validation classes, with the project's enhancer.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tabulate import tabulate

from fewsight.artifacts import Weights, read_json
from fewsight.data.episodes import read_episodes
from fewsight.encoders.captioner import Captioner
from fewsight.encoders.text import TextEncoder
from fewsight.errors import plain_errors
from fewsight.evaluation.run import Runner
from fewsight.inputs.artifacts import Loader
from fewsight.machine import find_device, tune_process
from fewsight.methods.base import Pool
from fewsight.methods.pmce.method import Pmce
from fewsight.methods.pmce.settings import EnhancerSettings
from fewsight.methods.pmce.training import train_enhancer
from fewsight.project.params import check_params
from fewsight.settings import parse, read_yaml


def main(project: Path, seeds: int, precisions: list[str]) -> None:
    params = check_params(read_yaml(project / "params.yaml"), project)
    name, root = params["source"], project / "artifacts"
    reads = read_json(root / "plan/train_enhancer/main.json")["reads"]
    inputs = Loader(
        root, reads | {"train_enhancer": ("train_enhancer", "main")}, name, find_device()
    )
    source, data, ours = inputs.source(), inputs.dataset(name), parse(Pmce, params["pmce"])
    methods = {"paper": replace(ours, name_match=0.0), "ours": ours}

    def scores(learned: Weights, pool: Pool, split: str) -> dict[str, float]:
        drawn = read_episodes(root / "episodes" / name / f"{split}.npz", data.split(split).ids)
        return {
            f"{label} {setting}": 100 * Runner.on(method, learned, pool).correct(episodes).mean()
            for label, method in methods.items()
            for setting, episodes in drawn.items()
        }

    rows: list[dict[str, Any]] = []
    settings = parse(EnhancerSettings, params["train_enhancer"])
    for seed in range(seeds):
        learned = source.trained["bank"] | train_enhancer(source, settings, seed)
        rows.append({"seed": seed} | scores(learned, inputs.pool(name, "novel"), "novel"))
    print(tabulate(rows, "keys", "github", floatfmt=".2f"), end="\n\n")

    rows, val, made = [], data.split("val").rows, []
    for precision in precisions:
        captioner = Captioner(**params["caption"] | {"precision": precision})
        keys = [data.keys[row] for row in val]
        made.append(captioner.caption(keys, lambda positions: data.files(val[list(positions)])))
        captions = torch.tensor(np.concatenate(TextEncoder(**params["text"]).embed(made[-1])))
        assert source.val
        pool = replace(
            source.val, views={**source.val.views, "captions": captions.to(find_device())}
        )
        same = {"precision": precision, "same captions": 100 * np.equal(made[0], made[-1]).mean()}
        rows.append(same | scores(ours.learn(source), pool, "val"))
    print(tabulate(rows, "keys", "github", floatfmt=".2f"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--precisions", nargs="*", default=["fp32", "bf16", "int8"])
    tune_process()
    with plain_errors():
        main(**vars(parser.parse_args()))
