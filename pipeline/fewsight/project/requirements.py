"""What a run needs of the disk and of the data, so that it can stop before any model loads."""

import shlex
from collections.abc import Iterator, Sequence, Set
from pathlib import Path

from fewsight.artifacts import Meta
from fewsight.data.captions import is_captions_file
from fewsight.data.episodes import Demand, count_candidates
from fewsight.errors import FewsightError
from fewsight.inputs.table import Artifact
from fewsight.project.entries import Entry
from fewsight.settings import Validation, parse
from fewsight.training.settings import PRETRAINED


def is_local(model: str) -> bool:
    """Whether it names weights of the user's own."""
    return model != PRETRAINED and not is_captions_file(model) and Path(model).expanduser().exists()


def check_files(params: Meta, on: Set[Artifact]) -> None:
    captions = params["caption"]["model"]
    for name, dataset in params["datasets"].items():
        if not Path(dataset["path"]).is_dir():
            remedy = "Give the folder that holds the class folders."
            if dataset["benchmark"]:
                remedy = "Give the folder of your copy, or try `fewsight download`."
            raise FewsightError(
                f"datasets.{name}.path is '{dataset['path']}', which is not a folder. {remedy}"
            )
        file = Path(dataset["path"], captions)
        if Artifact("captioner") in on and is_captions_file(captions) and not file.is_file():
            raise FewsightError(f"There is no {file}. Add it, or change caption.model.")
    for artifact in sorted(artifact for artifact in on if artifact.model):
        _check_weights(artifact.model, artifact.settings(params)[artifact.model])


def _check_weights(param: str, block: Meta) -> None:
    model = block["model"]
    path = Path(model).expanduser()
    if "checkpoint" in block and path.is_file() and not block["checkpoint"]:
        raise FewsightError(
            f"{param}: '{model}' is a file of weights, so say what they are. For example, "
            "`checkpoint: {architecture: resnet12, size: 84, mean: [0.485, 0.456, 0.406], "
            "std: [0.229, 0.224, 0.225]}`"
        )
    if block.get("checkpoint") and not path.is_file():
        raise FewsightError(f"{param}: '{model}' is not a file. Correct it, or unset `checkpoint`.")
    # DVC sees new weights only in models/, and not inside a folder that is linked there.
    folder = path if path.is_dir() else path.parent
    if is_local(model) and not folder.resolve().is_relative_to(Path("models").resolve()):
        raise FewsightError(
            f"{param}.model is '{model}', where DVC would not see new weights. Link its files into "
            f"the project with `cp -rs {shlex.quote(str(path.resolve()))} models/`, and use those."
        )


def demands(params: Meta, entries: Sequence[Entry], on: Set[Artifact]) -> Iterator[Demand]:
    """The classes and images that episodes and training need of each split."""
    episodes, source = params["episodes"], params["source"]
    if episodes["ways"] != "all":  # which `check_all_classes` sees to
        remedy = "Lower episodes.ways, shots or queries"
        if episodes["imbalance"]:
            remedy += " (imbalance needs room for 3 times the queries)"
        way, shot = max(episodes["ways"]), max(episodes["shots"])
        images = shot + count_candidates(episodes["queries"], episodes["imbalance"])
        for name in params["datasets"]:
            yield Demand(name, "novel", way, images, remedy, (way, shot))

    trainings = {f"{e.name}.train": e.method.trainer for e in entries if e.method.trainer} | {
        block: parse(kind, params[block])
        for artifact in sorted(on)
        if artifact.trained
        for block, kind in artifact.input.blocks.items()
    }
    for block, settings in trainings.items():
        remedy = f"Take the methods that need {block} out of `methods`"
        if hasattr(settings, "way"):
            remedy = f"Lower {block}.way, shots or queries, or take the methods that need it out"
        way, images = getattr(settings, "base_size", (2, 1))
        yield Demand(source, "base", way, images, remedy, getattr(settings, "episode_shape", None))
        val = getattr(settings, "validation", None)
        if isinstance(val, Validation) and val.episodes:
            remedy = f"Lower {block}.validation's way, shots or queries, set its episodes to 0"
            shot = max(val.shots)
            yield Demand(source, "val", val.way, shot + val.queries, remedy, (val.way, shot))
