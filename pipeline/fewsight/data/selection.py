"""Choose the images that `prepare` keeps: readable, distinct, and on one side of each split."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

from fewsight.data.decoding import each
from fewsight.data.inspection import Inspection, inspect
from fewsight.data.near_duplicates import find_near_duplicates
from fewsight.data.source import SPLITS, TEST, ImageFile, SourceClass

Limit = Callable[[str], int | None]  # the most images of a class, by split


@dataclass
class Rejections:
    """What a selection left out."""

    faults: list[str] = field(default_factory=list)
    within_split: list[str] = field(default_factory=list)
    across_splits: list[str] = field(default_factory=list)
    copy_counts: Counter[str] = field(default_factory=Counter)  # by class id


class Selector:
    """Selects images, and knows the near-duplicates among those that it has searched."""

    def __init__(self) -> None:
        self.duplicate_sets: dict[str, int] = {}  # by image id, if it has a near-duplicate
        self._inspections: dict[str, Inspection] = {}  # by image id, without the files
        # Each searched image's pixel hash, file and class id, even if `classes` no longer has it.
        self._readable: dict[str, tuple[str, ImageFile, str]] = {}
        self._originals: dict[str, str] = {}  # by image id: its near-duplicate in an earlier split

    def select_images(
        self, classes: Sequence[SourceClass], limit: Limit, rejections: Rejections
    ) -> Iterator[tuple[SourceClass, ImageFile, Inspection]]:
        """Each class's first images, without damaged ones and copies. Fills `rejections`."""
        first: dict[str, tuple[str, str]] = {}  # the id and split of each pixel hash
        # Threads run ahead only over images that are sure to be needed; a spare is read on demand.
        ahead = each(self._inspect, (p for c in classes for p in c.images[: limit(c.split)]))
        for found in classes:
            kept_count, sure = 0, len(found.images[: limit(found.split)])
            inspections = chain(islice(ahead, sure), map(self._inspect, found.images[sure:]))
            for image, inspection in zip(found.images, inspections, strict=True):
                if inspection.fault:
                    rejections.faults.append(f"{image.id}: {inspection.fault}")
                elif inspection.pixel_hash in first:
                    # A copy could be its own support, or carry a base image into a novel class.
                    original, split = first[inspection.pixel_hash]
                    rejections.copy_counts[found.id] += 1
                    if split == found.split:
                        rejections.within_split.append(f"{image.id} = {original}")
                    else:
                        splits = f"({found.split} and {split})"
                        rejections.across_splits.append(f"{image.id} = {original} {splits}")
                elif image.id in self._originals:
                    line = f"{image.id} is a near-duplicate of {self._originals[image.id]}"
                    rejections.across_splits.append(line)
                else:
                    first[inspection.pixel_hash] = image.id, found.split
                    yield found, image, inspection
                    if (kept_count := kept_count + 1) == limit(found.split):
                        break

    def extend_search(self, classes: Sequence[SourceClass], limit: Limit, factor: int) -> bool:
        """Search `factor` times each limit, or return False if all selected images are searched."""

        def inspect_up_to(scale: int) -> None:
            scaled = {s: count * scale for s in (*SPLITS, TEST) if (count := limit(s))}
            for _ in self.select_images(classes, scaled.get, Rejections()):
                pass

        searched_count = len(self._inspections)
        inspect_up_to(1)
        if len(self._inspections) == searched_count:
            return False
        inspect_up_to(factor)
        self._search_inspected(classes)
        return True

    def _search_inspected(self, classes: Sequence[SourceClass]) -> None:
        splits = {found.id: found.split for found in classes if found.split != TEST}
        self._readable |= {
            image.id: (inspection.pixel_hash, image, found.id)
            for found in classes
            for image in found.images
            if (inspection := self._inspections.get(image.id)) and not inspection.fault
        }
        # By id, as `fit` orders them: a borderline match can depend on the order.
        readable = [self._readable[image_id] for image_id in sorted(self._readable)]
        distinct = {pixel_hash: (image, label) for pixel_hash, image, label in readable}
        images, labels = [x[0] for x in distinct.values()], [x[1] for x in distinct.values()]
        numbers = dict(zip(distinct, find_near_duplicates(images, labels).tolist(), strict=True))
        sizes = Counter(numbers.values())
        self.duplicate_sets, self._originals = {}, {}
        first: dict[int, tuple[str, str]] = {}  # the id and split of each set's earliest image
        for pixel_hash, image, label in sorted(readable, key=lambda x: SPLITS.index(splits[x[2]])):
            if sizes[number := numbers[pixel_hash]] > 1:
                self.duplicate_sets[image.id] = number
                original, split = first.setdefault(number, (image.id, splits[label]))
                if split != splits[label]:
                    self._originals[image.id] = f"{original} ({splits[label]} and {split})"

    def _inspect(self, image: ImageFile) -> Inspection:
        """Only an image's first inspection holds its file."""
        if image.id in self._inspections:
            return self._inspections[image.id]
        inspection = inspect(image)
        self._inspections[image.id] = inspection._replace(file=b"")
        return inspection
