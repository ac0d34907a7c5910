"""Change a YAML file, and keep its comments."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq

from fewsight.data.prepare import DatasetSettings
from fewsight.files import replacing
from fewsight.settings import read_yaml


def edit(params: Path, overlay: Mapping[str, Any]) -> None:
    """Write `overlay` into a params file. `datasets` is replaced whole."""
    content = round_trip().load(params.read_bytes())
    if "datasets" in overlay:
        # New entries start as the old first one, whose comments explain the keys.
        first = next(iter(content["datasets"].values()))
        for name in list(content["datasets"]):
            del content["datasets"][name]
        content["datasets"][next(iter(overlay["datasets"]))] = first
        merge(first, {k: v for k, v in asdict(DatasetSettings(path="")).items() if k in first})
    merge(content, overlay)
    write_yaml(params, content)


def round_trip() -> YAML:
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 200
    yaml.indent(sequence=4, offset=2)
    yaml.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    return yaml


def write_yaml(path: Path, content: Any) -> None:
    """Rewrite the existing file `path`, or the file that it links to, with the same permissions."""
    with replacing(path.resolve()) as scratch:
        round_trip().dump(content, scratch)
        read_yaml(scratch)  # or the old file stays


def merge(block: Any, overlay: Mapping[str, Any]) -> None:
    for key, value in overlay.items():
        if isinstance(value, dict) and isinstance(block.get(key), dict):
            merge(block[key], value)
        elif isinstance(value, list) and isinstance(block.get(key), list):
            if isinstance(block[key], CommentedSeq):
                if block[key] and not block[key].fa.flow_style():
                    # ruamel writes invalid YAML for an emptied list of lines that has comments.
                    block[key] = CommentedSeq()
                    block.ca.items.pop(key, None)
                block[key].fa.set_flow_style()
            block[key][:] = value  # in place, which keeps it on one line with its comment
        else:
            block[key] = value
