"""For each folder in artifacts/: whether a method needs it, and all the settings that decide it.

A stage reads its plan, never params.yaml, and DVC reruns it when the plan changes. The plan of an
encoder holds a version; that of a training, a hash of the definitions that it uses; and that of a
cheap stage, the hashes of the files that it imports.
"""

import inspect
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fewsight.artifacts import Meta
from fewsight.encoders.hub import folder_digest
from fewsight.errors import FewsightError
from fewsight.inputs.table import INPUTS, NETWORK, NETWORK_LOADER, TEXT, Artifact, Reads, upstream
from fewsight.methods.registry import METHODS
from fewsight.project.code import Code
from fewsight.project.entries import Entry, read_entries
from fewsight.project.params import check_params
from fewsight.project.requirements import check_files, demands, is_local
from fewsight.project.training_code import TrainingCode
from fewsight.training.settings import PRETRAINED


def plan(raw: Meta) -> dict[str, Meta]:
    """Check the content of params.yaml, and give each folder's plan: {} for one that is off."""
    params = check_params(raw)
    entries, code, training_code = read_entries(params), Code(), TrainingCode()
    on = needed(params, entries)
    check_files(params, on)
    at_once = params["episodes"]["ways"] == "all"

    plans: dict[str, Meta] = {f"train/{entry.name}": {} for entry in entries}
    for dataset, settings in params["datasets"].items():
        plans[f"prepare/{dataset}"] = {
            "settings": settings,
            "all_classes": at_once,
            "code": code.of("stages.prepare"),
        }
        plans[f"episodes/{dataset}"] = {
            "dataset": dataset,
            "seed": params["seed"],
            "settings": params["episodes"],
            "code": code.of("stages.episodes"),
        }
        for artifact in on | set(_always_staged(params)):
            if artifact.input.folder and artifact.kind != "train":
                content = (
                    artifact_plan(artifact, params, dataset, training_code)
                    if artifact in on
                    else {}
                )
                plans[artifact.folder(dataset)] = content
        for entry in entries:
            plans[f"evaluate/{dataset}/{entry.name}"] = _evaluation(entry, params, dataset, code)
    for entry in entries:
        if entry.reads.get("train") == Artifact("train", entry.name):
            plans[f"train/{entry.name}"] = _training(entry, params, training_code)
    transductive = [entry.name for entry in entries if entry.method.transductive]
    plans["check"] = {
        "source": params["source"],
        "datasets": list(params["datasets"]),
        "all_classes": [params["episodes"], transductive] if at_once else None,
        "demands": list(demands(params, entries, on)),
        "naming": [entry.name for entry in entries if _regime(entry, params)["names"]],
        "code": code.of("stages.check"),
    }
    plans["report"] = {
        "params": _shareable(params),
        "trained": sorted(artifact.folder("") for artifact in on if artifact.trained),
        "code": code.of("stages.report"),
    }
    return plans


def needed(params: Meta, entries: Sequence[Entry]) -> set[Artifact]:
    on = {artifact for entry in entries for artifact in entry.inputs(params)}
    if params["gradcam"]["images"]:
        if "main" not in params["features"]:
            raise FewsightError("Grad-CAM draws features.main. Add it, or set gradcam.images to 0.")
        on |= upstream([Artifact("gradcam")], params)
    if Artifact("distill_cose") in on and not params["train_cose"]["generations"]:
        raise FewsightError(
            "With train_cose.generations: 0 there is nothing to distil. "
            "Take cose_distilled out of `methods`."
        )
    return on


def artifact_plan(artifact: Artifact, params: Meta, dataset: str, code: TrainingCode) -> Meta:
    if "{dataset}" not in artifact.input.folder:
        dataset = params["source"]
    settings, reads = artifact.settings(params), artifact.needs(params)
    content = {
        "kind": artifact.kind,
        "version": artifact.input.version,
        "dataset": dataset,
        "model": artifact.model,
        "settings": settings,
        "reads": reads,
        "inputs": _folders(reads, dataset),
    }
    if artifact.trained:
        content |= {"seed": params["seed"], "reads": reads | {"source": Artifact("source")}}
        classes = map(_get_dotted_name, artifact.input.blocks.values())
        trainer = artifact.input.trainer.replace(":", ".")
        content["training_code"] = code.compute_hash([trainer, *classes])
    if artifact.model and is_local(model := settings[artifact.model]["model"]):
        content["weights"] = folder_digest(model)
    if artifact.kind == "captioner":
        content["path"] = params["datasets"][dataset]["path"]  # of a captions file
    return content


def _always_staged(params: Meta) -> Iterator[Artifact]:
    """dvc.yaml can't leave a stage out, so each needs a plan even when it is off."""
    for kind, row in INPUTS.items():
        if kind == "names":
            yield Artifact(kind, TEXT)
        elif "{variant}" in row.folder:
            yield from (Artifact(kind, backbone) for backbone in params["features"])
        else:
            yield Artifact(kind)


def _training(entry: Entry, params: Meta, code: TrainingCode) -> Meta:
    trainer = entry.method.trainer
    assert trainer is not None
    content = {
        "kind": "train",
        "version": [INPUTS["train"].version, trainer.version],
        "dataset": params["source"],
        "seed": params["seed"],
        "method": entry.target,
        "trainer": [type(trainer).__module__, type(trainer).__name__],
        "size": getattr(trainer, "size", entry.method.size),
        "settings": {"train": asdict(trainer)},
        "reads": entry.train_reads,
        "inputs": _folders(entry.train_reads, params["source"]),
    }
    if backbones := _networks(entry.train_reads, params):
        content["backbones"] = backbones
    if trainer.version is None:
        name = _get_dotted_name(type(trainer))
        # A user's trainer may be in another file than the method, even outside the project.
        files = [entry.target.partition(":")[0], inspect.getfile(type(trainer))]
        own_files = (
            []
            if name.startswith("fewsight.")
            else [Path(os.path.relpath(x)) for x in files if x.endswith(".py")]
        )
        content["training_code"] = code.compute_hash([name], own_files)
    return content


def _get_dotted_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def _evaluation(entry: Entry, params: Meta, dataset: str, code: Code) -> Meta:
    module = METHODS.get(entry.target, entry.target).partition(":")[0]
    inputs = _folders(entry.reads, dataset)
    if "source" in entry.reads:
        inputs += _folders(entry.reads, params["source"])
    return {
        "dataset": dataset,
        "source": params["source"],
        "seed": params["seed"],
        "settings": entry.settings,
        "reads": entry.reads,
        "backbones": (networks := _networks(entry.reads, params)),
        "inputs": inputs,
        "code": code.of("stages.evaluate", module, *([NETWORK_LOADER] if networks else [])),
        "about": {
            "method": entry.target,
            "regime": _regime(entry, params),
            "inputs": sorted(entry.inputs(params)),
            "own_code": _own_code(entry, code),
        },
    }


def _regime(entry: Entry, params: Meta) -> dict[str, bool]:
    """What a method was allowed to know. With no backbone, its captioner is what sees images."""
    inputs = entry.inputs(params)
    labels = {artifact.input.regime for artifact in inputs}
    backbones = {artifact.variant for artifact in inputs if artifact.input.regime == "pretrained"}
    ours = {name for name in backbones if params["features"][name]["model"] == PRETRAINED}
    foreign = backbones - ours - set(params["base_only"])
    return {
        "pretrained": bool(foreign) if backbones else "captions" in labels,
        "names": "names" in labels,
        "captions": "captions" in labels,
        "transductive": entry.method.transductive,
    }


def _own_code(entry: Entry, code: Code) -> dict[str, str]:
    """The hashes of a user's method file, and of their files that it imports."""
    if entry.target in METHODS:
        return {}
    hashes = code.of(entry.target.partition(":")[0])
    return {file: digest for file, digest in hashes.items() if not file.startswith("pipeline/")}


def _networks(reads: Reads, params: Meta) -> dict[str, Meta]:
    """The settings of each backbone that a method runs itself."""
    return {
        name: artifact.settings(params)[artifact.model]
        for name, artifact in reads.items()
        if name.endswith(NETWORK)
    }


def _folders(reads: Reads, dataset: str) -> list[str]:
    stored = {artifact.folder(dataset) for artifact in reads.values() if artifact.input.folder}
    # The index has the hash of each image, so the images themselves need not be hashed again.
    prepared = [f"prepare/{dataset}/{file}" for file in ("classes.parquet", "images/index.parquet")]
    return prepared + sorted(stored)


def _shareable(block: Any) -> Any:
    """Params with absolute paths cut to their last part, since a report gets sent around."""
    if isinstance(block, dict):
        return {key: _shareable(value) for key, value in block.items()}
    if isinstance(block, list):
        return [_shareable(value) for value in block]
    return Path(block).name if isinstance(block, str) and Path(block).is_absolute() else block
