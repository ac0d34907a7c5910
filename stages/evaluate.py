"""Score one method on one dataset's episodes."""

from pathlib import Path

from fewsight.artifacts import read_json
from fewsight.evaluation.evaluate import evaluate
from fewsight.inputs.artifacts import Loader
from fewsight.machine import find_device
from fewsight.methods.registry import build
from fewsight.training.loop import resumable
from stages.common import ARTIFACTS, Plan, run


def main(plan: Plan, folder: Path) -> None:
    method = build(plan["about"]["method"], plan["settings"], folder.name)
    inputs = Loader(ARTIFACTS, plan["reads"], plan["source"], find_device(), plan["backbones"])
    manifest = read_json(ARTIFACTS / "manifests" / f"{folder.relative_to(ARTIFACTS)}.json")
    with resumable([plan, manifest]):  # a method may train in `learn` too
        evaluate(method, inputs, plan["dataset"], folder, plan["seed"], plan["about"])


if __name__ == "__main__":
    run(main)
