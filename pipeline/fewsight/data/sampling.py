"""The order in which `max_per_class` takes a class's images."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count

from fewsight.data.dataset import content_key
from fewsight.data.source import ImageFile, SourceClass

_CLIPART_CLASSES_KEY = "444f14a8b592d2bd4bf822822a827db0"


def shuffle_images(source_class: SourceClass, seed: int) -> list[ImageFile]:
    """A random image of each group, then a second of each, and so on."""
    turns: dict[str, Iterator[int]] = defaultdict(count)
    ordered = sorted(source_class.images, key=lambda image: get_random_rank(image.id, seed))
    return sorted(ordered, key=lambda image: next(turns[get_group(source_class, image)]))


def get_random_rank(name: str, seed: int) -> bytes:
    """A sort key for a random order that no library version changes."""
    return hashlib.sha256(f"{seed} {name}".encode(errors="replace")).digest()


def get_group(source_class: SourceClass, image: ImageFile) -> str:
    """An image without a group is a group of its own."""
    return source_class.groups.get(image.id) or image.id


def has_groups(source_class: SourceClass) -> bool:
    return any(image.id in source_class.groups for image in source_class.images)


def is_clipart(class_ids: Iterable[str]) -> bool:
    """Whether these are the embedded set's classes. Published figures use its first files."""
    return content_key(repr(sorted(set(class_ids))).encode()) == _CLIPART_CLASSES_KEY
