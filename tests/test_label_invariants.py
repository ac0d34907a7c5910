"""Random sequences of commands: no human label is lost, and no prediction is a test label."""

import csv
import random
import shutil
from itertools import count
from pathlib import Path

import pytest

from fewsight.classifier import score as score_module
from fewsight.classifier.evidence import evidence
from fewsight.classifier.history import list_versions
from fewsight.classifier.model import Model
from fewsight.data.dataset import content_key
from fewsight.errors import FewsightError
from tests.labelling import NAMES
from tests.test_cli import TINY, fewsight, in_a_scratch_folder  # noqa: F401
from tests.test_label import Page
from tests.tiny import encoded, sample

STEP_COUNT = 30
MODEL_PATH = Path("m")


def list_images(directory):
    return sorted(directory.rglob("*.png"))


def read_key(path):
    return content_key(path.read_bytes())


class SimulatedUser:
    """Each `run_` method is one step. The user keeps its own record of the labels that it gave."""

    def __init__(self, seed, cache_directory):
        self.random, self.numbers, self.cache_directory = (
            random.Random(seed),
            count(),
            cache_directory,
        )
        self.given_labels = set()  # (key, label), wherever the user put them
        self.learned_labels = set()  # those that have been in the model
        self.expected_keys = set()  # of human-labelled images that only the user may remove
        self.sources = [Path("inbox")]
        self.write_images("pile", 4, labelled=False)
        self.run_refill_inbox()
        self.run_refit(Path("inbox"))

    def write_images(self, root, count_per_class, *, labelled):
        for index, name in enumerate(NAMES):
            (directory := Path(root, name if labelled else "")).mkdir(parents=True, exist_ok=True)
            for _ in range(count_per_class):
                number = next(self.numbers)
                (directory / f"{number}.png").write_bytes(data := encoded(sample(index, number)))
                if labelled:
                    self.given_labels.add((content_key(data), name))

    def choose_directory(self):
        return self.random.choice([source for source in self.sources if source.is_dir()])

    def add_source(self, suffix=""):
        self.sources.append(Path(f"output-{next(self.numbers)}{suffix}"))
        return self.sources[-1]

    def run_refill_inbox(self):
        for path in list_images(Path("inbox")):
            if self.random.random() < 0.7:
                path.unlink()
        self.write_images("inbox", 2, labelled=True)

    def run_refit(self, source=None):
        try:
            fewsight("fit", source or self.random.choice(self.sources), "-o", "m", *TINY)
        except FewsightError as error:
            assert "would be lost" in str(error)  # noqa: PT017 (either outcome is valid)

    def run_update(self):
        fewsight("fit", self.random.choice(self.sources), "-o", "m", "--update")

    def run_deliberate_removal(self):
        options = self.random.choice([["--update", "--prune"], ["--force", *TINY]])
        fewsight("fit", "inbox", "-o", "m", *options)
        self.expected_keys.clear()

    def run_restore(self):
        if versions := list_versions(MODEL_PATH):
            fewsight("restore", "m", self.random.choice(versions).number)
            self.expected_keys.clear()

    def run_predict(self):
        self.write_images("pile", 1, labelled=False)
        option, suffix = self.random.choice([("--sort-into", ""), ("-o", ".csv")])
        fewsight("predict", "m", "pile", option, self.add_source(suffix))

    def run_sort_again(self):
        directory = self.choose_directory()
        if not list(directory.glob("by-*")):
            fewsight("predict", "m", "pile", "--sort-into", directory)

    def run_page(self):
        page = Page({})
        for key in self.random.sample(page.session.pile.keys, 3):
            page.label([key], label := self.random.choice(NAMES))
            self.given_labels.add((key, label))
            self.learned_labels.add((key, label))
        if self.random.random() < 0.5:
            self.add_source(".csv").write_bytes(page.get("/table").data)
        else:
            Path(page("sort", precision=0.8)).rename(self.add_source())

    def run_correct_directory(self):
        path = self.random.choice(list_images(self.choose_directory()))
        label = self.random.choice([name for name in NAMES if name != path.parent.name])
        self.given_labels.add((read_key(path), label))
        (path.parents[1] / label).mkdir(exist_ok=True)
        path.rename(path.parents[1] / label / f"moved-{next(self.numbers)}.png")
        if path.parts[0] == "inbox":  # whose class directories must not be empty
            self.write_images("inbox", 1, labelled=True)

    def run_correct_table(self):
        for table in [source for source in self.sources if source.is_file()][-1:]:
            rows = list(csv.DictReader(table.read_text().splitlines()))
            row = self.random.choice(rows)
            row["label"] = self.random.choice([name for name in NAMES if name != row["label"]])
            self.given_labels.add((read_key(Path(row["path"])), row["label"]))
            with table.open("w") as file:
                writer = csv.DictWriter(file, rows[0])
                writer.writeheader()
                writer.writerows(rows)

    def run_copy_to_another_machine(self):
        shutil.rmtree(self.cache_directory, ignore_errors=True)
        source, target = self.choose_directory(), self.add_source()
        shutil.copytree(source, target, copy_function=shutil.copyfile)

    def run_score(self):
        try:
            fewsight("score", "m", self.random.choice(self.sources))
        except FewsightError as error:
            assert "Nothing was scored" in str(error)  # noqa: PT017 (either outcome is valid)

    def check_invariants(self):
        model = Model.load(MODEL_PATH)
        examples = model.checked.examples
        current = {(e.key, e.label) for e in examples}
        assert set(model.classes) <= set(NAMES)
        assert current <= self.given_labels, "a prediction counts as a human label"
        tests = {(examples[row].key, examples[row].label) for row in evidence(model).rows}
        assert tests <= self.given_labels
        assert self.expected_keys <= {key for key, _ in current}, "a label left the model"
        self.expected_keys |= {key for key, _ in current}
        self.learned_labels |= current
        for version in list_versions(MODEL_PATH):
            archived = Model.load(version.path).examples
            current |= {(e.key, e.label) for e in archived if e.origin != "model"}
        assert self.learned_labels <= current, "a label can't be restored"


@pytest.mark.parametrize("seed", range(6))
def test_random_command_sequence(seed, store, monkeypatch):
    user, score = SimulatedUser(seed, store), score_module.score

    def check_test_labels(model, examples, keys, rate=None):
        """No more images may be scored than have a label from the user."""
        result = score(model, examples, keys, rate)
        is_human = [
            (key, e.label) in user.given_labels for key, e in zip(keys, examples, strict=True)
        ]
        assert all(
            e.origin == "model" or human for e, human in zip(examples, is_human, strict=True)
        )
        assert result.scored <= sum(is_human)
        return result

    monkeypatch.setattr(score_module, "score", check_test_labels)
    steps = [name for name in dir(user) if name.startswith("run_")] + [
        "run_update",
        "run_score",
    ] * 2
    for name in user.random.choices(steps, k=STEP_COUNT):
        print(name)
        getattr(user, name)()
        user.check_invariants()
