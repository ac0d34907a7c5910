"""Put a project's artifacts back into the store, wherever they give its rows exactly."""

import json
import re
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from fewsight.artifacts import Meta, read_arrays, read_table
from fewsight.cache.leases import Lease
from fewsight.data.dataset import Dataset, content_key
from fewsight.data.embeddings import read_config
from fewsight.encoders.base import SEGMENT_ROWS
from fewsight.encoders.layers import pack
from fewsight.encoders.precision import resolve_precision
from fewsight.encoders.store import Store
from fewsight.errors import FewsightError
from fewsight.machine import find_device
from fewsight.parallel import batches
from fewsight.project.dvc import dvc
from fewsight.settings import read_yaml

_OUTPUTS = [
    "features*/**/part-00000.npz",
    "caption/*/captions.parquet",
    "encode_captions/*/part-00000.npz",
]
_INPUT = re.compile(r"artifacts/(prepare|caption)/(?P<dataset>[^/]+)")

Rows = Iterator[tuple[str, bytes]]  # each id's row


def fill(project: Path) -> Iterator[str]:
    """Says what became of each encoder's output."""
    with Lease():  # the project may be larger than the store's limit
        yield from _fill_outputs(project)


def _fill_outputs(project: Path) -> Iterator[str]:
    artifacts, current = project / "artifacts", _current(project)
    image_keys = cache(partial(_image_keys, artifacts))
    folders = [path.parent for pattern in _OUTPUTS for path in sorted(artifacts.glob(pattern))]
    folders = [path for path in folders if not path.match("features/*/*/layers")]
    if not folders:
        raise FewsightError(f"{artifacts} has no features or captions. Run `dvc pull` first.")
    for folder in folders:
        name = folder.relative_to(artifacts)
        stage = name.parts[0]
        if not (dataset := next((current[p] for p in current if folder.is_relative_to(p)), None)):
            yield f"{name}: left out, as DVC does not show it to be up to date with its inputs."
            continue
        config, rows = _captions(folder) if stage == "caption" else _embeddings(folder)
        if "task" not in config:
            yield f"{name}: left out, as no model wrote these captions."
        elif config.get("tokens"):
            yield f"{name}: left out, as token embeddings are saved with less precision."
        else:
            if stage == "encode_captions":
                captions = _captions(artifacts / "caption" / dataset)[1]
                keys = {id_: content_key(caption) for id_, caption in captions}
            else:
                keys = image_keys(dataset)
            yield f"{name}: added {_add(Store(config), keys, rows)} rows.{_advice(config)}"


def _current(project: Path) -> dict[Path, str]:
    """Each output that is as its stage left it, as are the artifacts that it read: its dataset.

    Rows carry ids, not keys. If an image was replaced since, its key would get the old row.
    """
    if not (project / "dvc.lock").is_file():
        raise FewsightError(f"There is no dvc.lock in {project.resolve()}. Name a shared project.")
    status = json.loads(dvc(project, "status", "--json"))
    # The status is silent on stages that are frozen, or that only the lock still has.
    watched = set(dvc(project, "stage", "list", "--name-only").split())
    blocks = read_yaml(project / "dvc.yaml")["stages"]
    frozen = {name for name, block in blocks.items() if block.get("do", block).get("frozen")}
    outputs: dict[Path, str] = {}
    for stage, record in read_yaml(project / "dvc.lock")["stages"].items():
        changes = [change for change in status.get(stage, []) if isinstance(change, dict)]
        changed = {Path(path) for change in changes for paths in change.values() for path in paths}
        inputs = [m for dep in record.get("deps", []) if (m := _INPUT.match(dep["path"]))]
        outs = [out["path"] for out in record.get("outs", [])]
        # Other params, code or source files leave a row true to the config that it names.
        unchanged = changed.isdisjoint(map(Path, [*outs, *(match.string for match in inputs)]))
        if inputs and unchanged and stage in watched and stage.partition("@")[0] not in frozen:
            outputs |= {project / out: inputs[0]["dataset"] for out in outs}
    return outputs


def _image_keys(artifacts: Path, dataset: str) -> dict[str, str]:
    data = Dataset(artifacts / "prepare" / dataset)
    return dict(zip(data.ids, data.keys, strict=True))


def _captions(folder: Path) -> tuple[Meta, Rows]:
    table, config = read_table(folder / "captions.parquet")
    captions = map(str.encode, table["caption"].to_pylist())
    return config, zip(table["id"].to_pylist(), captions, strict=True)


def _embeddings(folder: Path) -> tuple[Meta, Rows]:
    def rows() -> Rows:
        for path in sorted(folder.glob("part-*.npz")):
            arrays = read_arrays(path)[0]
            found = map(bytes, arrays["embeddings"])
            if config.get("layers"):  # whose files hold the same rows
                layers = read_arrays(folder / "layers" / path.name)[0]["embeddings"]
                found = map(pack, arrays["embeddings"], layers, strict=True)
            yield from zip(arrays["ids"].tolist(), found, strict=True)

    config = {key: x for key, x in read_config(folder).items() if key not in ("rows", "captioner")}
    return config, rows()


def _add(store: Store, keys: dict[str, str], rows: Rows) -> int:
    added = 0
    for chunk in batches(rows, SEGMENT_ROWS):
        new = {keys[id_]: row for id_, row in chunk if keys[id_] not in store}
        store.add(new)
        if store.unsaved:
            raise FewsightError("The store can't be filled.")  # it has said why
        added += len(new)
    return added


def _advice(config: Meta) -> str:
    model = "" if config["task"] == "text" else config["model"]
    here, made = resolve_precision("auto", find_device(), model), config["precision"]
    if here == made:
        return ""
    return (
        f" They are {made}, but `precision: auto` means {here} on this machine. "
        f"To reuse them, set this model's precision to {made} in params.yaml."
    )
