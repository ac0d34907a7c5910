"""What the commands print about a model."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from tabulate import tabulate

from fewsight.classifier.accuracy import Accuracy
from fewsight.classifier.evidence import ENOUGH, Evidence, Promise, evidence
from fewsight.classifier.inputs import NONE, Origin
from fewsight.classifier.model import Model
from fewsight.classifier.review import FOLDS
from fewsight.classifier.score import Score
from fewsight.classifier.sources import StoredExample
from fewsight.data.inspection import listing
from fewsight.duplicates.links import Match

SHOWN = 10  # lines of each list


def describe_update(old: Model, new: Model) -> Iterator[str]:
    """Every class that came or went is named, since a slip in a label shows up there."""
    after = Counter(e.label for e in new.examples)
    if added := [f"{label} ({after[label]})" for label in new.classes if label not in old.classes]:
        yield f"New classes, with their examples: {', '.join(added)}."
    if removed := [str(label) for label in old.classes if label not in new.classes]:
        yield f"Removed classes, which have no examples left: {', '.join(removed)}."
    if old.rejects_by_default and new.rejection_rate is None and not new.rejects_by_default:
        yield f"It no longer labels unfamiliar images {NONE}. Pass --unknown 0.05 to keep that."
    had, was = {(e.key, e.label) for e in old.examples}, {e.key: e.label for e in old.examples}
    relabelled = [e for e in new.examples if e.key in was and (e.key, e.label) not in had]
    yield from shortlist(
        "Relabelled", [f"{e.path} from {was[e.key]} to {e.label}" for e in relabelled]
    )
    if unsigned := len(was.keys() & {e.key for e in new.examples} - set(new.copies.keys)):
        yield (
            f"Near-copies of {unsigned} examples can't be found, and may flatter the estimate: "
            "an earlier fewsight stored them, and their files are gone."
        )


def describe_refit(old: Model, new: Model, path: Path) -> Iterator[str]:
    new_labels = {(e.key, e.label) for e in new.checked.examples}
    if count := len(
        {(e.key, e.label) for e in old.examples if e.origin != Origin.MODEL} - new_labels
    ):
        yield (
            f"That changes or removes {count} labels of the model that was there. "
            f"`fewsight history {path}` lists it."
        )


def describe_review(model: Model) -> Iterator[str]:
    if unchecked := len(model.examples) - len(model.checked.examples):
        yield (
            f"{unchecked} examples are predictions that nobody has checked. Those of a class count "
            "as one example, and none is in the estimate. If you have checked them all, give them "
            "to `fit` with --checked."
        )
    yield from shortlist("Told by name alone", list(map(str, model.classes[len(model.taught) :])))
    yield from _describe_accuracy(model)
    yield from _describe_rejection(model)
    model = model.checked
    classes, examples, review = model.taught, model.examples, model.review
    yield from shortlist(
        "Confused",
        [f"{classes[a]} taken for {classes[b]}: {times}" for (a, b), times in review.confusions()],
    )
    yield from shortlist(
        "Perhaps mislabelled",
        [
            f"{examples[row].path} is labelled {examples[row].label}, "
            f"but looks like {classes[guess]} ({p:.0%})"
            for row, guess, p in review.suspects()
        ],
    )
    pairs = [
        (examples[a], examples[b])
        for a, b, match in sorted(model.links)
        # A left arrow is no duplicate of a right one.
        if match >= (Match.VARIANT if examples[a].label == examples[b].label else Match.COPY)
    ]
    pairs.sort(key=lambda pair: pair[0].label == pair[1].label)
    yield from shortlist("Duplicates, or nearly", [_pair(*pair) for pair in pairs])


def describe_score(name: str, size: int, score: Score) -> Iterator[str]:
    if found := score.accuracy():
        tested = _share_of(score.scored, size, len(set(score.group)))
        yield f"Accuracy on {name}: {found}, on {tested}."
    else:
        yield f"No accuracy on {name}: none of its {size} pictures is a fair test."
    if found and found.share == 1 and len(score.truth) >= ENOUGH:
        yield (
            "  Every label equals the prediction. If these files were copied one by one out of "
            "directories that a model sorted, that proves nothing."
        )
    if score.untaught:
        classes = ", ".join(sorted(set(score.untaught)))
        yield (
            f"  That leaves out {len(score.untaught)} pictures of classes that the model has no "
            f"examples of: {classes}. With them as errors it is {score.overall}."
        )
    if score.unchecked:
        yield (
            f"  That leaves out {score.unchecked} predictions that nobody has checked, so it may "
            "be too low. If you have checked them all, pass --checked."
        )
    yield from shortlist(
        f"Left out of {name}, as near-copies of training examples or in a group with one",
        [example.image.id for example in score.leaked],
    )


def describe_classes(score: Score) -> Iterator[str]:
    def cell(found: Accuracy | None) -> str:
        return f"{found.share:6.1%} ({found.low:.0%} to {found.high:.0%})" if found else ""

    rows = [
        (c, str((score.truth == c).sum()), cell(score.precision(c)), cell(score.recall(c)))
        for c in sorted({*score.truth, *score.guess})
    ]
    if rows:
        header = ["Class", "Tests", "Precision (95% interval)", "Recall (95% interval)"]
        yield f"\n{tabulate(rows, header, disable_numparse=True, preserve_whitespace=True)}\n"
    if confused := [f"{a} taken for {b}: {times}" for (a, b), times in score.confusions()]:
        yield listing("Confused", confused, 5 * SHOWN)


def describe_promise(tests: Evidence, promise: Promise, precision: float) -> str:
    count, wanted = len(tests.right), f"{100 * precision:g}%"
    basis = f"{count} spot checks" if tests.sampled else f"{count} held-out examples"
    if promise.probability < math.inf:
        return (
            f"By the model's {basis}, labels of probability {promise.probability:.4f} or more are "
            f"at least {wanted} right, if those were a random sample of pictures like these."
        )
    remedy = "It errs too often: teach it more, or ask for less"
    if promise.more_checks is not None:
        remedy = f"That takes about {promise.more_checks} more spot checks in `fewsight label`"
    return f"The model's {basis} can't show {wanted}, so all its labels need review. {remedy}."


def shortlist(title: str, lines: Sequence[str]) -> Iterator[str]:
    if lines:
        yield listing(title, lines, SHOWN)


def _describe_accuracy(model: Model) -> Iterator[str]:
    tests, examples = evidence(model), model.checked.examples
    if _has_one_class(model) and model.held_out:
        return
    if tests.accuracy() and tests.sampled:
        yield f"Accuracy: {tests.accuracy()}, on {tests.images} random spot checks."
        yield from _describe_removed(tests)
        if len(tests.skipped):
            yield f"  {len(tests.skipped)} more were skipped. The interval allows for any answer."
    elif tests.accuracy():
        how = "Leave-one-out" if model.review.leave_one_out else f"{FOLDS}-fold"
        tested = _share_of(tests.images, len(examples), tests.groups)
        yield f"{how} accuracy: {tests.accuracy()}, on {tested}."
        yield from _describe_removed(tests)
        if chosen := sum(example.origin == Origin.CHOSEN for example in examples):
            yield f"  {chosen} corrections and chosen pictures teach it, but are no fair test."
        covered = {examples[row].label for row in tests.rows}
        yield from shortlist(
            "Not in that estimate, as it takes 2 unrelated pictures of a class",
            [str(label) for label in model.classes if label not in covered],
        )
    elif any(example.origin == Origin.CHOSEN for example in examples):
        yield (
            "No accuracy estimate: corrections and chosen pictures are no fair test. "
            f"Answer {ENOUGH} spot checks in `fewsight label`, or use `fewsight score`."
        )
    else:
        yield f"No accuracy estimate: it takes {ENOUGH} unrelated pictures in classes of 2 or more."


def _describe_removed(tests: Evidence) -> Iterator[str]:
    if tests.removed_count:
        yield (
            f"  {tests.removed_count} more count as errors, as their labels were removed. "
            "Spot checks in `fewsight label` bring the estimate up to date."
        )


def _describe_rejection(model: Model) -> Iterator[str]:
    if not model.held_out or (threshold := model.threshold(None)) == -math.inf:
        return
    rate = (model.held_out.index(threshold) + 1) / (len(model.held_out) + 1)
    if _has_one_class(model):
        yield (
            f"With one class, unfamiliar pictures are labelled {NONE}. That is wrong for about "
            f"{rate:.0%} of that class; --unknown changes the rate."
        )
    else:
        yield (
            f"Unfamiliar images are labelled {NONE}. That is wrong for about {rate:.0%} of the "
            "classes' images, which the estimate leaves out; --unknown changes the rate."
        )


def _has_one_class(model: Model) -> bool:
    return len({*model.classes, *model.declared}) == 1


def _share_of(tested: int, total: int, groups: int) -> str:
    text = f"{tested} of {total} pictures"
    return f"{text}, in {groups} groups" if groups < tested else text


def _pair(a: StoredExample, b: StoredExample) -> str:
    text = f"{a.path} and {b.path}"
    return text if a.label == b.label else f"{text}, labelled {a.label} and {b.label}"
