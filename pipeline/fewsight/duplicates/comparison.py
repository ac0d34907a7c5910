"""Decide how closely two images are related, from their signatures alone."""

from enum import IntEnum

import torch
from torch import Tensor

from fewsight.duplicates.alignment import align_pairs
from fewsight.duplicates.residuals import compute_residuals
from fewsight.duplicates.signatures import (
    colours,
    get_comparable_planes,
    get_encodings,
    get_source_sides,
    has_plain_background,
    have_equal_thumbnails,
)
from fewsight.duplicates.thumbnails import blur

_MAX_EXCESS = 8.0  # the coarse difference, in tolerances, up to which images share a scene
_MIN_TOLERANCE = 0.03  # images with less texture match coarsely by chance
_MIN_ALIGNMENT_BIAS, _MAX_ALIGNMENT_BIAS = 0.003, 0.12  # of half a side
_MAX_PEAK = 3.0  # the largest local residual of a copy
_MAX_PEAK_LOW_RESOLUTION = 4.2
_LOW_RESOLUTION = 128  # pixels; in smaller images, compression artefacts reach the thumbnail
_MAX_PEAK_TO_NOISE = 6.0
_MIN_NOISE = 0.1  # from rounding the thumbnails
_MIN_CORRELATION = 0.7  # with less in common, a tone curve can explain any difference
_CLEAR_PEAK = 0.45  # of its limit: a fine match that needs no coarse one
_RECOLOURED = 0.08  # of a cell's light, from one channel to another
_MAX_FLICKER = 6.0  # levels between two exposures
_MAX_MOTION = 0.3  # the fraction of the difference of two exposures that a shift may explain
_MIN_DISPLACEMENT = 0.03  # of half a side, for an object on a plain background


class Level(IntEnum):
    """Each level implies those below it. Model files hold a partition for each, in this order."""

    NONE = -1
    SCENE = 0  # they align, as do two parts under one camera
    SIMILAR = 1  # the coarse thumbnails match, and the fine ones differ somewhere
    CONTENT = 2  # separate exposures, which differ only in noise or in where their one object is
    SHOT = 3  # one exposure, turned, mirrored or recoloured
    COPY = 4


def compare_pairs(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The `Level` of each pair of signatures, and a distance that orders the copies."""
    transform, excess, tolerance = align_pairs(first, second)
    # Noise on a plain background can defeat the alignment, so such pairs are compared as they are.
    is_plain = has_plain_background(first) & has_plain_background(second)
    transform[excess >= _MAX_EXCESS] = torch.eye(3)
    same_scene, is_similar = is_plain | (excess < _MAX_EXCESS), excess < 1

    peaks, distances = _measure_best_residuals(first, second, transform, same_scene)
    is_copy = peaks < torch.where(is_similar, 1, _CLEAR_PEAK)

    # Recompressing or resizing changes the encoding, which the frames of one camera share.
    same_encoding = (get_encodings(first) == get_encodings(second)).all(1)
    displaced = is_plain & (transform[:, :2, 2].abs().amax(1) > _MIN_DISPLACEMENT)
    same_shot = is_copy & ~(same_encoding & displaced)
    if (tested := same_shot & same_encoding).any():
        same_shot[tested] = ~_differ_by_noise(first[tested], second[tested])
    reoriented = (transform[:, :2, :2].round() != torch.eye(2)).any((1, 2))
    recoloured = (_compute_hues(first) - _compute_hues(second)).abs().amax((1, 2)) > _RECOLOURED
    equal = have_equal_thumbnails(first, second)  # images without detail do not align

    levels = torch.full((len(first),), Level.NONE)
    levels[same_scene] = Level.SCENE
    levels[is_similar & (tolerance > _MIN_TOLERANCE)] = Level.SIMILAR
    levels[is_copy] = Level.CONTENT
    levels[same_shot] = Level.SHOT
    levels[equal | (same_shot & ~reoriented & ~recoloured)] = Level.COPY
    return levels, distances.masked_fill(equal, 0)


def _differ_by_noise(first: Tensor, second: Tensor) -> Tensor:
    """Whether each pair is neither relit nor shifted."""
    planes = torch.stack(get_comparable_planes(first, second))
    difference = planes[0] - planes[1]
    slopes = torch.stack(torch.gradient(planes.sum(0), dim=(2, 3)))
    motion = torch.cosine_similarity(slopes.flatten(2), difference.flatten(1), dim=2)
    is_small = difference.square().sum(1).mean((1, 2)).sqrt() < _MAX_FLICKER
    return is_small & (motion.square().sum(0) < _MAX_MOTION)


def _measure_best_residuals(
    first: Tensor, second: Tensor, transform: Tensor, selected: Tensor
) -> tuple[Tensor, Tensor]:
    """`_measure_residuals` for the `selected` pairs, and inf for the others.

    Uneven lighting biases the alignment, so a pair that has hardly moved is also tried unmoved.
    """
    peaks, noise = results = torch.full((2, len(first)), torch.inf)
    unmoved = transform.round()
    motion = (transform - unmoved).abs().amax((1, 2))
    hardly_moved = (motion > _MIN_ALIGNMENT_BIAS) & (motion < _MAX_ALIGNMENT_BIAS)
    for transforms, applies in [(transform, selected), (unmoved, selected & hardly_moved)]:
        if (tested := applies & (peaks > _CLEAR_PEAK)).any():
            measured = _measure_residuals(first[tested], second[tested], transforms[tested])
            results[:, tested] = torch.stack(measured).minimum(results[:, tested])
    return peaks, noise


def _measure_residuals(first: Tensor, second: Tensor, transform: Tensor) -> tuple[Tensor, Tensor]:
    """The largest local residual of each pair, as a multiple of its limit, and its noise.

    An edit leaves a small residual everywhere. Another object leaves a large one somewhere, and a
    small object one that stands out from the pair's own noise.
    """
    residuals, noise, correlation = compute_residuals(first, second, transform)
    side = torch.minimum(get_source_sides(first), get_source_sides(second))
    low_resolution = (side > 0) & (side < _LOW_RESOLUTION)
    residuals[low_resolution, 1:] /= 2  # JPEG halves the resolution of chroma
    peak = blur(residuals.square().sum(1), 0.8).amax((1, 2)).sqrt()
    peak[correlation < _MIN_CORRELATION] = torch.inf
    max_peak = torch.where(low_resolution, _MAX_PEAK_LOW_RESOLUTION, _MAX_PEAK)
    return peak / max_peak.minimum(_MAX_PEAK_TO_NOISE * (noise + _MIN_NOISE)), noise


def _compute_hues(signatures: Tensor) -> Tensor:
    """Each channel's share of a cell's light. Dark cells count as grey."""
    light = colours(signatures) + 32
    return light / light.sum(2, keepdim=True)
