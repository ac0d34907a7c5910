"""A fitted model: its method, its encoders, and the embeddings of its examples."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fewsight.classifier import model_file
from fewsight.classifier.by_name import ByName
from fewsight.classifier.choice import Choice
from fewsight.classifier.head import Head
from fewsight.classifier.inputs import NONE, Example, Label, Origin, as_image_file
from fewsight.classifier.rejection import (
    compute_threshold,
    validate_rejection_rate,
)
from fewsight.classifier.review import NO_REVIEW, Review
from fewsight.classifier.scoring import SCORING, Encoded
from fewsight.classifier.sources import Notes, StoredExample, added_to, to_store
from fewsight.data.images import DECODING, is_plain
from fewsight.data.inspection import check_images
from fewsight.data.labels import class_name, refuse_lookalikes
from fewsight.data.source import ImageFile, plain_name
from fewsight.duplicates.index import CopyIndex, Link
from fewsight.errors import FewsightError, note
from fewsight.inputs.images import Embedder
from fewsight.methods.base import Method, Views
from fewsight.methods.registry import build

ONE_CLASS_RATE = 0.05  # of its own images that a model of one class rejects
ONE_CLASS_EXAMPLES = 3  # unrelated ones, to set that threshold
_NONE_NAME = "something else"


@dataclass(frozen=True)
class Model:
    choice: Choice
    examples: list[StoredExample] = field(default_factory=list)
    views: Views = field(default_factory=dict)  # each (examples, ...)
    names: Tensor | None = None  # (classes, text dimensions)
    logit_scale: float = 1.0
    held_out: list[float] = field(default_factory=list)  # familiarities of real examples
    copies: CopyIndex = field(default_factory=CopyIndex)
    named: list[Label] = field(default_factory=list)  # classes told by name until they are taught
    declared: list[Label] = field(default_factory=list)  # and those that are never predicted so
    notes: Notes = field(default_factory=Notes)
    decoding: int = DECODING  # the oldest version that may have decoded an example
    scoring: int = SCORING  # the version that it was calibrated with
    rejection_rate: float | None = None  # of images of the classes, for `threshold`
    versions: dict[Path, str] = field(default_factory=dict)  # of the files it was read or saved as

    @cached_property
    def taught(self) -> list[Label]:
        """The classes that have examples."""
        return sorted({example.label for example in self.examples})

    @cached_property
    def classes(self) -> list[Label]:
        """Those, and then the ones that have only a name."""
        named = [name for name in self.named if self.reads_names and name != NONE]
        return list(dict.fromkeys([*self.taught, *named]))

    @property
    def reads_names(self) -> bool:
        return {"clip", "names"} <= self.choice.encoders.keys()

    @property
    def rejects_by_default(self) -> bool:
        """With one class. Examples of `_none` add to that rule, as they can't show every defect."""
        min_count = ONE_CLASS_EXAMPLES if NONE in self.classes else 1
        return (
            len({*self.classes, *self.declared} - {NONE}) == 1 and len(self.held_out) >= min_count
        )

    @cached_property
    def answers(self) -> dict[str, Label]:
        """By key, the label that a person gave, unless the same image has two."""
        given = {(e.key, e.label) for e in self.examples if e.origin != Origin.MODEL}
        last = dict(given)
        disputed = {key for key, label in given if label != last[key]}
        return {key: label for key, label in last.items() if key not in disputed}

    @cached_property
    def groups(self) -> dict[str, str]:
        """By key, the group of each example that has one."""
        return {example.key: example.group for example in self.examples if example.group}

    @cached_property
    def links(self) -> list[Link]:
        """Between examples that are near-copies."""
        if not self.copies.keys:  # as the first release wrote it, and it must predict the same
            return []
        examples = self.examples
        return self.copies.links_among([e.key for e in examples], [e.label for e in examples])

    def with_examples(
        self,
        examples: Sequence[Example],
        keys: Sequence[str],
        *,
        source: Path | None = None,
        without: Collection[int] = (),
        progress: bool = False,
    ) -> Model:
        """With these examples, and `without` those rows. A known image takes its new label."""
        kept, new = added_to(self.examples, to_store(examples, keys, source), without)
        old, labels = [self.examples[row] for row in kept], [e.label for e in new.values()]
        known = [*self.declared, *self.named]
        _refuse_mixed([*labels, *known, *(e.label for e in old)])
        # A class folder may be renamed from `Cat` to `cat`. In a table that is a slip.
        staying = {*labels, *(e.label for e in old)} if source and source.is_dir() else self.taught
        refuse_lookalikes(labels, [*known, *(c for c in self.taught if c in staying)])
        images, keys = [examples[n].image for n in new], [keys[n] for n in new]
        views = {name: x[kept] for name, x in self.views.items()}
        if new:
            added = self.embedder.views(images, keys, progress=progress)
            views = {name: torch.cat([views[name], x]) if kept else x for name, x in added.items()}
        to_sign = self.find_unsigned_files(old) | dict(zip(keys, images, strict=True))
        copies = self.copies.updated((e.key for e in old), to_sign)
        return self.changed(examples=[*old, *new.values()], views=views, copies=copies).calibrated()

    def with_classes(self, names: Sequence[str]) -> Model:
        """With classes that need no examples."""
        names, known = list(map(class_name, names)), [*self.taught, *self.named, *self.declared]
        _refuse_mixed([*names, *known])
        refuse_lookalikes(names, known)
        return self.changed(named=list(dict.fromkeys([*self.named, *names]))) if names else self

    def take(self, rows: list[int]) -> Model:
        """With only these examples, and not yet calibrated to them."""
        examples, views = [self.examples[n] for n in rows], self.views.items()
        copies = self.copies.updated((e.key for e in examples), {})
        return self.changed(examples=examples, views={v: x[rows] for v, x in views}, copies=copies)

    def changed(self, **fields: Any) -> Model:
        """Like `replace`, with the names of its new classes, and the encoders that are loaded."""
        model = replace(self, **{"versions": dict(self.versions), **fields})
        model = replace(model, names=self._names_of(model.classes))
        vars(model)["embedder"] = self.embedder
        return model

    def embedded_again(self, images: Mapping[int, ImageFile]) -> Model:
        """With new embeddings for the examples in these rows."""
        keys = [self.examples[row].key for row in images]
        new = self.embedder.views(list(images.values()), keys, progress=True)
        rows = torch.tensor(list(images))
        views = {name: x.index_copy(0, rows, new[name]) for name, x in self.views.items()}
        return replace(self, views=views).calibrated()

    def calibrated(self) -> Model:
        """With its logit scale and rejection thresholds, from holding out its examples."""
        review, taught = self.review, self.checked.taught
        scored = zip(review.scores.familiarity.tolist(), review.truth.tolist(), strict=True)
        held_out = sorted(familiarity for familiarity, label in scored if taught[label] != NONE)
        return self._same_fit(logit_scale=review.logit_scale, held_out=held_out, scoring=SCORING)

    def with_notes(self, notes: Notes) -> Model:
        return self._same_fit(notes=notes)

    @property
    def checked(self) -> Model:
        """Without the predictions that nobody has checked, which would let it test itself."""
        return self._without_unchecked or self

    @cached_property
    def review(self) -> Review:
        """Of the `checked` model."""
        if self.checked is not self:
            return self.checked.review
        # Someone who labels is waiting, and her accuracy is from only a few of these.
        quickly = any(example.origin == Origin.CHOSEN for example in self.examples)
        return self.head.review(quickly=quickly) if self.examples else NO_REVIEW

    def predict(self, images: Sequence[ImageFile], keys: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Probabilities (images, classes), and familiarities (images,). A person's label wins."""
        if self.decoding != DECODING and not all(is_plain(image.read()) for image in images):
            _note_old_decoding()
        return self.predict_views(self.embedder.views(images, keys, progress=False), keys)

    def predict_views(self, views: Views, keys: Sequence[str]) -> tuple[Tensor, Tensor]:
        probabilities, familiarity = self.scores(self.embed(views))
        guesses = [self.classes[n] for n in probabilities.argmax(1).tolist()]
        for row, key in enumerate(keys):
            if (answer := self.answers.get(key, guesses[row])) != guesses[row]:
                probabilities[row] = torch.tensor([label == answer for label in self.classes])
        return probabilities, familiarity

    def embed(self, views: Views) -> Encoded:
        return Encoded.by(self.method, self.choice.learned, views)

    def scores(self, images: Encoded) -> tuple[Tensor, Tensor]:
        """The model's own probabilities and familiarities."""
        if not self.examples:
            familiarity = self._by_name.logits(images.raw).amax(1)
            return self.probabilities(images), familiarity
        logits, familiarity = self.head.fitted(images)
        return self.from_logits(logits, images.raw), familiarity

    def probabilities(self, images: Encoded) -> Tensor:
        """Those alone, which take less time."""
        if not self.examples:
            return self._by_name.logits(images.raw).double().softmax(1)
        return self.from_logits(self.head.fitted.logits(images), images.raw)

    def from_logits(self, logits: Tensor, images: Views) -> Tensor:
        """From the logits of the taught classes to the probabilities of all."""
        taught = (self.logit_scale * logits.double()).softmax(1)
        return taught if self.classes == self.taught else self._by_name.added_to(taught, images)

    def with_rejection_rate(self, rate: float | None) -> Model:
        validate_rejection_rate(rate)
        return self._same_fit(rejection_rate=None if rate is None else float(rate))

    def threshold(self, rate: float | None) -> float:
        """The familiarity below which an image is rejected: -inf if none is.

        At most `rate` of new images of the classes fall below it. Without `rate`, the model's own
        rule applies. That has to outlast changes to the examples, so it takes the nearest rate
        that they can give.
        """
        self.refuse_if_empty()
        validate_rejection_rate(rate)
        if rate is None or rate == self.rejection_rate:
            rate = self.rejection_rate
            if rate is None and self.rejects_by_default:
                rate = ONE_CLASS_RATE
            if rate and self.held_out:
                rate = max(rate, 1 / (len(self.held_out) + 1))
        elif rate and (untaught := self.classes[len(self.taught) :]):
            raise FewsightError(
                f"Pictures of '{untaught[0]}' would be rejected, as that class has no examples. "
                "Add some, or leave out the rejection rate."
            )
        return compute_threshold(self.held_out, rate) if rate else -math.inf

    def refuse_if_empty(self) -> None:
        if not self.classes:
            raise FewsightError("The model has no classes yet. Label some pictures.")

    def save(self, path: Path, *, force: bool = False, archive_additions: bool = True) -> None:
        """Write the model, and keep the file that it replaces in the history.

        Without `force`, it fails if the file has changed since this model was loaded or saved, or
        is another model whose human labels this one lacks. Without `archive_additions`, the old
        file is kept only if it has such labels.
        """
        model_file.write(path, self, force=force, archive_additions=archive_additions)

    @classmethod
    def load(cls, path: Path) -> Model:
        return cls(**model_file.read(path))

    def __getstate__(self) -> dict[str, object]:
        """For scikit-learn's workers: without the loaded encoders and other cached parts."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def method(self) -> Method:
        return build(self.choice.method, self.choice.settings)

    @cached_property
    def embedder(self) -> Embedder:
        return Embedder(self.choice.encoders)

    @cached_property
    def head(self) -> Head:
        taught = self.taught, self.names, self.examples, self.views, self.links
        return Head(self.method, self.choice.learned, *taught)

    @cached_property
    def _by_name(self) -> ByName:
        assert self.names is not None
        return ByName(self.names, self.head if self.examples else None)

    @cached_property
    def _without_unchecked(self) -> Model | None:
        rows = [n for n, example in enumerate(self.examples) if example.origin != Origin.MODEL]
        return self.take(rows).calibrated() if len(rows) < len(self.examples) else None

    def _same_fit(self, **fields: Any) -> Model:
        """Like `replace`, for fields on which none of the cached parts depend."""
        model = replace(self, **fields)
        vars(model).update(vars(self) | vars(model))
        return model

    def find_unsigned_files(self, examples: Sequence[StoredExample]) -> dict[str, ImageFile]:
        """Earlier releases kept no signatures, or coarse ones. These files can still give one."""
        signed = self.copies.complete_keys
        files = {e.key: as_image_file(e.file) for e in examples if e.file and e.key not in signed}
        now = [key for key, _ in check_images(files.values())]
        return {key: files[key] for key, found in zip(files, now, strict=True) if found == key}

    def _names_of(self, classes: list[Label]) -> Tensor | None:
        if "names" not in self.choice.encoders or not classes:
            return None
        known = {} if self.names is None else dict(zip(self.classes, self.names, strict=True))
        if new := [label for label in classes if label not in known]:
            texts = [_NONE_NAME if label == NONE else plain_name(str(label)) for label in new]
            known |= zip(new, self.embedder.names(texts), strict=True)
        return torch.stack([known[label] for label in classes])


def _refuse_mixed(labels: Sequence[Label]) -> None:
    by_type = {isinstance(label, str): label for label in labels}
    if len(by_type) > 1:
        raise FewsightError(
            f"Some labels are text and some are numbers, such as {by_type[True]!r} and "
            f"{by_type[False]!r}. Use one kind."
        )


@cache  # once, not for every chunk
def _note_old_decoding() -> None:
    note(
        "Some of these pictures have over 8 bits, transparency or a colour profile, which an "
        "earlier fewsight read differently. If the model's examples are like that, these labels "
        "are unreliable: put the examples back where they were, or fit again."
    )
