"""For scoring all classes at once: divide each novel class into training and test images."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from fewsight.data.inspection import listing
from fewsight.data.sampling import get_group, get_random_rank, shuffle_images
from fewsight.data.source import TEST, ImageFile, SourceClass
from fewsight.errors import FewsightError, note

GroupGetter = Callable[[SourceClass, ImageFile], str]


def shares_classes(classes: Sequence[SourceClass]) -> bool:
    """Whether the source's splits divide images, so that a class is listed once for each."""
    return len({found.id for found in classes}) < len(classes)


def with_test_images(
    classes: Sequence[SourceClass], share: float, seed: int, merged_groups: Mapping[str, str]
) -> list[SourceClass]:
    """The same classes, with each novel one's test images in an entry of the split TEST.

    Those come last, so that of two copies the test image is the one that is left out.
    `merged_groups` overrides the source's groups, by image id, to join near-duplicates.
    """

    def get_merged_group(found: SourceClass, image: ImageFile) -> str:
        return merged_groups.get(image.id) or get_group(found, image)

    if shares_classes(classes):
        training, test = _as_given(classes)
        test = _without_seen_groups(test, training, get_group, "their group")
        test = _without_seen_groups(
            test, training, get_merged_group, "a near-duplicate of them, or of their group,"
        )
        _name_untested(training, test, "a test picture")
        return [replace(c, images=shuffle_images(c, seed)) for c in training] + test
    if len({found.split for found in classes}) == 1:
        classes = [replace(found, split="novel") for found in classes]
    novel = [found for found in classes if found.split == "novel"]
    held_out = _held_out(novel, share, seed, get_merged_group)
    training, test = [], []
    for found in novel:
        images = shuffle_images(found, seed)
        training.append(replace(found, images=[x for x in images if x.id not in held_out]))
        if own := [image for image in images if image.id in held_out]:
            test.append(replace(found, images=own, split=TEST))
    _name_untested(training, test, "a second picture or group")
    return [found for found in classes if found.split != "novel"] + training + test


def _name_untested(training: list[SourceClass], test: list[SourceClass], lacking: str) -> None:
    if untested := sorted({found.id for found in training} - {found.id for found in test}):
        note(listing(f"Not tested, for want of {lacking}", untested, 10))


def _as_given(classes: Sequence[SourceClass]) -> tuple[list[SourceClass], list[SourceClass]]:
    """The first split trains and the last one tests."""
    splits = [s for s in ("base", "val", "novel") if any(c.split == s for c in classes)]
    if len(splits) == 3:
        note("The validation split is not used: examples come from train, and queries from test.")
    training = [replace(c, split="novel") for c in classes if c.split == splits[0]]
    test = [replace(c, split=TEST) for c in classes if c.split == splits[-1] and c.images]
    if unknown := sorted({c.id for c in test} - {c.id for c in training}):
        raise FewsightError(
            f"The test split's class '{unknown[0]}' is not in the training split, though others "
            "are. Give both splits the same classes, or give each class to one split."
        )
    return training, test


def _without_seen_groups(
    test: list[SourceClass], training: list[SourceClass], group_of: GroupGetter, subject: str
) -> list[SourceClass]:
    seen = {group_of(found, image) for found in training for image in found.images}
    if unfair := [x.id for found in test for x in found.images if group_of(found, x) in seen]:
        note(listing(f"Not tested, as {subject} is in the training split too", unfair))
    test = [replace(c, images=[x for x in c.images if group_of(c, x) not in seen]) for c in test]
    if not any(found.images for found in test):
        raise FewsightError(
            f"Of the test images none is a fair test, as {subject} is in the training split too. "
            "Test on other images, or remove the splits to have whole groups held out."
        )
    return [found for found in test if found.images]


def _held_out(
    classes: Sequence[SourceClass], share: float, seed: int, group_of: GroupGetter
) -> set[str]:
    """The ids of the test images. A group stays on one side: a view of a support is no test."""
    groups: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for found in classes:
        for image in found.images:
            groups[group_of(found, image)].append((found.id, image.id))
    left = {found.id: len(found.images) for found in classes}
    enough = {name: size - max(1, round(share * size)) for name, size in left.items()}
    held_out: set[str] = set()
    for group in sorted(groups, key=lambda group: get_random_rank(group, seed), reverse=True):
        taken = Counter(class_id for class_id, _ in groups[group])
        wanted = any(left[name] > enough[name] for name in taken)
        if wanted and all(left[name] > size for name, size in taken.items()):
            left |= {name: left[name] - size for name, size in taken.items()}
            held_out.update(image_id for _, image_id in groups[group])
    return held_out
