"""Presets: small overlays on params.yaml."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fewsight.artifacts import Meta
from fewsight.data.inspection import listing
from fewsight.errors import FewsightError, note, suggest
from fewsight.methods.registry import METHODS
from fewsight.project.backup import back_up
from fewsight.project.editing import edit, merge, round_trip, write_yaml
from fewsight.project.entries import target_of
from fewsight.project.params import refuse_format_1
from fewsight.project.template import DEFAULTS
from fewsight.settings import read_yaml

_FILE = Path(__file__).with_suffix(".yaml")


def descriptions() -> dict[str, str]:
    known, found = read_yaml(_FILE), {}
    for name, preset in known["presets"].items():
        source, *targets = preset["datasets"] or ["your data"]
        parts = map(known["parts"].get, preset["parts"])
        data = f"{source} to {', '.join(targets)}" if targets else source
        found[name] = f"{data}: " + ", ".join(part["about"] for part in parts if "about" in part)
    return found


def read_preset(name: str) -> dict[str, Any]:
    """The overlay on the default params."""
    known = read_yaml(_FILE)
    if name not in known["presets"]:
        raise FewsightError(f"There is no preset '{name}'. {suggest(name, known['presets'])}")
    datasets = known["presets"][name]["datasets"]
    overlay = {"source": datasets[0]} if datasets else {}
    for part in known["presets"][name]["parts"]:
        # Through JSON, so that blocks that the file aliases become blocks of their own.
        merge(overlay, json.loads(json.dumps(known["parts"][part])))
    del overlay["about"]
    if not datasets:
        return overlay
    cap = overlay.pop("max_per_class", None)
    # Of a target, only the novel classes are scored: the rest need not be encoded.
    novel_only = {"base": 1, "val": 1} | ({"novel": cap} if cap else {})
    overlay["datasets"] = {
        dataset: {"path": f"data/{dataset}", "benchmark": dataset}
        | {"max_per_class": cap if dataset == overlay["source"] else dict(novel_only)}
        | known["datasets"].get(dataset, {})
        for dataset in datasets
    }
    return overlay


def apply(name: str, params: Path) -> None:
    """Write a preset into a user's `params`, after a backup, and list the replaced edits."""
    old = read_yaml(params)
    refuse_format_1(old)
    with TemporaryDirectory() as scratch:  # so that a failure leaves `params` unchanged
        draft = Path(shutil.copyfile(params, Path(scratch, params.name)))
        write_preset(name, draft)
        if (new := read_yaml(draft)) == old:
            return
        backup = back_up(params, ".before-preset")
        write_yaml(params, round_trip().load(draft.read_bytes()))
    if replaced := list(_describe_replaced_values(old, new, read_yaml(DEFAULTS))):
        note(listing("The preset changed these values of yours", replaced))
    note(f"The previous {params.name} is {backup.name}.")


def _describe_replaced_values(
    old: Meta, new: Meta, defaults: Meta, prefix: str = ""
) -> Iterator[str]:
    """A line for each value in `old` that differs from both `new` and `defaults`."""
    for key, value in old.items():
        if any(key in block and block[key] == value for block in (new, defaults)):
            continue
        if isinstance(value, dict) and isinstance(new.get(key), dict):
            default = defaults[key] if isinstance(defaults.get(key), dict) else {}
            yield from _describe_replaced_values(value, new[key], default, f"{prefix}{key}.")
        else:
            replacement = json.dumps(new[key], default=str) if key in new else "removed"
            yield f"{prefix}{key}: {json.dumps(value, default=str)} -> {replacement}"


def write_preset(name: str, params: Path) -> None:
    """Write a preset into `params` in place, without a backup."""
    overlay, current = read_preset(name), read_yaml(params)
    blocks = {key: block for key, block in current.items() if isinstance(block, dict)}
    overlay["methods"] += [
        entry for entry in current.get("methods", []) if target_of(entry, blocks) not in METHODS
    ]
    old = current.get("datasets", {})
    for dataset, block in overlay.get("datasets", {}).items():
        # Where the user keeps a dataset is no part of a protocol.
        block["path"] = old.get(dataset, block).get("path", block["path"])
    if dropped := old.keys() - overlay.get("datasets", old).keys():
        note(f"Took out the datasets {', '.join(sorted(dropped))}.")
    # From the defaults first, or one preset's settings would linger under the next.
    defaults, content = read_yaml(DEFAULTS), round_trip().load(params.read_bytes())
    for block in sorted(overlay.keys() - {"datasets", "methods"}):
        if block in METHODS and content.get(block):
            content[block].pop("backbone", None)
        if block in defaults:
            merge(content, {block: defaults[block]})
        else:
            content.pop(block, None)
    write_yaml(params, content)
    edit(params, overlay)
