"""A small project under real DVC. Its stages run in this process, which saves their imports."""

import contextlib
import json
import os
import pickle
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import dvc  # noqa: F401  (its logger keeps the streams that it finds, and a test's get closed)
import pytest

from fewsight.project.editing import edit
from fewsight.project.init import init
from fewsight.project.template import DEFAULTS
from fewsight.settings import read_yaml
from tests import tiny

ROOT = Path(__file__).parents[1]
# Names that a page, a spreadsheet or LaTeX would take for something else.
ODD_NAMES = ["<script>alert(1)</script>", "=SUM(A1)", "50% & $x_1$", "zèbre | 猫"]
VALIDATION = {"rounds": 2, "episodes": 10, "way": 3, "shots": [1, 2], "queries": 2}
SMALL = {
    "source": "toy",
    "datasets": {"toy": {"path": "toy"}},
    "episodes": {"ways": [3], "shots": [1, 2], "queries": 3, "count": 30},
    "features": {
        "main": {"model": "tiny/vit"},
        "fusion": {"model": "tiny/dinov2"},
        "clip": {"model": "tiny/clip"},
    },
    "text": {"model": "tiny/clip"},
    "caption": {"model": "tiny/blip", "max_tokens": 5},
    "pretrain": {"epochs": 1, "batch": 8, "validation": VALIDATION | {"rounds": 1}},
    "train_enhancer": {"epochs": 4, "batch": 16, "validation": VALIDATION},
    "train_cose": {"steps": 4, "way": 3, "shots": [1, 2], "queries": 2, "validation": VALIDATION},
    "distill_cose": {"steps": 2},
}
DEFAULT_METHODS = read_yaml(DEFAULTS)["methods"]
PMCE_ONLY = ["prototype", "pmce"]
_PARSED = {}


def use_hub(patch, cache):
    from huggingface_hub import constants

    patch.setattr(constants, "HF_HUB_CACHE", str(cache))
    patch.setattr(constants, "HF_HUB_OFFLINE", True)
    patch.setenv("HF_HUB_CACHE", str(cache))
    patch.setenv("HF_HUB_OFFLINE", "1")


def command(*words, cwd=None, check=True):
    """Run a program of this environment for real."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    who = {
        f"GIT_{role}_{part}": "tests"
        for role in ("AUTHOR", "COMMITTER")
        for part in ("NAME", "EMAIL")
    }
    done = subprocess.run(
        list(map(str, words)),
        cwd=cwd,
        env=os.environ | who | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def quick_yaml(patch):
    """DVC parses params.yaml and rewrites dvc.lock for every stage: most of a small run's time."""
    from dvc.utils.serialize import _yaml

    parse = _yaml.parse_yaml

    def parse_once(text, path, typ="safe"):
        if typ != "safe":
            return parse(text, path, typ)
        if text not in _PARSED:
            _PARSED[text] = pickle.dumps(json.loads(text) if text[:1] == "{" else parse(text, path))
        return pickle.loads(_PARSED[text])

    @contextlib.contextmanager
    def modify_as_json(path, fs):  # which is YAML too
        path = Path(path)
        data = parse_once(path.read_text("utf-8"), path) if path.exists() else {}
        yield data
        path.write_text(json.dumps(data), "utf-8")

    patch.setattr(_yaml, "parse_yaml", parse_once)
    patch.setattr("dvc.utils.strictyaml.parse_yaml", parse_once)
    patch.setattr("dvc.dvcfile.modify_yaml", modify_as_json)


class StageError(Exception):
    """A stage ended with a message, and no traceback."""


class Project:
    def __init__(self, root):
        self.root, self.artifacts = root, root / "artifacts"
        self.started = []  # the stages of the last `repro`, those that are off too

    @classmethod
    def new(cls, root):
        init(root)
        shutil.rmtree(root / "data")
        names = [*tiny.WORDS[-8:], *ODD_NAMES]
        tiny.write_folders(root / "toy", {f"c{n:02}": 6 for n in range(len(names))})
        splits = ["base"] * 5 + ["val"] * 3 + ["novel"] * 4
        rows = [f"c{n:02},{name},{splits[n]}\n" for n, name in enumerate(names)]
        (root / "toy/classes.csv").write_text("class_id,name,split\n" + "".join(rows), "utf-8")
        return cls(root).set(**SMALL)

    def copy(self, root, store):
        shutil.copytree(self.root, root, symlinks=True)
        shutil.copytree(self.root.with_name("store"), store, dirs_exist_ok=True)
        return Project(root)

    def set(self, **overlay):
        edit(self.root / "params.yaml", overlay)
        return self

    def run(self, *words, check=True):
        return command(*words, cwd=self.root, check=check)

    def commit(self):
        self.run("git", "add", "--all")
        self.run("git", "commit", "--message", "A run")

    @contextlib.contextmanager
    def dvc(self):
        from dvc.repo import Repo

        with contextlib.chdir(self.root), Repo() as repo:
            yield repo

    def repro(self, **options):
        """The stages that had work to do, by their folders in artifacts/, without the manifests."""
        from dvc.exceptions import ReproductionError

        self.started = []

        def run(_, cmd, **__):
            _, _, module, *arguments = shlex.split(cmd)
            folder = next((a for a in arguments if a.startswith("artifacts/")), module)
            self.started.append(folder.removeprefix("artifacts/").removeprefix("stages."))
            try:
                with mock.patch.object(sys, "argv", [module, *arguments]):
                    runpy.run_module(module, run_name="__main__")
            except SystemExit as stop:
                raise StageError(stop.code) from None

        with pytest.MonkeyPatch.context() as patch, self.dvc() as repo:
            quick_yaml(patch)
            patch.setattr("dvc.stage.run._run", run)
            try:
                repo.reproduce(**options)
            except ReproductionError as error:
                raise error.__cause__ from None
        return {name for name in self.started if name != "manifests" and not self.is_off(name)}

    def is_off(self, folder):
        files = {path.name for path in (self.artifacts / folder).rglob("*") if path.is_file()}
        return files == {"off.txt"}

    def own_library(self):
        """Put a copy of the library in the place of its link, for a test to edit."""
        library = self.root / "pipeline/fewsight"
        source = library.resolve()
        library.unlink()
        return shutil.copytree(source, library, ignore=shutil.ignore_patterns("__pycache__"))

    @property
    def metrics(self):
        return json.loads((self.artifacts / "metrics.json").read_text())

    def files(self):
        paths = (path for path in self.artifacts.rglob("*") if path.is_file())
        return {path.relative_to(self.root).as_posix(): path.read_bytes() for path in paths}
