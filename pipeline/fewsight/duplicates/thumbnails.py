"""Filters for batches of square thumbnails, whose last two axes are rows and columns."""

from functools import cache, lru_cache

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

SIDE = 40
ZOOMS = (1.0, 0.9, 0.81)  # the shares of each side that a search tries as crops
_BORDER = 2.5 / SIDE  # of half a side


def centres(count: int = SIDE) -> Tensor:
    """The centres of a row of pixels that runs from -1 to 1."""
    return (2 * torch.arange(count) + 1) / count - 1


@cache
def gaussian(sigma: float, zoom: float = 1.0, side: int = SIDE) -> Tensor:
    """(side, side): blurs by `sigma` pixels, and enlarges the middle `zoom` of a side."""
    gaps = (zoom * centres(side)[:, None] - centres(side)) * side / 2 / sigma
    weights = torch.where(gaps.abs() < 5, (-(gaps**2) / 2).exp(), 0)  # denormals are slow
    return weights / weights.sum(1, keepdim=True)


@lru_cache(maxsize=512)
def lanczos(source: int, target: int) -> Tensor:
    """(target, source): resamples without the aliasing that would make a shifted copy differ."""
    gaps = (centres(target)[:, None] - centres(source)) * min(source, target) / 2
    weights = torch.where(gaps.abs() < 4, gaps.sinc() * (gaps / 4).sinc(), 0)
    return weights / weights.sum(1, keepdim=True)


def filtered(images: Tensor, kernel: Tensor) -> Tensor:
    """Applies a (target, source) kernel, or one for each image, along both axes."""
    return kernel @ images @ kernel.mT


def blur(images: Tensor, sigma: float) -> Tensor:
    return filtered(images, gaussian(sigma, side=images.shape[-1]))


def contrast(detail: Tensor) -> Tensor:
    """The local strength of `detail`. Dividing by it gives faint parts a say, but not noise."""
    return (blur(detail**2, 3.0) + 4).sqrt()


def outline(images: Tensor, zoom: Tensor | int = 0) -> Tensor:
    """The edges in the middle `ZOOMS[zoom]` of each image, whatever its lighting."""
    crops = torch.stack([gaussian(0.6, zoom=share) for share in ZOOMS])
    images = filtered(images, crops[zoom])
    detail = images - blur(images, 2.2)
    taper = (centres() * torch.pi / 2).cos()
    return detail / contrast(detail) * (taper * taper[:, None])


def warp_images(images: Tensor, transform: Tensor, side: int) -> Tensor:
    """Resample (images, channels, rows, columns) on a grid of `side`, moved by `transform`."""
    grid = _transform_grid(transform, side)
    return grid_sample(images, grid, padding_mode="border", align_corners=False)


def compute_overlap(transform: Tensor, side: int) -> Tensor:
    """(images, side, side): 1 where both images have pixels, less their blurred borders."""
    own_extent = torch.maximum(centres(side).abs(), centres(side).abs()[:, None])
    x, y = _transform_grid(transform, side).abs().unbind(3)
    return (x.maximum(y).maximum(own_extent) < 1 - _BORDER).float()


def _transform_grid(transform: Tensor, side: int) -> Tensor:
    """(images, side, side, 2): the x and y to which each affine `transform` takes each pixel."""
    y, x = torch.cartesian_prod(centres(side), centres(side)).T
    grid = torch.stack([x, y, torch.ones_like(x)], 1) @ transform[:, :2].mT
    return grid.view(-1, side, side, 2)


def orientations(images: Tensor) -> Tensor:
    """(images, 8, SIDE, SIDE): every flip and quarter turn. The first is the image as it is."""
    found = torch.stack([images, images.mT], 1)
    found = torch.cat([found, found.flip(2)], 1)
    return torch.cat([found, found.flip(3)], 1)
