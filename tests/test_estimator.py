"""`fewsight.FewShotClassifier`."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

from fewsight import FewShotClassifier
from fewsight.errors import FewsightError
from tests.tiny import sample

X = [sample(label, number) for label in range(3) for number in range(4)]
Y = np.repeat(["cat", "dog", "bird"], 4)
NEW = [sample(label, 9) for label in range(3)]


@pytest.fixture
def blank(models):
    return FewShotClassifier(backbone="tiny/dinov2", clip="tiny/clip")


def test_follows_scikit_learn(blank):
    assert clone(blank).get_params() == blank.get_params()
    assert cross_val_score(blank, X, Y, cv=2).tolist() == [1, 1]
    with pytest.raises(NotFittedError):
        blank.predict(NEW)
    assert blank.fit(X, Y).classes_.tolist() == ["bird", "cat", "dog"]
    np.testing.assert_allclose(blank.predict_proba(NEW).sum(1), 1)
    assert blank.fit(X[:8], [10] * 4 + [2] * 4).predict(NEW[:2]).tolist() == [10, 2]
    assert pickle.loads(pickle.dumps(blank)).score(NEW[:2], [10, 2]) == 1


def test_paths_images_and_arrays_are_the_same(blank, tmp_path):
    expected, array = blank.fit(X, Y).predict_proba(NEW[:1]), np.asarray(NEW[0])
    NEW[0].save(path := tmp_path / "one.png")
    for form in (
        path,
        str(path),
        NEW[0],
        array,
        [path],
        array[None],
        [array / 255],
        [array.transpose(2, 0, 1)],
    ):
        np.testing.assert_allclose(blank.predict_proba(form), expected, atol=1e-5)


def test_save_and_load(blank, tmp_path):
    blank.fit(X, Y).save(tmp_path / "model")
    loaded = FewShotClassifier.load(tmp_path / "model")
    assert loaded.get_params() == blank.get_params()
    np.testing.assert_array_equal(loaded.predict_proba(NEW), blank.predict_proba(NEW))


def test_partial_fit_equals_fit(blank):
    stepwise = clone(blank).partial_fit(X[:8], Y[:8]).partial_fit(X[8:], Y[8:])
    np.testing.assert_allclose(stepwise.predict_proba(NEW), blank.fit(X, Y).predict_proba(NEW))


def test_partial_fit_with_classes_and_a_first_batch_of_one_class(blank, tmp_path):
    stepwise = clone(blank).partial_fit(X[:4], Y[:4], np.unique(Y))
    assert stepwise.classes_.tolist() == ["bird", "cat", "dog"]
    assert stepwise.predict_proba(NEW).tolist() == [[0, 1, 0]] * 3
    stepwise.partial_fit(X[4:8], Y[4:8], classes=set(Y)).save(tmp_path / "model")
    stepwise = FewShotClassifier.load(tmp_path / "model")
    assert stepwise.predict(NEW[:2]).tolist() == ["cat", "dog"]
    assert stepwise.predict_proba(NEW)[:, 0].tolist() == [0] * 3
    stepwise.partial_fit(X[8:], Y[8:])
    np.testing.assert_allclose(stepwise.predict_proba(NEW), blank.fit(X, Y).predict_proba(NEW))
    with pytest.raises(FewsightError, match=r"not in classes: \['bird'\].*groups="):
        stepwise.partial_fit(X, Y, classes=["cat", "dog"])
    with pytest.raises(FewsightError, match="'Cat' and the model's class 'cat'"):
        stepwise.partial_fit(NEW[:1], ["Cat"])


@pytest.mark.parametrize("method", ["prototype", "logistic", "tim", "pt_map", "tip_adapter"])
def test_partial_fit_one_image_at_a_time(blank, method):
    blank.set_params(method=method)
    for row in (0, 1, 4):
        assert blank.partial_fit([X[row]], [row // 4], classes=range(3)).predict(NEW[0]) in (0, 1)
    assert blank.predict_proba(NEW).shape == (3, 3)


@pytest.mark.filterwarnings("ignore:1 images in X")
def test_unknown(blank):
    blank.set_params(method="prototype", unknown=0.1).fit(X, Y)
    assert blank.predict([X[0], sample(7, 0)]).tolist() == ["cat", "_none"]
    assert blank.fit(X, np.arange(12) // 4).score([X[0], sample(7, 0)], [0, 0]) == 0.5
    assert blank.score_samples(X[0]) > blank.score_samples(sample(7, 0))


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.zeros((3, 32, 32)), Y[:3], "one colour picture or three grey ones"),
        (X, Y[:3], r"len\(X\)=12, len\(y\)=3"),
        (X[:2], ["a", "a"], "needs 2 classes"),
        (X[:2], ["cat", "Cat"], "upper and lower case"),
        (X[:2], ["a", None], "missing"),
        ([X[0], "nowhere.jpg"], ["a", "b"], "nowhere.jpg: can't be read"),
        ([X[0], np.full((8, 8, 3), 1j)], ["a", "b"], "picture 1: not a path, a PIL image or"),
        (np.zeros((2, 384)), ["a", "b"], "not a path, a PIL image or an array of pixels"),
    ],
)
def test_bad_input(blank, x, y, message):
    with pytest.raises(FewsightError, match=message):
        blank.fit(x, y)
