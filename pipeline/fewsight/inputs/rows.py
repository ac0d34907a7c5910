"""Views that are too large to keep as plain tensors. Each gives a tensor when indexed by rows."""

import math
import tempfile
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewsight.data.dataset import Dataset

_BYTES_AT_ONCE = 2**28


class Ragged:
    """Token embeddings that are padded only when gathered."""

    def __init__(self, tokens: Tensor, spans: Tensor) -> None:
        self.tokens, self.starts, self.lengths = tokens, spans[:, :1], spans[:, 1:]
        self.slots = torch.arange(int(self.lengths.max()), device=tokens.device)

    def __getitem__(self, rows: Tensor) -> Tensor:
        real = self.slots < self.lengths[rows]
        return self.tokens[(self.starts[rows] + self.slots) * real].float() * real[..., None]


class HalfPrecision:
    """Feature maps, which become float32 only when gathered."""

    def __init__(self, values: Tensor) -> None:
        self.values = values

    def __getitem__(self, rows: Tensor) -> Tensor:
        return self.values[rows].float()


class Lazy:
    """A view that is read when it is first used, which for a base split may be never."""

    def __init__(self, read: Callable[[], Tensor]) -> None:
        self.read = cache(read)

    def __getitem__(self, rows: Tensor) -> Tensor:
        return self.read()[rows]


class OnDisk:
    """Pixels in a nameless file: tieredImageNet's base classes take 9.5 GB at 84 pixels."""

    def __init__(self, data: Dataset, rows: np.ndarray, size: tuple[int, int], *form: Any) -> None:
        self.shape = (3, *size)
        # Beside the data, because the usual temporary folder may be held in memory.
        self.file = tempfile.TemporaryFile(dir=data.folder)  # noqa: SIM115
        step = max(1, _BYTES_AT_ONCE // math.prod(self.shape))
        for first in range(0, len(rows), step):
            self.file.write(data.pixels(rows[first : first + step], size, *form).data)

    def __getitem__(self, rows: Tensor) -> Tensor:
        batch = np.empty((rows.numel(), *self.shape), np.uint8)
        for image, row in zip(batch, rows.flatten().tolist(), strict=True):
            self.file.seek(row * image.size)
            self.file.readinto(image.data)
        return torch.from_numpy(batch).unflatten(0, rows.shape).to(rows.device)
