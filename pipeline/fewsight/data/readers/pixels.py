"""Make image files from what is not one yet: an array, or a part of a larger image."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fewsight.data.images import decode
from fewsight.data.source import read_regular
from fewsight.errors import FewsightError


def from_array(images: Any, row: int, bgr: bool = False) -> bytes:
    """Row `row`, which holds (height, width, 3) bytes, or the bytes of an image file."""
    image = images[row]
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or not image.size:
        raise FewsightError("not an array of bytes")
    if image.shape[1:] in [(), (1,)]:
        return image.tobytes()
    if image.shape[2:] not in [(), (3,)]:
        raise FewsightError(f"of shape {image.shape}, not (height, width, 3)")
    return _png(Image.fromarray(image[..., ::-1] if bgr else image))


def cropped(path: Path, box: Sequence[float] | None, strip: int = 0) -> bytes:
    """The part in `box`, which is (left, top, right, bottom), above the last `strip` rows."""
    image = decode(read_regular(path))
    width, height = image.width, image.height - strip
    left, top, right, bottom = box or (0, 0, width, height)
    # Some boxes overhang their image, where Pillow would pad with black.
    left, top, right, bottom = max(0, left), max(0, top), min(width, right), min(height, bottom)
    if not (right - left >= 1 and bottom - top >= 1):
        raise FewsightError("its box lies outside it")
    file = io.BytesIO()
    # These are photographs of up to two megapixels, which PNG would store several times as large.
    image.crop((left, top, right, bottom)).save(file, "JPEG", quality=95, subsampling=0)
    return file.getvalue()


def resized(path: Path, size: int) -> bytes:
    return _png(decode(read_regular(path)).resize((size, size), Image.Resampling.BILINEAR))


def _png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()
