"""Embedded colour profiles."""

import io
from functools import lru_cache
from itertools import product

import numpy as np
from PIL import Image, ImageCms

_TOLERANCE = 2  # levels; the many versions of the sRGB profile differ by rounding
_PROBE_LEVELS = (0, 16, 48, 96, 160, 224, 255)


def srgb_transform(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    """What turns the image's colours into sRGB; None if its profile is sRGB, absent or broken."""
    profile = image.info.get("icc_profile")
    if not profile or not isinstance(profile, bytes):
        return None
    grey = image.mode not in ("P", "PA") and Image.getmodebase(image.mode) == "L"
    return _transform(profile, "CMYK" if image.mode == "CMYK" else "L" if grey else "RGB")


def apply_transform(transform: ImageCms.ImageCmsTransform, image: Image.Image) -> Image.Image:
    """In RGB, or in RGBA if `image` is."""
    result = transform.apply(image.convert(transform.input_mode))
    if image.mode == "RGBA":
        result.putalpha(image.getchannel("A"))
    return result


@lru_cache(32)  # a dataset has few profiles
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    # Optimised, a grey transform is several levels off in the shadows.
    flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE
    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags
        )
    except ImageCms.PyCMSError:  # broken, or for another colour space: viewers ignore it too
        return None
    colours = np.array(list(product(_PROBE_LEVELS, repeat=Image.getmodebands(mode))), np.uint8)
    probe = Image.frombytes(mode, (len(colours), 1), colours.tobytes())
    after = np.asarray(transform.apply(probe), dtype=int)
    changes = np.abs(after - np.asarray(probe.convert("RGB"))).max() > _TOLERANCE
    keeps_content = np.ptp(after, axis=1).any()
    return transform if changes and keeps_content else None
