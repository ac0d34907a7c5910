"""Start a git and DVC project around a user's data."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from fewsight.data.prepare import DatasetSettings, read_named
from fewsight.errors import FewsightError, note
from fewsight.project import presets
from fewsight.project.editing import edit
from fewsight.project.fitting import announce_time, fitted
from fewsight.project.template import DEFAULTS, LINKS, TEMPLATE, is_linked, link
from fewsight.settings import read_yaml

_FILES = [
    "dvc.yaml",
    "models/README.md",
    "methods/README.md",
    "methods/nearest.py",
    "methods/projected.py",
    "methods/tuned.py",
    ".dvcignore",
    ".gitattributes",
    ".gitignore",
    ".dvc/.gitignore",
]
# Not a copy of the clone's, which may name a private remote.
_DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"
_CLIPART_IMAGES = 384  # that the default params use


def init(
    folder: Path, data: Path | None = None, preset: str | None = None, checked: bool = False
) -> None:
    if not shutil.which("git"):
        raise FewsightError("A project needs git. Install it.")
    if is_linked(folder) and not (data or preset):
        link(folder)  # a colleague's clone, or a new environment
        return note(f"{folder} is a project already. It now runs the fewsight installed here.")
    embedded = ["data/clipart"] if not data else []
    written = ["params.yaml", ".dvc/config", *_FILES, *LINKS, *embedded]
    written += ["dvc.lock", "artifacts"]  # by the first `dvc repro`, which deletes old outputs
    if taken := [name for name in written if os.path.lexists(folder / name)]:
        raise FewsightError(f"{folder} already has {', '.join(taken)}. Choose a new folder.")
    if data and folder.resolve().is_relative_to(data.resolve()):
        raise FewsightError(f"{folder} is inside the data. Choose a folder outside {data}.")
    params = _params(folder, data, preset, checked)  # first, so that bad data leaves nothing behind

    for name in _FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(TEMPLATE / name, folder / name)
    (folder / "params.yaml").write_bytes(params)
    (folder / ".dvc/config").write_text(_DVC_CONFIG)
    for name in embedded:
        shutil.copytree(TEMPLATE / name, folder / name)
    link(folder)
    subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
    # So that `git checkout params.yaml` undoes a preset before the first commit too.
    subprocess.run(["git", "add", "--force", "params.yaml"], cwd=folder, check=True)
    note(f"Made a project in {folder}. With fewsight's environment active, run `dvc repro` there.")


def _params(folder: Path, data: Path | None, preset: str | None, checked: bool) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(shutil.copyfile(DEFAULTS, Path(scratch, "params.yaml")))
        if preset:
            presets.write_preset(preset, path)
        if data:
            params, data = read_yaml(path), data.resolve()
            inside = data.is_relative_to(folder.resolve())
            where = (data.relative_to(folder.resolve()) if inside else data).as_posix()
            source = params["source"]
            if (block := params["datasets"][source])["benchmark"]:  # not ours to fit
                if any(data.glob("*")):  # or else `fewsight download` may yet fill it
                    read_named(DatasetSettings(path=str(data), benchmark=block["benchmark"]))
                edit(path, {"datasets": params["datasets"] | {source: block | {"path": where}}})
            else:
                edit(path, fitted(params, data, where, checked))
        elif not preset:
            announce_time(_CLIPART_IMAGES, read_yaml(path)["methods"])
        return path.read_bytes()
