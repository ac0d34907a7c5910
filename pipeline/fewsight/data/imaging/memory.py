"""How much memory one image may take. A small file can unpack to a huge image."""

from contextlib import AbstractContextManager, nullcontext
from math import prod

from PIL import Image

from fewsight.errors import FewsightError
from fewsight.forking import ForkSafeLock

MAX_PIXELS = 210_000_000  # above the 200 megapixels of the largest phone cameras
MAX_BYTES = 2**30  # of a file, and of its values once unpacked

_HUGE = 50_000_000  # pixels
_ONE_AT_A_TIME = ForkSafeLock()


def refuse_over_limits(size: tuple[int, int], unpacked_bytes: int = 0) -> None:
    if prod(size) > MAX_PIXELS:
        raise Image.DecompressionBombError
    if unpacked_bytes > MAX_BYTES:
        raise FewsightError(f"over the limit of {MAX_BYTES:,} bytes unpacked; save it smaller")


def is_huge(size: tuple[int, int]) -> bool:
    return prod(size) > _HUGE


def room_for(size: tuple[int, int]) -> AbstractContextManager[object]:
    """Huge images are decoded one at a time, so that memory does not grow with the threads."""
    return _ONE_AT_A_TIME if is_huge(size) else nullcontext()
