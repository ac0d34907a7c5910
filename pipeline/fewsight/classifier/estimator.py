"""The scikit-learn face of a model."""

import os
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fewsight.classifier.choice import choose
from fewsight.classifier.estimator_inputs import (
    find_authors,
    list_images,
    read_groups,
    read_images,
    read_labels,
    validate_lengths,
)
from fewsight.classifier.fit import refuse_too_little, with_names
from fewsight.classifier.inputs import NONE, Example, Label, Origin, get_origin
from fewsight.classifier.migration import load_model
from fewsight.classifier.model import Model
from fewsight.classifier.pile import Pile
from fewsight.classifier.suggestion import MOST_SUGGESTIONS, Candidates
from fewsight.data.inspection import check_images
from fewsight.data.provenance import MODEL
from fewsight.errors import FewsightError
from fewsight.inputs.images import chunk_size
from fewsight.parallel import batches

PathLike = str | os.PathLike[str]


class FewShotClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Learn classes from a few images each. `X` holds paths, PIL images or arrays.

    `method` names a built-in method, and `project` a folder in which `dvc repro` has trained it.
    `backbone` and `clip` replace the default encoders. With `unknown`, a false-rejection rate
    such as 0.05, `predict` gives "_none" for an image that is like none of the classes.

    >>> classifier = FewShotClassifier().fit(["a.jpg", "b.jpg"], ["cat", "dog"])
    >>> classifier.predict(["c.jpg"])
    """

    def __init__(
        self,
        method: str = "fusion",
        *,
        project: PathLike | None = None,
        backbone: str | None = None,
        clip: str | None = None,
        unknown: float | None = None,
    ) -> None:
        self.method = method
        self.project = project
        self.backbone = backbone
        self.clip = clip
        self.unknown = unknown

    def fit(
        self,
        X: Any = None,
        y: Any = None,
        groups: Any = None,
        *,
        names: Any = (),
        checked: bool = False,
    ) -> Self:
        """Labels that are words serve as class names too. `groups` marks related images.

        `names` lists classes to tell by name, until they have examples. They are enough alone.
        The label of a file that `predict --sort-into` wrote is a prediction, unless `checked`.
        """
        if isinstance(names, str) or not all(isinstance(name, str) for name in names):
            raise FewsightError("names is not a list of texts. Give one name for each class.")
        model = with_names(self._blank(), list(names))
        has_no_pictures = X is None or (hasattr(X, "__len__") and not len(X))
        if not (len(names) and has_no_pictures):
            model = self._taught(model, X, read_labels(y), groups, checked)
        refuse_too_little(model)
        return self._adopt(model)

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, groups: Any = None, *, checked: bool = False
    ) -> Self:
        """Add examples and classes. An image that the model has already takes its new label.

        `classes` lists every label that `y` may hold. One without examples has probability 0.
        """
        model, labels = self.model_ if hasattr(self, "model_") else self._blank(), read_labels(y)
        if classes is not None:
            declared = set(read_labels(list(classes)))
            if others := set(labels) - declared:
                raise FewsightError(
                    f"y has labels that are not in classes: {sorted(others)}. List them there. "
                    "If the third argument holds groups, pass it as groups=."
                )
            model = replace(
                model, declared=list(dict.fromkeys([*model.declared, *sorted(declared)]))
            )
        return self._adopt(self._taught(model, X, labels, groups, checked))

    def suggest(self, pictures: Any, n: int = 1) -> np.ndarray:
        """The positions of the n pictures most worth labelling next. It works before `fit` too.

        It leaves out the model's examples, and copies, so there may be fewer.
        """
        if not (isinstance(n, int | np.integer) and 0 <= n <= MOST_SUGGESTIONS):
            raise FewsightError(f"n is {n!r}. Give a whole number, up to {MOST_SUGGESTIONS}.")
        model = self.model_ if hasattr(self, "model_") else self._blank()
        images, keys = read_images(pictures, model.embedder.check)
        pile = Pile(images)
        for _ in pile.encode(model.embedder, keys):
            pass
        chosen = Candidates(model, pile).best(model, n)
        self._suggested = {*getattr(self, "_suggested", ()), *chosen}
        return np.array([keys.index(key) for key in chosen], dtype=int)

    def predict(self, X: Any) -> np.ndarray:
        return self._predict_labels(X)[0]

    def predict_proba(self, X: Any) -> np.ndarray:
        """(images, classes), in the order of `classes_`."""
        return self._score(X)[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, checked: bool = False) -> float:
        """The accuracy. scikit-learn's own refuses "_none" among labels that are numbers."""
        labels, items = read_labels(y), list_images(X)
        validate_lengths(X=items, y=labels)
        if not checked and (count := find_authors(items, labels).count(MODEL)):
            raise FewsightError(
                f"{count} labels in y are predictions that `predict --sort-into` made and nobody "
                "has checked, so they can't test a model. If you have, pass checked=True."
            )
        predicted, is_example = self._predict_labels(items)
        if is_example.any():  # not an error, since scikit-learn's tools score training sets too
            warnings.warn(
                f"{is_example.sum()} images in X are the model's own examples, which keep their "
                "labels, so this accuracy is too high for new images.",
                stacklevel=2,
            )
        is_correct = predicted.astype(object) == np.array(labels, dtype=object)
        return float(np.average(is_correct, weights=sample_weight))

    def score_samples(self, X: Any) -> np.ndarray:
        """Each image's familiarity: the lower, the less it is like any class."""
        return self._score(X)[1]

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write the model with `unknown`. Only with `force` may it replace labels that it lacks."""
        check_is_fitted(self)
        self.model_.with_rejection_rate(self.unknown).save(Path(path), force=force)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """A model from `save` or from `fewsight fit`."""
        model = load_model(Path(path))
        chosen = {role: options.get("model") for role, options in model.choice.encoders.items()}
        backbone = chosen.get("fusion") or chosen.get("main")
        clip, unknown = chosen.get("names"), model.rejection_rate
        return cls(model.choice.method, backbone=backbone, clip=clip, unknown=unknown)._adopt(model)

    def _blank(self) -> Model:
        project = None if self.project is None else Path(self.project)
        return Model(choose(self.method, project, self.backbone, self.clip))

    def _taught(
        self, model: Model, X: Any, labels: list[Label], groups: Any, checked: bool
    ) -> Model:
        items = list_images(X)
        group_names = [""] * len(items) if groups is None else read_groups(groups)
        validate_lengths(X=items, y=labels, groups=group_names)
        images, keys = read_images(items, check_images)
        suggested = getattr(self, "_suggested", ())
        authors = [""] * len(items) if checked else find_authors(items, labels)
        origins = [
            Origin.CHOSEN if key in suggested else get_origin(author)
            for key, author in zip(keys, authors, strict=True)
        ]
        examples = list(map(Example, images, labels, group_names, origins, strict=True))
        return model.with_examples(examples, keys)

    def _adopt(self, model: Model) -> Self:
        self.model_, self.classes_ = model, np.array(sorted({*model.classes, *model.declared}))
        return self

    def _predict_labels(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The labels, and whether each is the one that a person gave."""
        probabilities, familiarity, is_example = self._score(X)
        labels = self.classes_[probabilities.argmax(1)]
        # `unknown` is the whole rule, so None overrides a rate that the model was loaded with.
        model = self.model_.with_rejection_rate(None) if self.unknown is None else self.model_
        if (threshold := model.threshold(self.unknown)) > -np.inf:
            labels = labels.astype(object)
            labels[(familiarity < threshold) & ~is_example] = NONE
        return np.asarray(labels), is_example

    def _score(self, X: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Probabilities, familiarities, and whether a person has labelled each image."""
        check_is_fitted(self)
        checked = read_images(X, self.model_.embedder.check)
        chunks = zip(*(batches(items, chunk_size()) for items in checked), strict=True)
        probabilities, familiarity = zip(
            *(self.model_.predict(*chunk) for chunk in chunks), strict=True
        )
        every = np.zeros((sum(map(len, probabilities)), len(self.classes_)))
        every[:, self.classes_.searchsorted(self.model_.classes)] = torch.cat(probabilities).numpy()
        is_example = np.array([key in self.model_.answers for key in checked[1]])
        return every, torch.cat(familiarity).numpy(), is_example
