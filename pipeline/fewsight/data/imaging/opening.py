"""Open image files under fewsight's size limit, whatever the host has configured in Pillow."""

import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from math import prod

from PIL import Image, UnidentifiedImageError

from fewsight.data.imaging.memory import MAX_PIXELS, refuse_over_limits
from fewsight.overrides import get_host_attribute, ignore_warnings, override_attribute

_FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF"]


def open_image(data: bytes) -> Image.Image:
    """Read only the header. Load the pixels inside `allow_size`."""
    try:
        with ignore_warnings(Image.DecompressionBombWarning):
            image = _read_header(data)
    except Image.DecompressionBombError:
        with _override_pillow_limit():
            image = _read_header(data)
    refuse_over_limits(image.size)
    return image


def allow_size(size: tuple[int, int]) -> AbstractContextManager[None]:
    """Pillow's limit also guards the host's other threads, so it changes only if `size` needs."""
    limit = get_host_attribute(Image, "MAX_IMAGE_PIXELS")
    is_allowed = limit is None or prod(size) <= limit // 2  # the AVIF decoder halves the limit
    return nullcontext() if is_allowed else _override_pillow_limit()


@contextmanager
def _override_pillow_limit() -> Iterator[None]:
    """Pillow raises above twice its limit, and warns below that."""
    with (
        override_attribute(Image, "MAX_IMAGE_PIXELS", MAX_PIXELS // 2),
        ignore_warnings(Image.DecompressionBombWarning),
    ):
        yield


def _read_header(data: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(data), formats=_FORMATS)
    except UnidentifiedImageError:
        if data[4:8] == b"ftyp":
            from pillow_heif import HeifImageFile  # not registered: the host would get it too

            with suppress(SyntaxError):  # how a Pillow plugin rejects a file
                return HeifImageFile(io.BytesIO(data))
        raise
