"""Decode many images: on threads where that pays."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from time import perf_counter

from fewsight.machine import workers
from fewsight.parallel import threaded

_QUICK = 0.001  # seconds; a thumbnail's time goes to Python, where threads only hinder each other
_RUN = 256  # images between one timing and the next


def each[T, R](work: Callable[[T], R], images: Iterable[T]) -> Iterator[R]:
    """Like `map`. It holds only a few images at a time, as they may be large."""
    images = iter(images)
    for first in images:
        start = perf_counter()
        result = work(first)
        quick = perf_counter() - start < _QUICK
        yield result
        run = islice(images, _RUN)
        yield from map(work, run) if quick else threaded(work, run, ahead=2 * workers())
