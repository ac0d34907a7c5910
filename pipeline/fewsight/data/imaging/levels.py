"""Choose which of a deep image's values are black and white: docs/images.md gives the reasons.

An image is converted alone, as the store knows it by its content. So the choice keeps brightness
where the values suit a usual range, and moves gradually from there to stretching the image.
"""

from math import isqrt

import numpy as np
from PIL import Image

from fewsight.data.imaging.strips import Box, assemble

_USUAL_WHITES = (1, 255, 1023, 4095, 16383, 65535)
# Each pair is where a gradual change starts and ends.
_DARK = (9 / 32, 3 / 8)  # the highest value as a share of the usual white: brightening ends
_NARROW = (1 / 6, 1 / 3)  # the share of the range that the values span: stretching ends
_NEGATIVE = (0.05, 0.2)  # the share of the span that is below zero: stretching starts
_FEW = 12  # distinct values, as in a mask or a drawing
_BLOCKS = 2**16  # of 3 x 3 pixels, sampled to find the range


def to_8_bits(
    values: np.ndarray,
    white: int | None = None,
    *,
    inverted: bool = False,
    premultiplied: bool = False,
) -> Image.Image:
    """`values` is (height, width, channels), the last of 2 or 4 alpha. Files may state `white`."""
    height, width, channels = values.shape
    windows = [_window(values[..., : 3 if channels >= 3 else 1], white)] * channels
    if inverted:
        windows = [window[::-1] for window in windows]
    if channels % 2 == 0:
        opaque = float(np.fmax.reduce(values[..., -1], axis=None))
        windows[-1] = (0, white or _copy_white(np.array([opaque])) or _usual_white(opaque))
    blacks, whites = np.array(windows, dtype=np.float64).T
    mode = ("L", "LA", "RGB", "RGBA")[channels - 1]

    def convert(box: Box) -> Image.Image:
        with np.errstate(over="ignore", invalid="ignore"):  # no-data values can be huge
            scaled = (values[box[1] : box[3]] - blacks) * (255 / (whites - blacks))
        levels = np.fmin(np.fmax(scaled, 0), 255).round().astype(np.uint8)  # NaN becomes black
        stored = mode.replace("A", "a") if premultiplied else mode
        return Image.frombytes(stored, (width, len(levels)), levels.tobytes()).convert(mode)

    return assemble((width, height), convert)


def _window(values: np.ndarray, stated: float | None) -> tuple[float, float]:
    """The values that become black and white."""
    levels = _levels(values)
    low, high = float(levels[0]), float(levels[-1])
    if low == high and not np.isfinite(values).all():
        return low - max(1, abs(low)), low  # white, against the black of the missing data
    if not stated and (copied := _copy_white(levels)):
        return 0, copied
    black, white, span = min(low, 0), stated or _usual_white(high), high - low
    if not span:
        return black, white
    if not stated:  # just over one usual white, the next would leave the image dark
        white = float(np.interp(high / white, _DARK, (high, white)))
    keep = np.interp(span / (white - black), _NARROW, (0, 1))
    keep *= np.interp(-black / span, _NEGATIVE, (1, 0))
    return low + keep * (black - low), high + keep * (white - high)


def _usual_white(high: float) -> float:
    return next((white for white in _USUAL_WHITES if high <= white), high)


def _copy_white(levels: np.ndarray) -> int | None:
    """If the levels are an 8-bit image's times a usual factor, what its 255 became."""
    # A few values may be multiples of a small factor by chance.
    factors = (257, 256) if len(levels) < _FEW else (257, 256, 64, 16, 4)
    for white in [*(255 * factor for factor in factors), 1, 255]:
        if levels[0] >= 0 and levels[-1] <= white:
            original = levels * 255 / white
            if np.abs(original - original.round()).max() < 1e-4 and original[-1] > 0.5:
                return white
    return None


def _levels(values: np.ndarray) -> np.ndarray:
    """The distinct values in ascending order, without hot pixels and marks for missing data."""
    blocks = np.sort(_blocks(values), axis=1)
    # A line crosses a block in three pixels, and hot or dead pixels come one or two at a time.
    supported = _without_marks(_distinct(blocks[:, 2:-2]))
    if len(supported) < 2:  # a tiny image, or specks are all that it shows
        ends = [np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)]
        levels = _without_marks(_distinct(np.append(blocks, ends)))
        return levels if len(levels) else np.zeros(1)
    return supported


def _blocks(values: np.ndarray) -> np.ndarray:
    """(blocks, 9): squares of one channel, evenly spread over the image."""
    if min(values.shape[:2]) < 3:
        return np.empty((0, 9), values.dtype)
    step = max(3, isqrt(values.size // _BLOCKS))
    windows = np.lib.stride_tricks.sliding_window_view(values, (3, 3), axis=(0, 1))
    return windows[::step, ::step].reshape(-1, 9)


def _distinct(values: np.ndarray) -> np.ndarray:
    return np.unique(values[np.isfinite(values)]).astype(np.float64)


def _without_marks(levels: np.ndarray) -> np.ndarray:
    """Missing data is marked by one value far from all others, such as -9999, 0 or 65535."""
    if len(levels) < _FEW:
        return levels
    reach = (levels[-2] - levels[1]) / 2
    return levels[(levels[1] - reach <= levels) & (levels <= levels[-2] + reach)]
