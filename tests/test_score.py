"""`fewsight score`, `info`, and `predict --precision`."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from fewsight.errors import FewsightError
from tests.test_cli import PETS, fewsight, fit, in_a_scratch_folder, predict  # noqa: F401
from tests.tiny import sample, write_folders


def line_of(text, start):
    return " ".join(next(line for line in text.splitlines() if line.startswith(start)).split())


def test_precision_recall_and_confusions_worked_by_hand():
    fit(PETS)
    write_folders(Path("test"), {"cat": 4, "dog": 4, "bird": 2, "fish": 1}, first=20)
    shutil.move("test/dog/20.png", "test/cat/wrong.png")
    shutil.copy("train/bird/00.png", "test/bird")
    text = fewsight("score", "m", "test")
    assert "Accuracy on test: 90.0% (95% interval 55.5% to 99.7%), on 10 of 12 pictures." in text
    assert line_of(text, "cat") == "cat 5 100.0% (40% to 100%) 80.0% (28% to 99%)"
    assert line_of(text, "dog") == "dog 3 75.0% (19% to 99%) 100.0% (29% to 100%)"
    assert "cat taken for dog: 1" in text
    assert "no examples of: fish. With them as errors it is 81.8%" in text
    assert re.search(r"near-copies of training examples.*\n  test/bird/00.png", text)


def test_its_own_examples_are_no_test():
    fit(PETS)
    with pytest.raises(FewsightError, match="has not learned from"):
        fewsight("score", "m", "train")


def test_a_misspelled_class_is_refused():
    fit(PETS)
    Path("new/cat").rename("new/Cat")
    with pytest.raises(FewsightError, match="upper and lower case"):
        fewsight("score", "m", "new")


def test_rejecting_another_class_is_right():
    fit({"cat": 10, "dog": 10})
    write_folders(Path("test"), {"cat": 1, "dog": 1, "fish": 3}, first=20)
    assert line_of(fewsight("score", "m", "test", "--unknown", "0.05"), "_none").endswith(
        "100.0% (29% to 100%)"
    )


def test_info_needs_no_encoder(monkeypatch, tmp_path):
    printed = fit(PETS)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "nothing"))
    text = fewsight("info", "m")
    assert line_of(text, "cat") == "cat 5 0"
    assert "fusion: tiny/dinov2 at" in text
    assert line_of(text, "Leave-one-out") == line_of(printed, "Leave-one-out")


def test_too_few_examples_promise_nothing():
    fit(PETS)
    rows = predict("new", "train/cat/00.png", "--precision", "0.98")
    assert [row["needs_review"] for row in rows] == ["True"] * 6 + ["False"]
    assert "needs_review" not in predict("new")[0]


def test_a_promise_leaves_out_the_doubtful_and_the_strange():
    fit({"cat": 30, "dog": 30})
    Image.blend(sample(0, 99), sample(1, 99), 0.5).save("between.png")
    Image.fromarray(np.zeros((32, 32), np.uint8)).save("black.png")
    Path("broken.png").touch()
    words = ["new", "between.png", "black.png", "broken.png", "--precision", "0.8"]
    fewsight("predict", "m", *words, "-o", "out.jsonl", status=3)
    fewsight("predict", "m", *words, "-o", "out.parquet", status=3)
    rows = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert rows == pq.read_table("out.parquet").to_pylist()
    assert [row["needs_review"] for row in rows[4:]] == [True] * 3
    assert sum(row["needs_review"] for row in rows[:4]) <= 1


def test_the_gallery_has_runners_up_and_large_views(browser):
    fit({"cat": 2, "dog": 2})
    predict("new", "train/cat/00.png", "--gallery", "page.html")
    page = browser.new_page()
    page.goto(Path("page.html").resolve().as_uri())
    assert page.locator("figure").count() == 5
    assert page.get_by_text("(your label)").count() == 1
    assert "or dog, " in page.locator("figcaption", has_text="new/cat").first.inner_text()
    small = page.locator("img").first.bounding_box()["height"]
    page.locator("img").first.click()
    assert page.locator("img").first.bounding_box()["height"] > 2 * small
