"""What remains of the difference between two fine thumbnails once edits are accounted for."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from fewsight.duplicates.signatures import FINE_SIDE, get_comparable_planes
from fewsight.duplicates.thumbnails import (
    blur,
    centres,
    compute_overlap,
    filtered,
    lanczos,
    warp_images,
)

_SMOOTHING = 0.7  # sigma in pixels, against aliasing
_LIGHTING_SCALE = 3.0  # sigma in pixels; smoother differences are lighting
_TONE_KNOTS = (40, 80, 120, 160, 200, 230)
_CONTRAST_TOLERANCE = 0.1  # of the local contrast, beside 1 level in flat areas
_RIDGE = 1500.0  # keeps the regression from explaining a small object as an edit
_CLIPPING_START = 170  # a thumbnail's pixel this bright may average some that are clipped
_CLIPPING_TOLERANCE = 50.0  # levels at white, for each unit of log gain


class Residuals(NamedTuple):
    planes: Tensor  # (pairs, 3, FINE_SIDE, FINE_SIDE), in units of the local tolerance
    noise: Tensor  # (pairs,): their typical magnitude
    correlation: Tensor  # (pairs,): of the two images' detail


def compute_residuals(first: Tensor, second: Tensor, transform: Tensor) -> Residuals:
    """For pairs of signatures, in the frame of `second`."""
    planes = torch.stack(get_comparable_planes(first, second))
    has_colour = planes[:, :, 1:].abs().amax((2, 3, 4)) > 0
    planes[:, ~has_colour.all(0), 1:] = 0
    source, target = blur(planes, _SMOOTHING)
    # Enlarged, so that linear interpolation is exact enough.
    source = warp_images(filtered(source, lanczos(FINE_SIDE, 3 * FINE_SIDE)), transform, FINE_SIDE)
    overlap = compute_overlap(transform, FINE_SIDE)[:, None]
    coverage = blur(overlap, _LIGHTING_SCALE) + 1e-6

    def remove_lighting(images: Tensor) -> Tensor:
        return (images - blur(images * overlap, _LIGHTING_SCALE) / coverage) * overlap

    clipping_error = _estimate_clipping_error(source * overlap, target * overlap)
    source_level, target_level = (
        (x[:, :1] * overlap).mean((2, 3), True) + 1 for x in (source, target)
    )
    gain = (target_level / source_level).sqrt()
    source, target = source * gain, target / gain
    source_detail, target_detail = remove_lighting(source), remove_lighting(target)
    power = blur((torch.stack([source_detail, target_detail]) ** 2).sum(2, keepdim=True), 1.5)
    tolerance = 1 + _CONTRAST_TOLERANCE * power.mean(0).sqrt() + clipping_error
    per_channel, shared = (
        remove_lighting(terms) / tolerance for terms in _build_edit_terms((source + target) / 2)
    )
    difference = (source_detail - target_detail) / tolerance
    residuals = [
        _remove_terms(difference[:, channel], torch.cat([per_channel[:, channel::3], shared], 1))
        for channel in range(3)
    ]
    planes = torch.stack(residuals, 1)
    # On a plain background, the noise of an edit is only at the edges that both images have.
    weights = torch.stack([overlap, overlap * power.amin(0).sqrt()])
    weights /= weights.sum((2, 3, 4), keepdim=True) + 1e-6
    magnitudes = planes.square().sum(1, keepdim=True).sqrt()
    correlation = torch.cosine_similarity(source_detail.flatten(1), target_detail.flatten(1))
    return Residuals(planes, (weights * magnitudes).sum((2, 3, 4)).amax(0), correlation)


def _build_edit_terms(planes: Tensor) -> tuple[Tensor, Tensor]:
    """First-order effects of edits: (pairs, terms * 3, ...) by channel, and those for all three."""
    x, y = centres(FINE_SIDE), centres(FINE_SIDE)[:, None]
    motion = [slope * ramp for slope in torch.gradient(planes, dim=(2, 3)) for ramp in (1, x, y)]
    sharpness = [planes.roll(1, axis) + planes.roll(-1, axis) - 2 * planes for axis in (2, 3)]
    shading = [planes * ramp for ramp in (x, y, x * x, y * y, x * y)]
    tone_curve = [(planes[:, :1] - knot).clamp_min(0) for knot in _TONE_KNOTS]
    return torch.cat([*motion, *sharpness, *shading], 1), torch.cat([planes, *tone_curve], 1)


def _remove_terms(difference: Tensor, terms: Tensor) -> Tensor:
    """The residual of a ridge regression of each `difference` on its `terms`."""
    terms = terms.flatten(2)
    gram = terms @ terms.mT + _RIDGE * torch.eye(terms.shape[1])
    weights = torch.linalg.solve(gram, terms @ difference.flatten(1)[..., None])
    return difference - (weights.mT @ terms).view_as(difference)


def _estimate_clipping_error(source: Tensor, target: Tensor) -> Tensor:
    """(pairs, 1, ...): the detail, in levels, that brightening may have erased near white."""
    luma, blue, red = torch.stack([source, target]).split(1, 2)
    brightest_channel = luma + torch.maximum(1.77 * blue, 1.4 * red).clamp_min(0)
    headroom = (255 - brightest_channel.amax(0)).clamp(1, 255 - _CLIPPING_START)
    brightness = (luma * headroom).mean((3, 4), keepdim=True) + 1
    gains = brightness.amax(0) / brightness
    # What the darker image would reach under the lighting of the brighter one.
    expected = (brightest_channel * gains * (gains > 1)).amax(0)
    overshoot = (expected - _CLIPPING_START).clamp_min(0) / (255 - _CLIPPING_START)
    error = _CLIPPING_TOLERANCE * gains.amax(0).log().clamp_max(0.25) * overshoot**2
    return max_pool2d(error, 3, stride=1, padding=1)
