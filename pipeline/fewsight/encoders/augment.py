"""Augment a whole batch on its device, each image in its own way."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad


def augment(
    rgb: Tensor, shift: int, jitter: float, generator: torch.Generator | None = None
) -> Tensor:
    """Shift, flip and colour-jitter images of shape (images, 3, height, width), from 0 to 1."""
    images, _, height, width = rgb.shape
    device = rgb.device
    rand = partial(torch.rand, generator=generator, device=device)
    top, left = torch.randint(2 * shift + 1, (2, images, 1), generator=generator, device=device)
    rows = top + torch.arange(height, device=device)
    columns = left + torch.arange(width, device=device)
    columns = torch.where(rand(images, 1) < 0.5, columns.flip(1), columns)
    which = torch.arange(images, device=device)[:, None, None]
    rgb = pad(rgb, [shift] * 4)[which, :, rows[:, :, None], columns[:, None]].permute(0, 3, 1, 2)

    brightness, contrast, saturation = 1 + jitter * (2 * rand(3, images, 1, 1, 1) - 1)
    rgb = rgb * brightness
    rgb = torch.lerp(rgb.mean((1, 2, 3), keepdim=True), rgb, contrast)
    return torch.lerp(rgb.mean(1, keepdim=True), rgb, saturation).clamp(0, 1)
