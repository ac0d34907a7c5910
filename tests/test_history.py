"""Saving a model file: its history, its permissions, and what a kill or an overwrite leaves."""

import os
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from fewsight import FewShotClassifier
from fewsight.classifier import history
from fewsight.classifier.history import list_versions, read_human_labels
from fewsight.classifier.model import Model
from fewsight.errors import FewsightError
from fewsight.files import replacing
from tests.faults import as_user, disk_full_at, needs_root
from tests.labelling import write_pile
from tests.test_cli import PETS, TINY, fewsight, fit, in_a_scratch_folder  # noqa: F401
from tests.test_label import Page
from tests.tiny import sample, write_folders

MODEL_PATH = Path("m")


def fit_classifier(first_number, labels=("a", "b")):
    images = [sample(index, first_number + n) for index in range(len(labels)) for n in range(3)]
    classifier = FewShotClassifier(backbone="tiny/dinov2", clip="tiny/clip")
    return classifier.fit(images, np.repeat(labels, 3))


def add_example(number):
    FewShotClassifier.load("m").partial_fit([sample(0, number)], ["cat"]).save("m")


def count_labels_by_version():
    return {number: len(read_human_labels(path)) for number, path in list_versions(MODEL_PATH)}


def test_restore_brings_back_a_replaced_model_and_can_be_undone():
    fit(PETS)
    first = MODEL_PATH.read_bytes()
    fewsight("fit", "new", "-o", "m", "--force", *TINY)
    second = MODEL_PATH.read_bytes()
    rows = [line.split() for line in fewsight("history", "m").splitlines()[2:]]
    assert [[row[0], *row[3:]] for row in rows] == [
        ["1", "3", "15", "15"],
        ["current", "3", "6", "0"],
    ]
    fewsight("restore", "m", 1)
    assert MODEL_PATH.read_bytes() == first
    fewsight("restore", "m", 2)
    assert MODEL_PATH.read_bytes() == second
    with pytest.raises(FewsightError, match="no version 9"):
        fewsight("restore", "m", 9)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("damaged")])
def test_restore_replaces_a_missing_or_damaged_model(damage):
    fit(PETS)
    add_example(60)
    damage(MODEL_PATH)
    assert "15" in fewsight("history", "m")
    fewsight("restore", "m", 1)
    assert len(Model.load(MODEL_PATH).examples) == 15


def test_damaged_version_replaces_nothing():
    fit(PETS)
    add_example(60)
    path = list_versions(MODEL_PATH)[0].path
    path.write_bytes(path.read_bytes()[:-9] + b"123456789")
    with pytest.raises(FewsightError, match="damaged"):
        fewsight("restore", "m", 1)
    assert len(Model.load(MODEL_PATH).examples) == 16


def test_unchanged_save_adds_no_version():
    fit(PETS)
    FewShotClassifier.load("m").save("m")
    assert list_versions(MODEL_PATH) == []


@pytest.mark.parametrize(("limit", "value"), [("MAX_VERSION_COUNT", 3), ("MAX_BYTES", None)])
def test_eviction_keeps_versions_with_unique_labels(limit, value, monkeypatch):
    fit(PETS)
    monkeypatch.setattr(history, limit, value or 2.4 * MODEL_PATH.stat().st_size)
    fewsight("fit", "new", "-o", "m", "--force", *TINY)
    for number in range(60, 65):
        add_example(number)
    assert count_labels_by_version() == {1: 15, 5: 9, 6: 10}


def test_newest_version_is_kept_above_the_size_limit(monkeypatch):
    monkeypatch.setattr(history, "MAX_BYTES", 1)
    fit(PETS)
    add_example(60)
    add_example(61)
    assert count_labels_by_version() == {2: 16}


def test_page_archives_its_starting_point_and_every_removal():
    fit(PETS)
    page = Page(write_pile(8))
    for key in [key for key in page.keys("dog") if key not in page.session.model.answers]:
        page.label([key])
    assert count_labels_by_version() == {1: 15}
    page("delete_class", name="dog")
    assert count_labels_by_version() == {1: 15, 2: 18}


def test_save_refuses_to_replace_another_models_labels():
    fit_classifier(0).save("m")
    fit_classifier(0).save("m")
    for other in (fit_classifier(10), fit_classifier(0, ("b", "a"))):
        with pytest.raises(FewsightError, match=r"(?s)would be lost \(6\).*force=True"):
            other.save("m")
    other.save("m", force=True)
    assert count_labels_by_version() == {1: 6}


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_save_and_restore_keep_permissions(mode):
    fit(PETS)
    MODEL_PATH.chmod(mode)
    add_example(60)
    fewsight("restore", "m", 1)
    paths = [MODEL_PATH, *(version.path for version in list_versions(MODEL_PATH))]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [mode] * 3


@needs_root
def test_two_users_share_a_model_directory():
    classifiers = [fit_classifier(number) for number in (0, 10, 20)]
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o770)
        classifiers[0].save(path := Path(directory, "m"))
        path.chmod(0o660)
        for number in (1, 2):
            with as_user(number):
                classifiers[number].save(path, force=True)
        assert len(list_versions(path)) == 2


def test_full_disk_leaves_model_and_history_unchanged():
    fit(PETS)
    before = MODEL_PATH.read_bytes()
    classifier = FewShotClassifier.load("m").partial_fit([sample(0, 60)], ["cat"])
    for limit in (len(before) // 2, len(before) + 1):
        with disk_full_at(limit), pytest.raises(OSError, match="Make room"):
            classifier.save("m")
        assert (MODEL_PATH.read_bytes(), os.listdir(".m.history")) == (before, [])


def test_loaded_model_is_unaffected_by_a_copy_over_its_file():
    fit_classifier(0).save("live")
    fit_classifier(0, ("b", "a", "c")).save("other")
    images, live = [sample(index, 50) for index in range(2)], FewShotClassifier.load("live")
    shutil.copyfile("other", "live")
    np.testing.assert_allclose(live.predict_proba(images), fit_classifier(0).predict_proba(images))


def test_save_cleans_up_after_a_killed_writer():
    script = """if True:
        import os, pathlib, filelock, fewsight.files
        (lock := filelock.FileLock(".fewsight.lock")).acquire()
        with fewsight.files.replacing(pathlib.Path("m")) as path:
            path.write_text("partial")
            os.kill(os.getpid(), 9)"""
    subprocess.run([sys.executable, "-c", script], check=False)
    assert len(os.listdir()) == 2
    with replacing(Path("live-output")) as temporary_path:
        temporary_path.touch()
        fewsight("fit", write_folders(Path("train"), PETS), "-o", "m", *TINY)
    assert sorted(os.listdir()) == ["live-output", "m", "train"]
