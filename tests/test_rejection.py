"""The model stores its rejection rule, and every interface applies it."""

import csv
import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fewsight import FewShotClassifier
from fewsight.classifier.model import Model
from fewsight.errors import FewsightError
from tests.labelling import write_pile
from tests.test_cli import PETS, TINY, fewsight, fit, in_a_scratch_folder, predict  # noqa: F401
from tests.test_label import Page
from tests.tiny import sample, write_folders

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def predict_labels(*options):
    return [row["label"] for row in predict("pile", *options)]


def predict_with_onnx(paths, *options):
    import onnxruntime

    fewsight("export", "m", "-o", "m.onnx", *options)
    session = onnxruntime.InferenceSession("m.onnx")
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    outputs = [session.run(None, {"image": np.asarray(Image.open(path))})[0] for path in paths]
    np.testing.assert_allclose(np.sum(outputs, 1), 1, atol=1e-5)
    return [classes[probabilities.argmax()] for probabilities in outputs]


@pytest.fixture
def truth(monkeypatch):
    """An unlabelled pool in which the last two classes are unknown."""
    monkeypatch.setenv("FEWSIGHT_PRECISION", "fp32")
    return write_pile(4, ["cat", "dog", "fox", "owl"])


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (["cat"], []),
        (["cat", "dog"], ["--unknown", 0.1]),
        (["cat", "dog", "_none"], ["--unknown", 0.1]),
    ],
    ids=["one class", "stored rate", "with a class _none"],
)
def test_every_interface_gives_the_same_labels(classes, options, truth):
    write_folders(Path("train"), dict.fromkeys(classes, 10), first=100)
    assert "are labelled _none" in fewsight("fit", "train", "-o", "m", *options, *TINY)
    paths, expected = sorted(Path("pile").iterdir()), predict_labels()
    assert "cat" in expected
    assert expected[-4:] == ["_none"] * 4
    assert FewShotClassifier.load("m").predict(paths).tolist() == expected
    assert predict_with_onnx(paths) == expected

    page = Page(truth)
    table = csv.DictReader(io.StringIO(page.get("/table").text))
    assert [row["label"] for row in table] == expected
    rejected = [key for key, label in zip(truth, expected, strict=True) if label == "_none"]
    assert page("browse", label="_none", show="unlabelled") == rejected
    assert {card["guesses"][0]["label"] for card in page("cards", keys=rejected)} == {"_none"}
    assert set(page("screenful", name="cat", count=20)).isdisjoint(rejected)
    page("label", labels={rejected[0]: "_none"})
    assert page.counts["_none"] >= 1


def test_option_overrides_the_stored_rate(truth):
    fewsight("fit", write_folders(Path("train"), {"cat": 10, "dog": 10}, 100), "-o", "m", *TINY)
    expected = predict_labels("--unknown", 0.1)
    assert predict_with_onnx(sorted(Path("pile").iterdir()), "--unknown", 0.1) == expected
    fewsight("fit", "-o", "m", "--update", "--unknown", 0.1)
    assert predict_labels() == expected
    assert "_none" not in predict_labels("--unknown", 0)
    classifier = FewShotClassifier.load("m").set_params(unknown=None)
    assert "_none" not in classifier.predict(sorted(Path("pile").iterdir()))


def test_save_keeps_unknown():
    images, labels = [sample(n % 2, n) for n in range(20)], [n % 2 for n in range(20)]
    classifier = FewShotClassifier(backbone="tiny/dinov2", clip="tiny/clip", unknown=0.1)
    classifier.fit(images, labels).save("m")
    loaded, queries = FewShotClassifier.load("m"), [sample(n, 50) for n in range(4)]
    assert loaded.unknown == 0.1
    assert loaded.predict(queries).tolist() == classifier.predict(queries).tolist()
    assert loaded.predict(queries)[-1] == "_none"


def test_rate_outlasts_updates_refits_and_fewer_examples():
    fit(PETS, "--unknown", 0.1)
    fewsight("fit", "train", "-o", "m", *TINY)
    for path in Path("train").glob("*/0[0-2].png"):
        path.unlink()
    assert "about 14%" in fewsight("fit", "train", "-o", "m", "--update", "--prune")
    assert Model.load(Path("m")).rejection_rate == 0.1


def test_fit_refuses_a_rate_that_the_examples_cannot_give():
    with pytest.raises(FewsightError, match="needs 99 examples"):
        fit(PETS, "--unknown", 0.01)
    assert not Path("m").exists()


def test_one_class_model_goes_on_rejecting_with_examples_of_none(truth):
    fewsight("fit", write_folders(Path("train"), {"cat": 10}, first=100), "-o", "m", *TINY)
    expected = predict_labels()
    fewsight("predict", "m", "pile/1-00.png", "-o", "labels.csv")
    fewsight("fit", "labels.csv", "-o", "m", "--update")
    assert predict_labels() == expected
    assert "are labelled _none" in fewsight("fit", "labels.csv", "-o", "m", "--update", "--checked")
    assert predict_labels().count("_none") > predict_labels("--unknown", 0).count("_none")
    Path("dog.csv").write_text("path,label\npile/1-01.png,dog")
    assert "no longer labels unfamiliar" in fewsight("fit", "dog.csv", "-o", "m", "--update")
