"""Simulate a person who labels real datasets in `fewsight label`, starting from nothing.

    python -m benchmarks.labelling FOLDER {choice,rare,trust} [--draws 10]

FOLDER holds datasets, each with a folder per class. A class gets its name with its first label.

choice  Accuracy on a quarter that is kept aside, after so many labels a class.
rare    The labels until a class that is 2% of the pile is met, beside what chance would need.
trust   How often the page's interval and promises hold, for the rest of the pile and for a quarter
        that is kept aside. For that quarter, the promise is that of `predict --precision`.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from tabulate import tabulate

from fewsight.classifier.choice import choose
from fewsight.classifier.evidence import evidence
from fewsight.classifier.inputs import read_examples
from fewsight.classifier.model import Model
from fewsight.classifier.pile import Pile
from fewsight.errors import plain_errors
from fewsight.labelling import edits
from fewsight.labelling.quality import claims
from fewsight.labelling.questions import next_question, screenful
from fewsight.labelling.session import Session
from fewsight.machine import tune_process

PRECISIONS = (0.8, 0.9, 0.95, 0.98)
Figures = Iterator[tuple[str, float]]


class Dataset:
    def __init__(self, folder: Path, blank: Model) -> None:
        examples = read_examples(folder).examples
        self.blank, self.pile = blank, Pile([example.image for example in examples])
        list(self.pile.encode(blank.embedder))
        self.truth = {
            key: str(e.label) for (key, _), e in zip(self.pile.read, examples, strict=True)
        }
        self.classes, self.rng = sorted(set(self.truth.values())), np.random.default_rng(0)

    def shuffled(self) -> list[str]:
        return self.rng.permutation(self.pile.keys).tolist()

    def predicted(self, model: Model, keys: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The probability of each prediction, and whether it is right."""
        best, guess = self.pile.map(lambda x: model.probabilities(model.embed(x)), keys).max(1)
        right = [model.classes[n] == self.truth[key] for n, key in zip(guess, keys, strict=True)]
        return best.numpy(), np.array(right)

    @contextmanager
    def person(self, keys: Sequence[str]) -> Iterator[Person]:
        """At a pile of these images. Their names are new, and so is the order of spot checks."""
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, str(self.rng.integers(2**62))) for _ in keys]
            for file, key in zip(files, keys, strict=True):
                file.symlink_to(Path(self.pile.files[key].id).resolve())
            model = Path(folder, "model")
            session = Session(self.blank.changed(), model, list(map(str, files)), Path(folder))
            yield Person(session, self.truth)


class Person:
    def __init__(self, session: Session, truth: dict[str, str]) -> None:
        self.session, self.truth, self.work = session, truth, session.work()
        while next(self.work):
            pass

    def label(self, keys: Sequence[str]) -> None:
        edits.label(self.session, {key: self.truth[key] for key in keys}, new_class=True)
        next(self.work)

    def label_until(self, count: int, pick: Callable[[], Sequence[str]]) -> Model:
        while len(self.session.model.examples) < count and (keys := pick()):
            self.label(keys)
        return self.session.model

    def suggested(self) -> list[str]:
        assert self.session.candidates
        return self.session.candidates.best(self.session.model, 1)

    def asked(self) -> list[str]:
        """As on the page, with its spot checks."""
        return [question.key for question in [next_question(self.session)] if question]


def choice(data: Dataset) -> Figures:
    keys, classes = data.shuffled(), len(data.classes)
    test, pile = keys[: len(keys) // 4], keys[len(keys) // 4 :]
    for way in ("suggested", "asked"):
        with data.person(pile) as person:
            for each in (2, 5):
                model = person.label_until(each * classes, getattr(person, way))
                yield f"{way}, {each}", 100 * data.predicted(model, test)[1].mean()
    for _ in range(3):  # they are quick, and vary more
        with data.person(order := data.rng.permutation(pile).tolist()) as person:
            for each in (2, 5, 9):
                person.label(order[len(person.session.model.examples) : each * classes])
                yield f"random, {each}", 100 * data.predicted(person.session.model, test)[1].mean()


def rare(data: Dataset) -> Figures:
    keys, name = data.shuffled(), data.rng.choice(data.classes)
    common = [key for key in keys if data.truth[key] != name]
    few = [key for key in keys if data.truth[key] == name][: max(1, round(len(common) / 49))]
    yield "chance", (len(common) + len(few) + 1) / (len(few) + 1)
    for way in ("suggested", "asked"):
        with data.person(common + few) as person:
            while name not in person.session.model.classes:
                person.label(getattr(person, way)())
            yield way, len(person.session.model.examples)


def trust(data: Dataset) -> Figures:
    """She answers the page, confirms a screenful, and then does spot checks. It looks 3 times."""
    keys = data.shuffled()
    new, pile = keys[: len(keys) // 4], keys[len(keys) // 4 :]
    count = min(len(pile) // 2, 480)
    with data.person(pile) as person:
        session = person.session
        person.label_until(min(2 * count // 3, 80), person.asked)
        yield from _held(data, session, new)
        if confirmed := screenful(session, data.rng.choice(session.model.classes), count // 6):
            person.label(confirmed)
        for more in (count // 6, count // 2):
            done = len(session.sample(session.model))
            person.label(session.pile.keys[done : done + more])
            yield from _held(data, session, new)


def _held(data: Dataset, session: Session, new: list[str]) -> Figures:
    model, stored = session.model, evidence(session.model)
    rest = [key for key in session.pile.keys if key not in model.answers]
    shown = {precision: claims(session, model, precision) for precision in PRECISIONS}
    for part, keys in [("rest", rest), ("new", new)]:
        probability, right = data.predicted(model, keys)
        if found := shown[PRECISIONS[0]].accuracy:
            yield f"{part}: interval holds", 100 * (found.low <= right.mean() <= found.high)
            yield f"{part}: shown less true", 100 * (found.share - right.mean())
            yield "width", 100 * (found.high - found.low)
        for precision, claimed in shown.items():
            promise = claimed.promise if part == "rest" else stored.promise(precision)
            if (accepted := probability >= promise.probability).any():
                yield f"{part}: promise holds", 100 * (right[accepted].mean() >= precision)
                yield f"{part}: accepted at {precision}", 100 * accepted.mean()


def main(folder: Path, study: str, draws: int) -> None:
    blank, results = Model(choose("fusion")), {}
    pooled: dict[str, list[float]] = defaultdict(list)
    for path in sorted(path for path in folder.glob("[!.]*") if path.is_dir()):
        data, found = Dataset(path, blank), defaultdict(list)
        for _ in range(draws):
            for name, value in STUDIES[study](data):
                found[name].append(value)
                pooled[name].append(value)
        results[path.name] = {name: float(np.mean(values)) for name, values in found.items()}
    results["all"] = {name: float(np.mean(values)) for name, values in pooled.items()}
    results["cases"] = {name: len(values) for name, values in pooled.items()}
    print(tabulate([{"": name} | row for name, row in results.items()], "keys", "github", ".1f"))
    print(json.dumps(results))


STUDIES = {"choice": choice, "rare": rare, "trust": trust}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--draws", type=int, default=10)
    tune_process()
    with plain_errors():
        main(**vars(parser.parse_args()))
