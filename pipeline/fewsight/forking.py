"""Keep the library usable in a forked child, to which only the forking thread is copied."""

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from threading import RLock


def register_at_fork(**hooks: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


class ForkSafeLock:
    """A reentrant lock that is free in a forked child. For globals: it is never collected."""

    def __init__(self) -> None:
        self._reset()
        register_at_fork(after_in_child=self._reset)

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        return self._lock.acquire(blocking, timeout)

    def release(self) -> None:
        with suppress(RuntimeError):  # this thread forked while it held the lock
            self._lock.release()

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()

    def _reset(self) -> None:
        self._lock = RLock()


def _release_openmp_threads() -> None:
    """GNU OpenMP in a child waits for its parent's threads. Both start new ones on demand."""
    if torch_library := getattr(sys.modules.get("torch._C"), "__file__", None):
        with suppress(OSError, AttributeError):  # a build without OpenMP 5
            ctypes.CDLL(torch_library).omp_pause_resource_all(1)  # omp_pause_soft


def _replace_torch_thread_pool() -> None:
    """torch replaces its inherited pthreadpool only on use. Unused, it can segfault at exit."""
    if torch_core := sys.modules.get("torch._C"):
        torch_core.set_num_threads(torch_core.get_num_threads())


register_at_fork(before=_release_openmp_threads, after_in_child=_replace_torch_thread_pool)
