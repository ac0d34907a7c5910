"""Progress bars for library code."""

from typing import ClassVar
from weakref import WeakSet

from tqdm import tqdm

from fewsight.forking import ForkSafeLock


class ProgressBar(tqdm):  # type: ignore[misc]
    """tqdm's own lock sets multiprocessing's start method, and may be held in a forked child."""

    monitor_interval = 0  # no monitor thread
    _lock = ForkSafeLock()
    _instances: ClassVar[WeakSet[tqdm]] = WeakSet()  # guarded by `_lock`
