"""Overlap decoding with whatever consumes it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice

from fewsight.machine import workers


def batches[T](items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def threaded[T, R](work: Callable[[T], R], items: Iterable[T], ahead: int = 64) -> Iterator[R]:
    """Like `map`, on threads, about `ahead` items in front of the consumer."""
    rest, threads = iter(items), workers()
    first = list(islice(rest, ahead))
    # Handing over a small item costs more than its work, so they go in parts, two for each thread.
    size = max(1, len(first) // (2 * threads))
    with ThreadPoolExecutor(threads) as pool:
        waiting: deque[Future[list[R]]] = deque()
        for part in batches(chain(first, rest), size):
            waiting.append(pool.submit(list, map(work, part)))
            if len(waiting) * size > ahead:
                yield from waiting.popleft().result()
        while waiting:
            yield from waiting.popleft().result()
