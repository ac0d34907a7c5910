"""What a person can change. Each function makes one step that can be undone."""

from collections.abc import Callable
from dataclasses import replace

from fewsight.classifier.inputs import NONE, Example, Label, Origin
from fewsight.classifier.model import Model
from fewsight.classifier.sources import Notes, StoredExample
from fewsight.data.labels import class_name, refuse_lookalikes
from fewsight.errors import FewsightError
from fewsight.labelling.pictures import NOT_IN_PILE, file_in_pile
from fewsight.labelling.session import Session


def label(
    session: Session, labels: dict[str, str], new_class: bool = False, only_new: bool = False
) -> None:
    """`labels` are by key. The options keep an old tab from undoing what another has done.

    Without `new_class` the classes must exist. With `only_new` a label that is there stays.
    """
    labels = {key: class_name(name) if new_class else name for key, name in labels.items()}

    def edit(model: Model) -> Model:
        creatable = [name for name in labels.values() if new_class or name == NONE]
        model = model.with_classes([name for name in creatable if name not in classes_of(model)])
        kept = model.answers if only_new else {}
        given = {key: _class(model, name) for key, name in labels.items() if key not in kept}
        checked = model.checked.examples
        again = given.keys() & {example.key for example in checked}
        model = model.changed(
            examples=[
                # The model's file is now their source, so a new `fit` on the old one would ask.
                e.relabel(given[e.key], str(session.path.resolve())) if e.key in again else e
                for e in model.examples
            ],
            notes=_settled(model.notes, skipped=set(given), confirmed=again),
        )
        keys = [key for key in given if key not in again]
        new = [Example(file_in_pile(session, key), given[key], "", Origin.CHOSEN) for key in keys]
        return model.with_examples(new, keys, source=session.path)

    names = set(labels.values())
    as_what = f" as {min(names)}" if len(names) == 1 else ""
    session.commit(f"Labelled {_pictures(len(labels))}{as_what}", edit)


def unlabel(session: Session, keys: list[str]) -> None:
    def edit(model: Model) -> Model:
        gone = set(keys)
        return _remove_examples(model, lambda example: example.key in gone).calibrated()

    session.commit(f"Removed the label of {_pictures(len(keys))}", edit)


def skip(session: Session, key: str) -> None:
    """The picture is not offered again. If it has a label, that stands."""

    def edit(model: Model) -> Model:
        if key in model.answers:
            return model.with_notes(_settled(model.notes, skipped=set(), confirmed={key}))
        if key not in session.pile.rows:
            raise FewsightError(NOT_IN_PILE)
        images = model.embed(session.pile.take([key]))
        probability = float(model.probabilities(images).max()) if model.classes else 0.0
        skipped = model.notes.skipped | {key: probability}
        return model.with_notes(replace(model.notes, skipped=skipped))

    session.commit("Skipped a picture", edit)


def add_classes(session: Session, names: list[str]) -> None:
    def edit(model: Model) -> Model:
        new = [name for name in map(class_name, names) if name not in classes_of(model)]
        return model.with_classes(new)

    session.commit(f"Added {', '.join(names)}", edit)


def rename_class(session: Session, name: str, to: str, merge: bool = False) -> None:
    """With `merge`, `to` is another class."""

    def edit(model: Model) -> Model:
        old = _class(model, name)
        new = _class(model, to) if merge else class_name(to)
        others = [known for known in classes_of(model).values() if known != old]
        if any(isinstance(known, str) != isinstance(new, str) for known in others):
            raise FewsightError("This model's classes are numbers, and can't be renamed.")
        if not merge and new in others:
            raise FewsightError(f"There is a class '{new}' already. Merge them, if they are one.")
        refuse_lookalikes([new], others)
        source = str(session.path.resolve())
        return model.changed(
            examples=[e.relabel(new, source) if e.label == old else e for e in model.examples],
            named=list(dict.fromkeys(new if known == old else known for known in model.named)),
            declared=[known for known in model.declared if known != old],
        ).calibrated()

    session.commit(f"Merged {name} into {to}" if merge else f"Renamed {name} to {to}", edit)


def delete_class(session: Session, name: str) -> None:
    """Its pictures go back to the pile."""

    def edit(model: Model) -> Model:
        old = _class(model, name)
        model = _remove_examples(model, lambda example: example.label == old)
        named, declared = ([c for c in own if c != old] for own in (model.named, model.declared))
        return model.changed(named=named, declared=declared).calibrated()

    session.commit(f"Deleted {name}", edit)


def undo(session: Session, number: int) -> None:
    session.undo(number)


def classes_of(model: Model) -> dict[str, Label]:
    """By name, in an order in which a new class comes last, so that the others keep their keys."""
    others = sorted({*model.taught, *model.declared} - set(model.named))
    return {str(known): known for known in [*others, *model.named]}


def _class(model: Model, name: str) -> Label:
    if name not in (classes := classes_of(model)):
        raise FewsightError(f"There is no class '{name}' any more, so this was not saved.")
    return classes[name]


def _remove_examples(model: Model, is_removed: Callable[[StoredExample], bool]) -> Model:
    """Record the removed examples that tested the model, or removing errors would flatter it."""
    tests = {e.key for e in model.examples if is_removed(e) and e.origin == Origin.GIVEN}
    notes = replace(model.notes, removed=sorted(tests.union(model.notes.removed)))
    kept = [row for row, example in enumerate(model.examples) if not is_removed(example)]
    return model.take(kept).with_notes(notes)


def _settled(notes: Notes, *, skipped: set[str], confirmed: set[str]) -> Notes:
    """With no more questions open on these pictures."""
    return replace(
        notes,
        skipped={key: p for key, p in notes.skipped.items() if key not in skipped},
        confirmed=sorted(confirmed.union(notes.confirmed)),
    )


def _pictures(count: int) -> str:
    return "a picture" if count == 1 else f"{count} pictures"
