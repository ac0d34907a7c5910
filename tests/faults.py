"""Real faults of the machine, confined to this process."""

import os
import resource
from contextlib import contextmanager

import pytest

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be other users")


@contextmanager
def disk_full_at(size):
    """Writing past `size` bytes of any file fails, halfway through, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextmanager
def as_user(number):
    """Root, whom permissions don't stop, becomes a user of its group who shares nothing."""
    me, umask = os.geteuid(), os.umask(0o077)
    os.seteuid(me or 60000 + number)
    try:
        yield
    finally:
        os.seteuid(me)
        os.umask(umask)
