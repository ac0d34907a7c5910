"""Migrate a project of an earlier release. In format 1, `methods` was a list for each input."""

import io
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from fewsight.artifacts import Meta
from fewsight.errors import FewsightError
from fewsight.project.backup import back_up
from fewsight.project.editing import merge, round_trip, write_yaml
from fewsight.project.params import OWN_METHODS, check_params, is_format_1
from fewsight.project.retention import (
    keep_format_1_training,
    keep_unhashed_training,
    list_unpinned_datasets,
)
from fewsight.project.template import TEMPLATE, is_linked, link
from fewsight.settings import read_yaml

_GROUPS = ("backbone", "pmce", "clip", "captions", "fusion", "cose", "distilled", "custom")
_STOCK_COMMENTS = ("# grouped by what they read;", "# your own: see docs/methods.md")


def upgraded(raw: Meta, moved: Mapping[str, str] | None = None) -> Meta:
    """Params of any format in today's. `moved` gives the new file of some custom methods."""
    if not is_format_1(raw):
        return raw
    raw, names = dict(raw), []
    for entry in (entry for group in raw["methods"].values() for entry in group or []):
        names.append(name := entry["name"] if isinstance(entry, dict) else entry)
        if isinstance(entry, dict):
            file = (moved or {}).get(name, entry["file"])
            raw[name] = (raw.get(name) or {}) | {"method": f"{file}:{entry['method']}"}
    return raw | {"methods": list(dict.fromkeys(names))}


def upgrade(project: Path) -> Iterator[str]:
    """Says what it does. Each step can be repeated, so a run that was stopped can be too."""
    raw, stages = read_yaml(project / "params.yaml"), read_yaml(project / "dvc.yaml")["stages"]
    if is_linked(project):
        link(project)
    if is_format_1(raw) or "evaluate" not in stages:
        lines = _migrate_format_1(project, raw, stages)
    else:
        lines = _describe_kept(keep_unhashed_training(project, raw))
    is_changed = False
    for line in chain(lines, _pin_samples(project)):
        is_changed = True
        yield line
    yield "Now run `dvc repro`." if is_changed else "The project is up to date."


def _describe_kept(names: list[str]) -> Iterator[str]:
    if names:
        yield f"Kept what {', '.join(names)} trained. It stays unless the prepared data changes."


def _pin_samples(project: Path) -> Iterator[str]:
    path = project / "params.yaml"
    if names := list_unpinned_datasets(project, check_params(read_yaml(path), project)):
        document = round_trip().load(path.read_bytes())
        merge(document, {"datasets": {name: {"sampling": "first"} for name in names}})
        yield _replace(path, document)
        yield (
            f"Set `sampling: first` for {', '.join(names)}, so that max_per_class keeps the images "
            "that your results rest on. Remove it for a random sample, which retrains."
        )


def _migrate_format_1(project: Path, raw: Meta, stages: Meta) -> Iterator[str]:
    custom = raw["methods"].get("custom") or [] if is_format_1(raw) else []
    moved = {entry["name"]: _new_file(project, entry, raw) for entry in custom}
    new = upgraded(raw, moved)
    params = check_params(new, project)
    document = _params_document(project / "params.yaml", new, moved) if is_format_1(raw) else None

    (project / OWN_METHODS).mkdir(exist_ok=True)
    if not (project / OWN_METHODS / "README.md").exists():
        shutil.copyfile(TEMPLATE / OWN_METHODS / "README.md", project / OWN_METHODS / "README.md")
    for entry in custom:
        if not (file := project / moved[entry["name"]]).exists():
            file.symlink_to(os.path.relpath(project / entry["file"], file.parent))
            yield f"Linked {entry['file']} as {moved[entry['name']]}, where DVC watches it."
    _move_artifacts(project / "artifacts")
    yield from _describe_kept(keep_format_1_training(project, raw, params))
    # params.yaml goes last: until it is new, `dvc repro` still says to upgrade.
    if "evaluate" not in stages:
        yield _replace(project / "dvc.yaml", _dvc_document(project / "dvc.yaml"))
    if document:
        yield _replace(project / "params.yaml", document)
    if "fusion" in params["methods"]:
        yield "Your encoders are kept. fusion is more accurate with those in docs/fusion.md."


def _new_file(project: Path, entry: Meta, raw: Meta) -> str:
    """Where in methods/ a custom method's file is, or will be linked."""
    name, old = entry["name"], project / entry["file"]
    if "method" in (raw.get(name) or {}):
        raise FewsightError(
            f"`method` now names an entry's class. Rename {name}.method, and retry."
        )
    if old.parent.resolve().is_relative_to((project / OWN_METHODS).resolve()):
        return entry["file"]
    if not old.is_file():
        if (project / OWN_METHODS / old.name).is_file():  # where the docs' examples have moved
            return (OWN_METHODS / old.name).as_posix()
        raise FewsightError(f"There is no {old}. Restore it, or take {name} out of methods.custom.")
    new = OWN_METHODS / f"{name}.py"
    while os.path.lexists(project / new) and (project / new).resolve() != old.resolve():
        new = new.with_stem(f"{new.stem}_own")
    return new.as_posix()


def _params_document(path: Path, new: Meta, moved: Mapping[str, str]) -> Any:
    """`methods` is rewritten as text, since ruamel would drop the comments inside it."""
    lines = path.read_text("utf-8-sig").splitlines()
    old = round_trip().load("\n".join(lines))
    first = old.lc.key("methods")[0]
    end = min((line for key in old if (line := old.lc.key(key)[0]) > first), default=len(lines))
    while not lines[end - 1].strip() or lines[end - 1].startswith("#"):  # these head the next block
        end -= 1
    comments = [
        "# " + line.strip().removeprefix("#").strip()
        for line in lines[first:end]
        if re.search(r"(^|\s)#", line) and not any(stock in line for stock in _STOCK_COMMENTS)
    ]
    lines[first:end] = [*comments, f"methods: [{', '.join(new['methods'])}]"]
    document = round_trip().load("\n".join(lines) + "\n")
    merge(document, {name: {"method": new[name]["method"]} for name in moved})
    round_trip().dump(document, text := io.StringIO())
    if round_trip().load(text.getvalue()) != new:
        raise FewsightError(f"Can't rewrite {path}. Put each top-level key on a line of its own.")
    return document


def _dvc_document(path: Path) -> Any:
    """Today's stages, with the user's own stages, plots and frozen flags."""
    old, new = (round_trip().load(file.read_bytes()) for file in (path, TEMPLATE / "dvc.yaml"))
    for name, stage in old["stages"].items():
        if name in new["stages"]:
            if stage.get("do", stage).get("frozen"):
                new["stages"][name].get("do", new["stages"][name])["frozen"] = True
        elif name.removeprefix("evaluate_") not in _GROUPS:
            new["stages"][name] = stage
    ours = [list(plot) for plot in new["plots"]]
    new["plots"] += [plot for plot in old.get("plots", []) if list(plot) not in ours]
    new.update({key: value for key, value in old.items() if key not in new})
    return new


def _move_artifacts(artifacts: Path) -> None:
    """What was made for the one backbone is now made for each."""
    for stage, pattern in [
        ("bank", "*.*"),
        ("train_enhancer", "*.*"),
        ("features_augmented", "[0-9]*"),
    ]:
        for path in sorted((artifacts / stage).glob(pattern)):
            if not (target := artifacts / stage / "main" / path.name).exists():
                target.parent.mkdir(exist_ok=True)
                path.rename(target)


def _replace(path: Path, document: Any) -> str:
    backup = back_up(path)
    write_yaml(path, document)
    return f"Rewrote {path.name}. The old one is {backup.name}."
