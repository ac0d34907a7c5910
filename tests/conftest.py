"""Tests run offline, on one thread each, with their own hub cache and store."""

import os
import shutil

import pytest

os.environ |= {"OMP_NUM_THREADS": "1", "DVC_NO_ANALYTICS": "1", "FEWSIGHT_DEVICE": "cpu"}


@pytest.fixture(scope="session", autouse=True)
def autograd_without_threads():
    """Autograd counts the devices once. After `torch.export` it would find a fake GPU and start a
    thread for it, and then refuse to train in the processes that tests fork."""
    import torch

    torch.ones(1, requires_grad=True).sum().backward()


@pytest.fixture(scope="session")
def hub(tmp_path_factory):
    from tests import tiny

    cache = tmp_path_factory.mktemp("hub")
    tiny.write_hub(cache)
    return cache


@pytest.fixture
def models(hub, monkeypatch):
    """Makes `tiny/NAME` load."""
    from tests.projects import use_hub

    use_hub(monkeypatch, hub)


@pytest.fixture(autouse=True)
def store(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("store")
    monkeypatch.setenv("FEWSIGHT_CACHE_DIR", str(folder))
    return folder


@pytest.fixture
def encoded_rows(monkeypatch):
    """How many inputs each kind of encoder has been run on."""
    from collections import Counter

    from fewsight.encoders.base import Encoder

    counts, forward = Counter(), Encoder._forward

    def counting(self, batch):
        counts[self.task] += len(batch)
        return forward(self, batch)

    monkeypatch.setattr(Encoder, "_forward", counting)
    return counts


@pytest.fixture
def browser():
    from playwright.sync_api import sync_playwright

    programs = map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])
    if not (program := next(filter(None, programs), None)):
        pytest.skip("needs Chromium or Chrome on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="session")
def finished(hub, tmp_path_factory):
    """A project with every method, after its first `dvc repro`. Tests must not change it."""
    from tests.projects import Project, use_hub

    root = tmp_path_factory.mktemp("finished")
    with pytest.MonkeyPatch.context() as patch:
        use_hub(patch, hub)
        patch.setenv("FEWSIGHT_CACHE_DIR", str(root / "store"))
        project = Project.new(root / "project")
        project.repro()
    return project


@pytest.fixture
def project(finished, models, store, tmp_path):
    """A copy of that project, and of its store."""
    return finished.copy(tmp_path / "project", store)
