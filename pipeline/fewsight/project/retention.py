"""For `upgrade`: keep the trained weights and the image samples of an earlier release."""

import contextlib
import hashlib
import json
from pathlib import Path
from tempfile import TemporaryDirectory

from fewsight.artifacts import Meta, read_json, write_json
from fewsight.data.dataset import read_classes
from fewsight.data.sampling import is_clipart
from fewsight.inputs.table import Artifact
from fewsight.project.editing import write_yaml
from fewsight.project.plan import artifact_plan, plan
from fewsight.project.training_code import TrainingCode
from fewsight.settings import read_yaml


def keep_format_1_training(project: Path, raw: Meta, params: Meta) -> list[str]:
    """Tell DVC that the long training runs are still current, if their params are.

    Their other dependencies stay as recorded, so changed data still retrains them.
    """
    if not (project / "dvc.lock").exists():
        return []
    lock, kept, code = read_yaml(project / "dvc.lock"), [], TrainingCode()
    for name in ("pretrain", "train_cose", "distill_cose"):
        stage = lock["stages"].get(name, {})
        used = stage.get("params", {}).get("params.yaml")
        if not used or not stage["outs"][0].get("nfiles") or any(raw[k] != used[k] for k in used):
            continue
        with contextlib.chdir(project):
            content = artifact_plan(Artifact(name), params, params["source"], code)
        write_json(project / (file := f"artifacts/plan/{name}.json"), content)
        dependency = next(dep for dep in stage["deps"] if dep["path"] == file)
        dependency |= _describe_file(project / file)
        stage["cmd"] = f"python -m stages.train artifacts/{name}"
        del stage["params"]
        kept.append(name)
    if kept:
        write_yaml(project / "dvc.lock", lock)
    return kept


def keep_unhashed_training(project: Path, raw: Meta) -> list[str]:
    """The same for 0.2.0, whose plans have no `training_code`, if nothing else in them differs."""
    if not (project / "dvc.lock").exists():
        return []
    lock, kept = read_yaml(project / "dvc.lock"), []
    unhashed = {}  # each plan's entry in the lock file and its content, by its name
    for stage in lock["stages"].values():
        name = (
            stage["cmd"].removeprefix("python -m stages.train artifacts/")
            if isinstance(stage["cmd"], str)
            else ""
        )
        for dependency in stage.get("deps", []):
            file = project / dependency["path"]
            if dependency["path"] == f"artifacts/plan/{name}.json" and file.exists():
                is_current, content = (
                    _describe_file(file).items() <= dependency.items(),
                    read_json(file),
                )
                if is_current and content and "training_code" not in content:
                    unhashed[name] = dependency, content
    if not unhashed:
        return []
    with contextlib.chdir(project):
        plans = plan(raw)
    for name, (dependency, old) in unhashed.items():
        new = plans.get(name, {})
        if "training_code" in new and _is_same_training(old, new, name, plans):
            with TemporaryDirectory() as scratch:
                write_json(file := Path(scratch, "plan.json"), new)
                dependency |= _describe_file(file)
            kept.append(name)
    if kept:
        write_yaml(project / "dvc.lock", lock)
    return kept


def list_unpinned_datasets(project: Path, params: Meta) -> list[str]:
    """Those of which an earlier release took the first images, and this one would take others."""

    def is_unpinned(name: str, settings: Meta) -> bool:
        prepared, file = (
            project / f"artifacts/prepare/{name}",
            project / f"artifacts/plan/prepare/{name}.json",
        )
        return (
            bool(settings["max_per_class"])
            and not (settings["sampling"] or settings["benchmark"])
            and (prepared / "classes.parquet").exists()
            and not (file.exists() and "sampling" in read_json(file).get("settings", {}))
            and not is_clipart(found.id for found in read_classes(prepared))
        )

    return [name for name, settings in params["datasets"].items() if is_unpinned(name, settings)]


def _is_same_training(old: Meta, new: Meta, name: str, plans: dict[str, Meta]) -> bool:
    old, new = dict(old), json.loads(json.dumps(new))
    del new["training_code"]
    if "code" in old:  # a user's trainer, whose files may have been edited since
        evaluation = plans[f"evaluate/{new['dataset']}/{name.removeprefix('train/')}"]
        if old.pop("code")[1] != evaluation["about"]["own_code"]:
            return False
    elif new["kind"] == "train":  # the built-in trainers had a version in place of a hash
        new["version"][1] = 1
    return old == new


def _describe_file(path: Path) -> Meta:
    """As in dvc.lock."""
    data = path.read_bytes()
    return {"md5": hashlib.md5(data, usedforsecurity=False).hexdigest(), "size": len(data)}
