"""Models of class names alone, and of one class."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from fewsight import FewShotClassifier
from fewsight.classifier.model import Model
from fewsight.errors import FewsightError
from tests.test_cli import TINY, fewsight, fit, in_a_scratch_folder, predict  # noqa: F401
from tests.tiny import sample, write_folders

NEW = [sample(label, 9) for label in range(3)]


def blank(method="fusion"):
    return FewShotClassifier(method, backbone="tiny/dinov2", clip="tiny/clip")


def test_names_alone_are_zero_shot():
    names = ["dog", "cat", "bird"]
    classifier = blank().fit(names=names)
    classifier.save("m")
    found = FewShotClassifier.load("m").predict_proba(NEW)
    model = blank("zero_shot").fit(NEW, names).model_
    logits = model.head.fitted.logits(model.head.encoded)
    np.testing.assert_allclose(found, logits.softmax(1), atol=1e-3)
    assert classifier.classes_.tolist() == model.classes


def test_examples_take_over_from_names():
    assert "Told by name alone (3)" in fewsight(
        "fit", "--classes", "cat, dog,bird", "-o", "m", *TINY
    )
    write_folders(Path("train"), {"cat": 6, "dog": 6})
    write_folders(Path("new"), {"cat": 2, "dog": 2}, first=50)
    assert "Told by name alone (1):\n  bird" in fewsight("fit", "train", "-o", "m", "--update")
    rows = predict("new", "--top-k", "3")
    assert [row["label"] for row in rows] == ["cat", "cat", "dog", "dog"]
    assert all("bird" in row.values() for row in rows)
    with pytest.raises(FewsightError, match="'bird' would be rejected"):
        predict("new", "--unknown", "0.2")
    with pytest.raises(FewsightError, match="would be lost"):
        fewsight("fit", "--classes", "a,b", "-o", "m", *TINY)


def test_a_true_name_finds_a_class_that_has_no_examples():
    classifier = blank().fit([sample(n % 2, n) for n in range(8)], ["a", "b"] * 4, names=["c"])
    views = blank().fit(NEW, ["a", "b", "c"]).model_.views["clip"]
    # The tiny text tower knows no words, so each name is set to what its class looks like.
    names = torch.nn.functional.normalize(views - views.mean(0))
    classifier.model_ = Model(**classifier.model_.__getstate__() | {"names": names})
    assert classifier.predict(NEW).tolist() == ["a", "b", "c"]


@pytest.mark.parametrize("examples", [0, 4])
def test_classes_without_examples_are_exported(examples):
    pictures = [sample(n % 2, n) for n in range(examples)]
    classifier = blank().fit(pictures, ["bird", "cat"] * (examples // 2), names=["dog", "tree"])
    classifier.save("m")
    fewsight("export", "m", "-o", "m.onnx")
    found, _ = onnxruntime.InferenceSession("m.onnx").run(None, {"image": np.asarray(NEW[2])})
    np.testing.assert_allclose(found, classifier.predict_proba(NEW[2])[0], atol=0.1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "or class names with --classes"),
        (["--classes", "cat"], "needs 2 classes"),
        (["--classes", "cat,Cat"], "upper and lower case"),
        (["--classes", "cat,a\tb"], "one line of text"),
        (["--classes", "cat,dog", "--method", "prototype"], "can't tell a class by its name"),
    ],
)
def test_names_that_make_no_model(words, message):
    with pytest.raises(FewsightError, match=message):
        fewsight("fit", "-o", "m", *TINY, *words)
    assert not Path("m").exists()


@pytest.mark.parametrize("count", [20, 50])
def test_one_class_rejects_what_is_unlike_it(count):
    assert "With one class" in fit({"good": count})
    write_folders(Path("pile"), {"good": 10, "other": 5}, first=100)
    labels = [row["label"] for row in predict("pile")]
    assert labels[:10].count("good") >= 8
    assert labels[10:] == ["_none"] * 5
    assert FewShotClassifier.load("m").predict(sorted(Path("pile").glob("*/*"))).tolist() == labels
    assert "100.0% (48% to 100%)" in fewsight("score", "m", "pile")
