"""A pile, and the model that is being taught on it. Each change is saved before it counts."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path
from threading import Event, RLock
from typing import NamedTuple

from fewsight.classifier.evidence import ENOUGH
from fewsight.classifier.inputs import as_image_file
from fewsight.classifier.migration import load_model
from fewsight.classifier.model import Model
from fewsight.classifier.model_file import ChangedError, version
from fewsight.classifier.pile import Pile
from fewsight.classifier.suggestion import Candidates
from fewsight.data.dataset import content_key
from fewsight.errors import FewsightError

_UNDO_STEPS, _UNDO_EXAMPLES = 100, 5000  # in all earlier models together: 22 KB each


class Step(NamedTuple):
    number: int
    text: str  # what was done
    before: Model


class Session:
    """A model never changes, so any thread may read `model`. `commit` and `undo` replace it."""

    def __init__(self, model: Model, path: Path, files: Sequence[str], root: Path) -> None:
        if model.method.transductive:
            raise FewsightError(
                f"{model.choice.method} fits itself again for each picture, which is too slow for "
                "a pile. Start with a model of another method, or with none."
            )
        self.model, self.path, self.root = model, path, root
        # A random order that is the same on every day, and does not take reading the files.
        shuffled = sorted(files, key=lambda file: content_key(os.fsencode(self.name_of(file))))
        self.pile = Pile(list(map(as_image_file, shuffled)))
        self.candidates: Candidates | None = None
        self.history: list[Step] = []
        self.turn = 0  # changes made, less those undone
        self.lock = RLock()  # for changes, and for whatever may load an encoder
        self._numbers, self._changed = count(1), Event()

    def name_of(self, file: str) -> str:
        return file.removeprefix(os.path.join(self.root, ""))

    def sample(self, model: Model) -> list[str]:
        """The spot checks: the start of the pile's random order, as far as it has been answered.

        A check stays one when its label is removed, or the rest would be no random sample.
        """
        answered = model.answers.keys() | model.notes.skipped.keys() | set(model.notes.sample)
        return list(takewhile(answered.__contains__, self.pile.keys))

    def commit(self, text: str, edit: Callable[[Model], Model]) -> None:
        with self.lock:
            while not self._save(edit(before := self.model)):
                self._reload()
            # Without what it has computed, which is several times as large.
            self.history.append(Step(next(self._numbers), text, before.changed()))
            self.turn += 1
            steps = _UNDO_EXAMPLES // max(1, len(before.examples))
            del self.history[: -max(1, min(steps, _UNDO_STEPS))]

    def undo(self, number: int) -> None:
        """Only the last step, so that a tab can't take back what it has not seen."""
        with self.lock:
            if self.history and self.history[-1].number == number:
                if self._save(self.history[-1].before.changed(versions=self.model.versions)):
                    self.history.pop()
                    self.turn -= 1
                    return
                self._reload()
        raise FewsightError("The model was changed elsewhere since, so nothing was undone.")

    def refresh_model(self) -> Model:
        """Return the model, with whatever another writer has saved to its file."""
        with self.lock:
            if version(self.path) not in ("", self.model.versions.get(self.path.resolve())):
                self._reload()
            return self.model

    def work(self) -> Iterator[bool]:
        """What is done in the background, a step at a time. Gives whether more is waiting."""
        embedder = self.model.embedder
        with self.lock:  # compiling a model upsets others that run meanwhile
            embedder.load(*embedder.backbones)
        for number, _ in enumerate(self.pile.encode(embedder)):
            self._renew_candidates()
            if not number and "names" in embedder.options:
                with self.lock:  # while she thinks of her first class's name
                    embedder.load("names")
            yield True
        while True:
            self._changed.clear()
            self._renew_candidates()
            yield False

    def work_forever(self) -> None:
        for is_busy in self.work():
            if not is_busy:
                self._changed.wait()

    def _renew_candidates(self) -> None:
        if not self.candidates or self.candidates.are_stale(self.model):
            self.candidates = Candidates(self.model, self.pile)

    def _save(self, model: Model) -> bool:
        """False if another program has written the file."""
        sample = self.sample(model)
        is_whole = self.pile.is_encoded or len(sample) < len(self.pile.keys)
        # Another pile's checks stay until these can take their place.
        if len(sample) >= len(model.notes.sample) or (is_whole and len(sample) >= ENOUGH):
            model = model.with_notes(replace(model.notes, sample=sample))
        try:
            # A run of new labels is one version in the history.
            model.save(self.path, archive_additions=not self.history)
        except ChangedError:
            return False
        self.model = model
        self._changed.set()
        return True

    def _reload(self) -> None:
        model = load_model(self.path)
        if (model.method, model.choice.encoders) != (self.model.method, self.model.choice.encoders):
            raise FewsightError(
                f"{self.path} was replaced by a model of another kind, so this was not saved. "
                "Start `fewsight label` again."
            )
        vars(model)["embedder"] = self.model.embedder
        self.model, self.history, self.candidates = model, [], None
        self._changed.set()
