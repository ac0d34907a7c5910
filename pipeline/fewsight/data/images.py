"""Images as people have them, turned into what they look like: upright 8-bit sRGB on white."""

import io
import re
from codecs import BOM_UTF8
from typing import Any

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from fewsight.data.imaging.deep import is_deep, read_deep, read_tiff
from fewsight.data.imaging.jpeg import with_end_marker
from fewsight.data.imaging.levels import to_8_bits
from fewsight.data.imaging.memory import MAX_PIXELS, is_huge, room_for
from fewsight.data.imaging.opening import allow_size, open_image
from fewsight.data.imaging.profiles import apply_transform, srgb_transform
from fewsight.data.imaging.strips import Box, assemble
from fewsight.data.imaging.transparency import choose_flattening
from fewsight.errors import FewsightError

DECODING = 2  # the version of how files become pixels; raise it when any file's pixels change
SUFFIXES = frozenset(
    ".avif .bmp .gif .heic .heif .jfif .jpe .jpeg .jpg .pgm .png .ppm .tif .tiff .webp".split()  # noqa: SIM905
)
_SIGNATURE = re.compile(rb"(?s)\xff\xd8|\x89PNG|RIFF....WEBP|GIF8|BM|II|MM|P[1-6f]|....ftyp")
_ORIENTATIONS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode(data: bytes, at_least: int | None = None) -> Image.Image:
    """Decode an image file. With `at_least`, a large one may come at a fraction of its size."""
    try:
        return _decode(data, at_least)
    except FewsightError:
        raise
    except Image.DecompressionBombError:
        raise FewsightError(f"over the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise FewsightError(_what_else(data)) from None
    except Exception as error:  # decoders raise nearly anything on a broken file
        raise FewsightError(f"damaged ({error})") from error


def to_rgb(image: Image.Image, at_least: int | None = None) -> Image.Image:
    """Pillow's `convert` would ignore EXIF and profiles, clip 16 bits and show what alpha hides."""
    with allow_size(image.size):
        image = _loaded(image, at_least)
    # Not exif_transpose: it writes the other tags back, and fails on any odd one.
    transposition = _ORIENTATIONS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if image.mode.startswith("I") or image.mode == "F":
        profile = image.info.get("icc_profile")
        image = to_8_bits(np.atleast_3d(np.asarray(image)))
        image.info["icc_profile"] = profile
    image = _in_srgb(image, at_least)
    return image if transposition is None else image.transpose(transposition)


def from_array(array: np.ndarray) -> Image.Image:
    """An array of shape (height, width), with or without channels first or last, as RGB."""
    if array.ndim == 3 and array.shape[2] > 4 >= array.shape[0]:
        array = array.transpose(1, 2, 0)  # channels first, as in torch
    if (
        array.ndim not in (2, 3)
        or array.shape[2:] > (4,)
        or not array.size
        or array.dtype.kind not in "biuf"
    ):
        raise FewsightError(f"not a path, a PIL image or an array of pixels (shape {array.shape})")
    if array.dtype != np.uint8:
        return to_rgb(to_8_bits(np.atleast_3d(array)))
    return to_rgb(Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array))


def is_plain(data: bytes) -> bool:
    """Whether a file's header shows 8 bits a channel, no transparency, and no profile but sRGB."""
    try:
        image = open_image(data)
        deep = is_deep(image) or image.mode.startswith("I") or image.mode == "F"
        return not (deep or image.has_transparency_data or srgb_transform(image))
    except Exception:  # as in `decode`
        return False


def as_jpeg(image: Image.Image, side: int) -> bytes:
    """For a browser to show, at no more than `side` pixels a side."""
    small, file = image.copy(), io.BytesIO()
    small.thumbnail((side, side))
    small.save(file, "JPEG", quality=85)
    return file.getvalue()


def starts_like_image(data: bytes) -> bool:
    return bool(_SIGNATURE.match(data))


def pixels(
    data: bytes,
    size: tuple[int, int],
    crop: float | None = None,
    resample: int = Image.Resampling.BICUBIC,
) -> np.ndarray:
    """An image file as bytes of shape (3, height, width), for `size` = (height, width).

    The whole image is stretched to fit, or with `crop` only its `centre`.
    """
    image = decode(data, at_least=side_for(size, crop))
    box = centre(image.width, image.height, size, crop) if crop else None
    return resized(image, size, resample, box)


def side_for(size: tuple[int, int], crop: float | None) -> int:
    """The `at_least` with which to decode an image that will be cropped and resized."""
    return round(max(size) / (crop or 1))


def centre(width: Any, height: Any, size: tuple[int, int], crop: float) -> tuple[Any, ...]:
    """The fraction `crop` of the largest box of `size`'s shape. Sides are numbers or tensors."""
    across, down = width / size[1], height / size[0]
    scale = crop * (across + down - abs(across - down)) / 2  # the lesser
    left, top = abs(width - scale * size[1]) / 2, abs(height - scale * size[0]) / 2
    return left, top, width - left, height - top


def resized(
    image: Image.Image,
    size: tuple[int, int],
    resample: int,
    box: Any,
) -> np.ndarray:
    """The part of an image in `box`, as bytes of shape (3, height, width)."""
    return np.asarray(image.resize(size[::-1], resample, box)).transpose(2, 0, 1)


def _decode(data: bytes, at_least: int | None) -> Image.Image:
    try:
        image = open_image(data)
    except UnidentifiedImageError:
        if not data.startswith(tuple(TiffImagePlugin.PREFIXES)):
            raise
        return to_rgb(read_tiff(data), at_least)  # Pillow has no mode for its values
    _draft(image, at_least)
    with room_for(image.size):
        return to_rgb(image, at_least)


def _draft(image: Image.Image, at_least: int | None) -> None:
    if at_least and image.format != "HEIF":  # whose draft is an embedded thumbnail
        # Twice the need, so that the resize after it still does the filtering.
        image.draft(None, (2 * at_least, 2 * at_least))


def _loaded(image: Image.Image, at_least: int | None) -> Image.Image:
    """With its pixels read, by other means where Pillow would lose bits or refuse a whole file."""
    if is_deep(image):
        return read_deep(image, _file_of(image))
    try:
        image.load()  # which turns a TIFF, and drops its tag
    except OSError:
        whole = with_end_marker(_file_of(image)) if image.format in ("JPEG", "MPO") else None
        if not whole:
            raise
        image = open_image(whole)
        _draft(image, at_least)
    return image


def _file_of(opened: Any) -> bytes:
    opened.fp.seek(0)
    return opened.fp.read()


def _in_srgb(image: Image.Image, at_least: int | None) -> Image.Image:
    """An image of 8 bits a channel as RGB, with its profile applied, on white."""
    transform = srgb_transform(image)
    flatten = choose_flattening(image) if image.has_transparency_data else None
    if not (transform or flatten):
        return image if image.mode == "RGB" else image.convert("RGB")

    def convert(box: Box) -> Image.Image:
        strip = image.crop(box).convert("RGBA") if flatten else image.crop(box)
        strip = apply_transform(transform, strip) if transform else strip
        return flatten(strip) if flatten else strip

    shrink = min(image.size) // (4 * at_least) if at_least and is_huge(image.size) else 1
    with allow_size(image.size):  # `crop` checks the limit too
        return assemble(image.size, convert, max(1, shrink))


def _what_else(data: bytes) -> str:
    """What a file is that Pillow can't identify."""
    if data.removeprefix(BOM_UTF8).startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the picture itself; run `git lfs pull` in its repository"
    return "not a picture" if data else "an empty file"
