"""`fewsight fit`: from labelled images, or class names, to a model file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fewsight.classifier import model_file
from fewsight.classifier.choice import Choice
from fewsight.classifier.inputs import NONE, Label, Origin
from fewsight.classifier.migration import load_model
from fewsight.classifier.model import ONE_CLASS_EXAMPLES, Model
from fewsight.classifier.reading import Readable, SourceImages, read_source
from fewsight.classifier.score import score
from fewsight.classifier.sources import to_store
from fewsight.classifier.summary import (
    describe_refit,
    describe_review,
    describe_score,
    describe_update,
    shortlist,
)
from fewsight.classifier.update_rules import (
    find_missing_rows,
    find_outdated_rows,
    find_unusable_predictions,
    validate_no_loss,
)
from fewsight.errors import FewsightError, note, printable


@dataclass(frozen=True)
class Lesson:
    """What a model is to learn."""

    source: Path | None
    names: Sequence[str] = ()  # of classes that may have no examples
    skip_damaged: bool = False
    checked: bool = False  # whether a person has checked the predictions in the source
    rejection_rate: float | None = None  # None keeps that of the existing model

    def read(self, known: list[Label], origin: Origin) -> SourceImages:
        if not self.source:
            return SourceImages(Readable([], []), {}, [])
        checked = origin if self.checked else None
        return read_source(self.source, known, skip_damaged=self.skip_damaged, checked=checked)

    def apply_rejection_rate(self, model: Model) -> Model:
        if self.rejection_rate is None:
            return model
        model.threshold(self.rejection_rate)  # which refuses a rate that the examples can't give
        return model.with_rejection_rate(self.rejection_rate)


def fit(lesson: Lesson, output: Path, choose: Callable[[], Choice], *, force: bool) -> None:
    """Write a new model. `choose` may download, so everything else is checked first."""
    versions = {output.resolve(): model_file.version(output)}
    model_file.check_target(output)
    training, held_out, _ = lesson.read(list(lesson.names), Origin.GIVEN)
    old = Model.load(output) if any(versions.values()) else None
    rejection_rate = None
    if old and not force:
        hint = (
            "Pass --update to add to the model, --update --prune to also remove what has left "
            "the source, or --force to replace the model."
        )
        validate_no_loss(output, old.examples, to_store(*training, lesson.source), hint)
        training, rejection_rate = training.with_default_groups(old.groups), old.rejection_rate
    blank = Model(choose(), versions=versions, rejection_rate=rejection_rate)
    model = with_names(blank, lesson.names).with_examples(
        *training, source=lesson.source, progress=True
    )
    refuse_too_little(model)
    model = lesson.apply_rejection_rate(model)
    try:
        model.save(output)
    except model_file.ChangedError:
        raise FewsightError(
            f"Another run wrote {output} while this one was fitting, and it is left as it is. "
            "Run this again, with --update to add to it."
        ) from None
    _report(output, model, held_out, list(describe_refit(old, model, output)) if old else [])


def update(lesson: Lesson, output: Path, *, prune: bool) -> None:
    """Add and relabel the source's examples. With `prune`, remove those that have left it."""
    old, source = load_model(output), lesson.source
    training, held_out, unreadable = lesson.read([*old.classes, *lesson.names], Origin.CHOSEN)
    new = to_store(*training, source)
    unreadable_files = {e.file for e in to_store(unreadable, [""] * len(unreadable), source)}
    while True:
        pruned, outdated = set[int](), set[int]()
        if source and prune:
            pruned = find_missing_rows(old.examples, new, source, unreadable_files)
        if not lesson.checked:
            outdated = find_outdated_rows(old.examples, new, training.examples, output)
        skipped = outdated | find_unusable_predictions(old.examples, new)
        model = with_names(old, lesson.names).with_examples(
            *training.without(skipped), source=source, without=pruned, progress=True
        )
        refuse_too_little(model)
        model = lesson.apply_rejection_rate(model)
        try:
            model.save(output)
            break
        except model_file.ChangedError:
            note(f"Another run has updated {output}. Adding to that.")
            old = load_model(output)
    changes = [
        *shortlist(
            f"Pruned, as they were deleted from {source} or replaced",
            [old.examples[row].path for row in sorted(pruned)],
        ),
        *shortlist(
            f"Kept the labels that you gave these, as {source} has an older label or a prediction. "
            "To take that, list them in a table of your own, or pass --checked",
            [new[row].path for row in sorted(outdated)],
        ),
    ]
    _report(output, model, held_out, [*changes, *describe_update(old, model)])


def with_names(model: Model, names: Sequence[str]) -> Model:
    if names and not model.reads_names:
        raise FewsightError(
            f"{model.choice.method} can't tell a class by its name. Give examples, or use fusion."
        )
    return model.with_classes(names)


def refuse_too_little(model: Model) -> None:
    classes = {*model.classes, *model.declared}
    if len(classes) < 2 and (len(model.held_out) < ONE_CLASS_EXAMPLES or NONE in classes):
        raise FewsightError(
            f"That gives {len(model.examples)} pictures and the classes {sorted(classes)}. A model "
            f"needs 2 classes, or one with {ONE_CLASS_EXAMPLES} unrelated pictures or more."
        )


def _report(output: Path, model: Model, held_out: dict[str, Readable], changes: list[str]) -> None:
    lines = [f"Wrote {output}: {len(model.classes)} classes, {len(model.examples)} examples."]
    if held_out:
        names = " and ".join(held_out)
        lines.append(f"It learned from the training split only, and is scored on {names} below.")
    print(printable("\n".join([*lines, *changes, *describe_review(model)])))
    for name, split in held_out.items():
        print(printable("\n".join(describe_score(name, len(split.keys), score(model, *split)))))
