"""Align pairs of coarse thumbnails, and measure how much they then differ."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fewsight.duplicates.signatures import colours, greys, spectra
from fewsight.duplicates.thumbnails import (
    SIDE,
    ZOOMS,
    blur,
    centres,
    compute_overlap,
    contrast,
    filtered,
    lanczos,
    orientations,
    outline,
    warp_images,
)

_MAX_SHIFT = 6  # pixels of a thumbnail
_ROUGH_MATCH = 0.65  # the correlation of outlines that is worth aligning
_SAME_SCENE_ROUGH_MATCH = 0.3
_SAME_SCENE_TURN_PENALTY = 3.0
_ALMOST_BEST = 0.1  # an image that is nearly symmetric is aligned in several orientations
_MIN_OVERLAP = 0.5
_MAX_SHEAR = 0.2  # more would fit one round shape to any other
_WHITE = 240
# For each of `orientations`, from coordinates in the image to those in its oriented version.
_ORIENTATIONS = torch.stack(
    [
        torch.diag(torch.tensor([x_sign, y_sign, 1.0]))[:, axes]
        for x_sign in (1, -1)
        for y_sign in (1, -1)
        for axes in ([0, 1, 2], [1, 0, 2])
    ]
)


class Alignment(NamedTuple):
    """The best alignment of each pair of images."""

    transform: Tensor  # (pairs, 3, 3): from coordinates in the second image to those in the first
    excess: Tensor  # their difference as a multiple of `tolerance`; inf if they do not align
    tolerance: Tensor  # which grows with their texture


def align_pairs(first: Tensor, second: Tensor, *, same_scene: bool = False) -> Alignment:
    """Align two batches of signatures. Either image of a pair may be a crop of the other.

    Pairs known to be of the `same_scene` need less correlation, and stay upright where that fits,
    so that a symmetric part and its copy align to a third image in the same orientation.
    """
    vectors = [normalize(spectra(signatures), dim=2) for signatures in (first, second)]
    forward, forward_zoom = (vectors[0] * vectors[1][0]).sum(2).max(0)
    backward, backward_zoom = (vectors[1] * vectors[0][0]).sum(2).max(0)
    swapped = backward > forward
    wide, close = second.where(swapped[:, None], first), first.where(swapped[:, None], second)
    zoom = backward_zoom.where(swapped, forward_zoom)
    transform, *errors = _align_crops(wide, close, zoom, same_scene)
    transform[swapped] = torch.linalg.inv(transform[swapped])
    return Alignment(transform, *errors)


def _align_crops(wide: Tensor, close: Tensor, zoom: Tensor, same_scene: bool) -> Alignment:
    """`close` may show about `ZOOMS[zoom]` of `wide`."""
    transform = torch.eye(3).repeat(len(wide), len(_ORIENTATIONS), 1, 1)
    excess, tolerance = torch.full((2, *transform.shape[:2]), torch.inf)
    min_correlation = _SAME_SCENE_ROUGH_MATCH if same_scene else _ROUGH_MATCH
    pairs, orientation, warp = _search(greys(wide), greys(close), zoom, min_correlation)
    if len(pairs):
        turned = orientations(greys(close))[pairs, orientation]
        clipped = torch.maximum(colours(wide), colours(close)).amax((1, 2)) > _WHITE
        warp, moved, target = _align(greys(wide)[pairs], turned, warp)
        overlap = compute_overlap(warp, SIDE)
        valid = overlap.mean((1, 2)) >= _MIN_OVERLAP
        valid &= warp[:, [0, 1], [1, 0]].abs().amax(1) < _MAX_SHEAR
        difference, limit = _difference(moved, target, overlap, clipped[pairs])
        pairs, orientation = pairs[valid], orientation[valid]
        excess[pairs, orientation] = (difference / limit)[valid].nan_to_num(torch.inf)
        tolerance[pairs, orientation] = limit[valid]
        transform[pairs, orientation, :2] = warp[valid] @ _ORIENTATIONS[orientation]
    turn_penalty = _SAME_SCENE_TURN_PENALTY if same_scene else 1
    costs = torch.cat([excess[:, :1], turn_penalty * excess[:, 1:]], 1)
    best = torch.arange(len(wide)), costs.argmin(1)
    return Alignment(transform[best], excess[best], tolerance[best])


def _search(
    wide: Tensor, close: Tensor, zoom: Tensor, min_correlation: float
) -> tuple[Tensor, Tensor, Tensor]:
    """By cross-correlation, the likely (pair, orientation of `close`, warp of `wide`)."""
    one, other = outline(wide, zoom), outline(close)
    product = torch.fft.rfft2(one)[:, None] * torch.fft.rfft2(orientations(other)).conj()
    shifts = torch.arange(-_MAX_SHIFT, _MAX_SHIFT + 1)
    peak, at = torch.fft.irfft2(product)[:, :, shifts[:, None], shifts].flatten(2).max(2)
    peak /= (one.norm(dim=(1, 2)) * other.norm(dim=(1, 2)) + 1e-6)[:, None]
    least = (peak.amax(1, keepdim=True) - _ALMOST_BEST).clamp_min(min_correlation)
    pairs, orientation = (peak > least).nonzero().T
    scale = torch.tensor(ZOOMS)[zoom[pairs]]
    down, across = torch.cartesian_prod(shifts, shifts)[at[pairs, orientation]].T * scale * 2 / SIDE
    warp = torch.stack([scale, 0 * scale, across, 0 * scale, scale, down], 1)
    return pairs, orientation, warp.view(-1, 2, 3)


def _align(wide: Tensor, close: Tensor, warp: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Lucas-Kanade, coarse and then fine: the affine `warp` refined, and both images aligned."""
    # Enlarged, so that linear interpolation is exact enough.
    wide, close = filtered(blur(wide, 0.8), lanczos(SIDE, 3 * SIDE)), blur(close, 0.8)
    x, y = centres(), centres()[:, None]
    for sigma in (1.2, 0.6):
        overlap = compute_overlap(warp, SIDE)
        target = _detail(close, overlap, sigma)
        inner = overlap * blur(overlap, 1.0) ** 4
        gain = inner / contrast(target)
        down, across = (gain * d for d in torch.gradient(target, spacing=2 / SIDE, dim=(1, 2)))
        slopes = torch.stack([across * x, across * y, across, down * x, down * y, down], 1)
        solver = _least_squares(slopes)
        for _ in range(3):
            moved = _detail(_warped(wide, warp), overlap, sigma)
            error = target * gain - moved * inner / contrast(moved)
            warp = warp + (solver @ error.view(-1, SIDE**2, 1)).view(-1, 2, 3)
    return warp, _warped(wide, warp), close


def _difference(
    one: Tensor, other: Tensor, overlap: Tensor, clipped: Tensor
) -> tuple[Tensor, Tensor]:
    """The fraction of their detail in which aligned images differ, and its tolerance."""
    white = clipped[:, None, None] & (torch.maximum(one, other) > _WHITE)
    mean = (one + other) / 2
    one, other = (_detail(x, overlap, 0.5) for x in (one, other))
    gain = ((_energy(one) + 1e-6) / (_energy(other) + 1e-6))[:, None, None] ** 0.25
    one, other = one / gain, other * gain
    # Faint detail counts as much as strong, down to a floor. Brightening erases it near white.
    power = one**2 + other**2
    floor = 0.3 + power.mean((1, 2), keepdim=True) * torch.where(white, 2, 0.01)
    scale = (blur(power, 1.0) + floor).sqrt()
    shared, error = (one + other) / 2 / scale, (one - other) / scale
    # What another sharpness or tone curve explains is no difference.
    edits = [mean.roll(1, axis) + mean.roll(-1, axis) - 2 * mean for axis in (1, 2)]
    edits += [255 * (mean / 255) ** exponent for exponent in (1, 2, 6)]
    terms = torch.stack([_detail(edit, overlap, 0.5) / scale for edit in edits], 1)
    weights = _least_squares(terms) @ error.view(-1, SIDE**2, 1)
    error -= (weights[..., None] * terms).sum(1)
    return _energy(error) / (2 * _energy(shared)), _tolerance(shared)


def _tolerance(detail: Tensor) -> Tensor:
    """The share of their detail in which copies may differ.

    Plain images, such as pen strokes or machined parts, agree by chance, so it grows with the
    texture: the detail that three patterns of rows and columns do not explain.
    """
    texture = torch.linalg.eigvalsh(detail @ detail.mT)[:, :-3].sum(1) / SIDE**2
    return (1.1 * texture - 0.004).clamp(0.005, 0.3)


def _detail(images: Tensor, overlap: Tensor, sigma: float) -> Tensor:
    """A band-pass filter that sees nothing outside the overlap."""
    sharp, soft = (
        blur(images * overlap, s) / (blur(overlap, s) + 1e-6) for s in (sigma, 2.5 * sigma)
    )
    return (sharp - soft) * overlap


def _warped(images: Tensor, warp: Tensor) -> Tensor:
    return warp_images(images[:, None], warp, SIDE)[:, 0]


def _least_squares(terms: Tensor) -> Tensor:
    """(pairs, terms, pixels): takes an image to the weights of the `terms` that best make it."""
    terms = terms.flatten(2)
    return torch.linalg.inv(terms @ terms.mT + 0.01 * torch.eye(terms.shape[1])) @ terms


def _energy(images: Tensor) -> Tensor:
    return images.square().sum((1, 2))
