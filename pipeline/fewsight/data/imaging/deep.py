"""Read files with over 8 bits a channel. Pillow would drop the low bits of colour, or give up."""

import io
from math import prod
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from fewsight.data.imaging.levels import to_8_bits
from fewsight.data.imaging.memory import refuse_over_limits, room_for
from fewsight.errors import FewsightError

_TAG = ExifTags.Base
_GREY_OR_RGB = (0, 1, 2)  # a TIFF's photometric interpretation; in 0, zero is white
_UNSIGNED = 1  # its sample format
_PREMULTIPLIED = 1  # its extra sample, where 2 is plain alpha and 0 is some other band


def is_deep(image: Image.Image) -> bool:
    """Whether the file behind an opened image, not yet loaded, is one for `read_deep`."""
    opened: Any = image
    if image.format not in ("PNG", "PPM", "TIFF") or not opened.tile or image.tell():
        return False
    if image.format == "TIFF":
        tags = opened.tag_v2
        bits, kinds = tags.get(_TAG.BitsPerSample, [1]), tags.get(_TAG.SampleFormat, [_UNSIGNED])
        deep = max(bits) > 8 or max(kinds) != _UNSIGNED
        return deep and tags.get(_TAG.PhotometricInterpretation, 0) in _GREY_OR_RGB
    if image.format == "PNG":
        return opened.tile[0].args.endswith(";16B")
    return _ppm_white(opened) > 255


def read_deep(image: Any, data: bytes) -> Image.Image:
    """The opened `image` of the file `data`, in 8 bits, with its profile and orientation."""
    if image.format == "TIFF":
        return read_tiff(data)
    refuse_over_limits(image.size, prod(image.size) * len(image.getbands()) * 2)
    return _read_png(image, data) if image.format == "PNG" else _read_ppm(image, data)


def read_tiff(data: bytes) -> Image.Image:
    """The first page, in 8 bits."""
    from tifffile import TiffFile

    with TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        if page.photometric not in _GREY_OR_RGB or not page.dtype or page.dtype.kind not in "uif":
            raise FewsightError("a kind of TIFF that can't be read; save it as grey or RGB")
        if page.samplesperpixel > 4:
            raise FewsightError(f"it has {page.samplesperpixel} bands; save 1 or 3 of them")
        size = (page.imagewidth, page.imagelength)
        refuse_over_limits(size, max(page.size, prod(page.chunks)) * page.dtype.itemsize)
        with room_for(size):
            image = _read_page(page)
        image.info["icc_profile"] = page.iccprofile
        image.getexif()[_TAG.Orientation] = page.tags.valueof(_TAG.Orientation, 1)
    return image


def _read_page(page: Any) -> Image.Image:
    # (planes, height, width, channels), where one of planes and channels is 1
    planes = page.asarray(squeeze=False, maxworkers=1, buffersize=2**24)[:, 0]
    values = planes[0] if len(planes) == 1 else planes[..., 0].transpose(1, 2, 0)
    colours = 3 if page.samplesperpixel >= 3 else 1
    alpha = page.extrasamples[-1] if page.samplesperpixel > colours and page.extrasamples else 0
    packed = page.dtype.kind == "u" and page.bitspersample < 8 * page.dtype.itemsize
    return to_8_bits(
        values[..., : colours + 1] if alpha else values[..., :colours],
        white=2**page.bitspersample - 1 if packed else None,
        inverted=page.photometric == 0,
        premultiplied=alpha == _PREMULTIPLIED,
    )


def _read_png(opened: Image.Image, data: bytes) -> Image.Image:
    from imagecodecs import png_decode

    image = to_8_bits(np.atleast_3d(png_decode(data)))
    image.info["icc_profile"] = opened.info.get("icc_profile")
    # Pillow decodes the whole file to look for EXIF, so ask only if there may be some.
    if b"eXIf" in data or Image.Image.getexif(opened):
        image.getexif().update(opened.getexif())
    return image


def _read_ppm(opened: Any, data: bytes) -> Image.Image:
    shape = (opened.height, opened.width, len(opened.getbands()))
    tile, white = opened.tile[0], _ppm_white(opened)
    if tile.codec_name == "ppm_plain":
        values = np.fromstring(data[tile.offset :], np.uint16, sep=" ")[: prod(shape)]
    else:
        values = np.frombuffer(data, ">u2", prod(shape), tile.offset)
    # Programs write 65535 whatever the camera's depth.
    return to_8_bits(values.reshape(shape), white=white if white < 65535 else None)


def _ppm_white(opened: Any) -> int:
    """The header's greatest value, which Pillow keeps only among its decoder's arguments."""
    arguments = opened.tile[0].args
    return 65535 if arguments == "I;16B" else 255 if isinstance(arguments, str) else arguments[-1]
