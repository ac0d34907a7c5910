"""Kills, full disks and damaged files: the next run ends as a clean one would."""

import multiprocessing
import os
import random
import runpy
import signal
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from fewsight import artifacts
from fewsight.cli import app
from fewsight.encoders import base
from fewsight.encoders.backbone import Backbone
from fewsight.errors import FewsightError
from fewsight.training import loop
from tests import tiny
from tests.faults import disk_full_at
from tests.projects import Project, StageError


def differing(project, other):
    ours, theirs = project.files(), other.files()
    return sorted(name for name in ours | theirs if ours.get(name) != theirs.get(name))


def repro_until_killed(project, stage, writes):
    """Kills DVC and the stage as it is about to finish that many files, or else at its end.

    Those include the store's segments and training checkpoints.
    """
    run = runpy.run_module

    def count(event, _):
        nonlocal writes
        if event == "os.rename":
            writes -= 1
            if writes == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    def doomed(module, run_name):
        if " ".join(["python -m", *sys.argv]) != stage.cmd:
            return run(module, run_name=run_name)
        sys.addaudithook(count)
        run(module, run_name=run_name)
        os.kill(os.getpid(), signal.SIGKILL)

    runpy.run_module = doomed
    project.repro(targets=[stage.name])


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_kill_in_every_stage_changes_no_result(finished, models, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "SAVE_SECONDS", 0)
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    project, chance, littered = Project.new(tmp_path / "project"), random.Random(0), 0
    with project.dvc() as repo:
        by_script = {stage.cmd.split()[2]: stage for stage in reversed(repo.index.stages)}
    for stage in sorted(by_script.values(), key=repo.index.stages.index):
        folder = finished.root / stage.outs[0].def_path
        writes = chance.randint(1, len(list(folder.rglob("*.*"))) + 2)
        child = multiprocessing.get_context("fork").Process(
            target=repro_until_killed, args=(project, stage, writes), daemon=True
        )
        child.start()
        child.join(300)
        assert child.exitcode == -signal.SIGKILL, stage
        littered += any(project.artifacts.rglob(".*.tmp"))
    assert littered
    project.repro()
    assert differing(project, finished) == []


def test_a_full_disk_stops_a_stage_plainly_and_damaged_artifacts_come_back(
    project, finished, encoded_rows
):
    import stages.common

    run = stages.common.run

    def cramped(main):
        with disk_full_at(2000):
            run(main)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stages.common, "run", cramped)
        with pytest.raises(StageError, match=r"Can't write artifacts/features/.*npz: .* Make room"):
            project.repro(targets=["features@toy-main"], force=True, single_item=True)
    for name in ["caption/toy/captions.parquet", "bank/main/weights.safetensors"]:
        data = (project.artifacts / name).read_bytes()
        (project.artifacts / name).write_bytes(data[:-9] if "caption" in name else data[:-1] + b"!")
    project.repro()
    assert differing(project, finished) == []
    assert not encoded_rows


VALUES = np.arange(40, dtype=np.float32)


@pytest.mark.parametrize(
    ("write", "read"),
    [
        (
            lambda path: artifacts.write_table(path, {"x": VALUES}),
            lambda path: artifacts.read_table(path)[0].column(0),
        ),
        (
            lambda path: artifacts.write_arrays(path, {"x": VALUES}),
            lambda path: artifacts.read_arrays(path)[0].get("x", VALUES),
        ),
        (
            lambda path: artifacts.write_weights(path, {"x": torch.tensor(VALUES), "by": 1}),
            lambda path: (found := artifacts.read_weights(path))["x"] * found["by"],
        ),
    ],
    ids=["table", "arrays", "weights"],
)
def test_a_cut_or_altered_artifact_never_gives_other_values(tmp_path, write, read):
    write(path := tmp_path / "file")
    data = path.read_bytes()
    for at in range(0, len(data), 3):
        path.write_bytes(data[:at])
        with pytest.raises(FewsightError, match="is damaged"):
            read(path)
        path.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        try:
            found = read(path)
        except FewsightError:
            continue
        assert np.array_equal(found, VALUES), at


def test_a_full_disk_leaves_the_old_model_and_predictions_whole(models, tmp_path, monkeypatch):
    def fewsight(*words):
        return CliRunner().invoke(app, words, catch_exceptions=False)

    monkeypatch.chdir(tmp_path)
    tiny.write_folders(Path("train"), {"cat": 3, "dog": 3})
    commands = [["fit", "train", "-o", "m", "--method", "prototype", "--backbone", "tiny/dinov2"]]
    commands += [["predict", "m", "train", "-o", f"out.{kind}"] for kind in ("csv", "parquet")]
    for words in commands:
        assert fewsight(*words).exit_code == 0
        before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
        output = words[words.index("-o") + 1]
        first_file = r".*/\.m\.history/1\.model" if output == "m" else output
        with pytest.raises(OSError, match=f"Can't write {first_file}: "), disk_full_at(100):
            fewsight(*words)
        assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before


def test_a_downloaded_model_needs_no_network_even_without_offline_mode(models, monkeypatch):
    tried = []

    def no_network(*address, **_):
        tried.append(address)
        raise socket.gaierror("no network")

    monkeypatch.setattr(socket, "getaddrinfo", no_network)
    monkeypatch.setattr(socket.socket, "connect", no_network)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.delenv("HF_HUB_OFFLINE")
    image = tiny.encoded(tiny.sample(0, 0))
    assert len(next(Backbone("tiny/vit").embed(["key"], lambda _: [image]))) == 1
    assert not tried
    with pytest.raises(FewsightError, match=r"(?s)'tiny/absent' .* Check the network"):
        Backbone("tiny/absent")
    assert tried
