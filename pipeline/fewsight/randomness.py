"""Make code that draws from torch's global generators repeatable."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import torch


def forked(device: torch.device) -> AbstractContextManager[None]:
    """Put torch's global generators, which layers use, back as they were."""
    devices = [] if device.type == "cpu" else [device]
    return torch.random.fork_rng(devices, device_type=device.type if devices else "cuda")


@contextmanager
def seeded(device: torch.device, *numbers: int) -> Iterator[None]:
    """Seed those generators, and put them back afterwards."""
    with forked(device):
        # Seeding every kind of device, as torch.manual_seed does, would slow a short step.
        seed = torch.default_generator.manual_seed if device.type == "cpu" else torch.manual_seed
        seed(int(np.random.SeedSequence(numbers).generate_state(1)[0]))
        yield
