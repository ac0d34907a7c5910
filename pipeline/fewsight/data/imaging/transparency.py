"""Put transparent images on white, without losing what is white itself."""

from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image

from fewsight.data.imaging.strips import Box, assemble, strips

_SIDE = 256  # pixels; about as much as an encoder sees
_REACH = 5  # pixels across; a pale fringe around dark content does not count as content
_FAINT = 0.25  # of full contrast
_DARKEN = [level // 4 for level in range(256)] * 3 + list(range(256))


def choose_flattening(image: Image.Image) -> Callable[[Image.Image], Image.Image]:
    """How to turn each RGBA strip of `image` into RGB."""

    def rgba(box: Box) -> Image.Image:
        return image.crop(box).convert("RGBA")

    extremes = np.array([rgba(box).getextrema() for box in strips(image.size)])
    lows, highs = extremes[..., 0].min(0), extremes[..., 1].max(0)  # of red, green, blue, alpha
    unset = highs[3] == 0 and (lows < highs).any()  # some programs leave alpha at zero
    if lows[3] == 255 or unset:
        return lambda strip: strip.convert("RGB")
    if lows[3] == highs[3]:
        return _on_white
    thumbnail = assemble(image.size, rgba, shrink=-(-max(image.size) // _SIDE))
    return partial(_on_white, darken=_vanishes_on_white(thumbnail))


def _vanishes_on_white(image: Image.Image) -> bool:
    """Whether a third of the image's edges are outlines that white would hide."""
    from scipy.ndimage import morphological_gradient

    ink = np.minimum.reduce([np.asarray(channel) for channel in _on_white(image).split()])
    shown = morphological_gradient(ink, _REACH)
    outline = morphological_gradient(np.asarray(image.getchannel("A")), _REACH)
    return bool(2 * outline[shown < _FAINT * outline].sum() >= shown.sum())


def _on_white(image: Image.Image, darken: bool = False) -> Image.Image:
    # A dark background instead would make light strokes unlike dark ones of the same shape.
    front = image.point(_DARKEN) if darken else image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), front).convert("RGB")
