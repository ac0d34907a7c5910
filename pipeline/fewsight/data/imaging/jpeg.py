"""Tell a JPEG that lacks only its end marker from one that is cut short."""

import re
from zlib import crc32

from fewsight.data.imaging.opening import open_image

_END = b"\xff\xd9"
_FRAME = re.compile(rb"\xff[\xc0-\xc2]\0.\x08....(.)", re.DOTALL)  # up to its channel count
_SCAN = re.compile(rb"\xff\xda\0.([\x01-\x04])", re.DOTALL)  # likewise
_NOISE = bytes(range(254, 0, -3))
# Data for a decoder that still wants some. It may want a restart marker first, and skips those up
# to 2 behind its own but stops at those up to 2 ahead, so one of two orders gets through.
_SEQUELS = [
    b"".join(_NOISE + bytes([0xFF, 0xD0 + (first + n) % 8]) for n in range(8)) for first in (0, 4)
]
_PADDING = bytes(16)


def with_end_marker(data: bytes) -> bytes | None:
    """The whole file, or None if it lacks more than that marker."""
    data = data.removesuffix(_END[:1])
    # An interrupted download may be filled up with zeros, which decode like any other data.
    padded = data.endswith(_PADDING) and _needs_no_more(data.removesuffix(_PADDING))
    return data + _END if not padded and _has_every_scan(data) and _needs_no_more(data) else None


def _needs_no_more(data: bytes) -> bool:
    """libjpeg makes up what is missing, so see whether the pixels depend on what comes next."""
    try:
        return len({_checksum(data + sequel + _END) for sequel in [b"", *_SEQUELS]}) == 1
    except OSError:
        return False


def _checksum(data: bytes) -> int:
    return crc32(open_image(data).tobytes())


def _has_every_scan(data: bytes) -> bool:
    """Cut between two scans, a progressive JPEG would decode, blurred."""
    *_, frame = _FRAME.finditer(data)  # an earlier one is a thumbnail's
    finished = 0
    for scan in _SCAN.finditer(data, frame.end()):
        channels = scan[1][0]
        start = scan.end() + 2 * channels
        first, last, precision = data[start : start + 3].ljust(3, b"\xff")
        if precision & 0xF == 0:  # these coefficients have their last bit
            finished += channels * (last - first + 1)
    return finished >= 64 * frame[1][0]
