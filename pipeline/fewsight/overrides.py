"""Override a process-wide setting for the duration of a block, then restore the host's value."""

import logging
import os
import re
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from fewsight.forking import ForkSafeLock, register_at_fork


@dataclass
class _Override:
    host_value: Any
    set_value: Callable[[Any], object]
    block_count: int = 0


_overrides: dict[Hashable, _Override] = {}
_lock = ForkSafeLock()


@contextmanager
def override_setting[T](
    key: Hashable, get_value: Callable[[], T], set_value: Callable[[T], object], value: T
) -> Iterator[None]:
    """Blocks with one `key` may overlap on several threads: the last to exit restores the value."""
    with _lock:
        override = _overrides.setdefault(key, _Override(get_value(), set_value))
        override.block_count += 1
        set_value(value)
    try:
        yield
    finally:
        with _lock:
            override.block_count -= 1
            if not override.block_count and _overrides.get(key) is override:
                _restore_setting(key)


def override_attribute(owner: object, name: str, value: Any) -> AbstractContextManager[None]:
    accessors = partial(getattr, owner, name), partial(setattr, owner, name)
    return override_setting((id(owner), name), *accessors, value)


def get_host_attribute(owner: object, name: str) -> Any:
    """The attribute's value outside any `override_attribute` block."""
    with _lock:
        override = _overrides.get((id(owner), name))
        return override.host_value if override else getattr(owner, name)


def override_environment(name: str, value: str | None) -> AbstractContextManager[None]:
    """A `value` of None unsets the variable."""

    def set_variable(text: str | None) -> None:
        if text is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = text

    return override_setting(name, partial(os.environ.get, name), set_variable, value)


@contextmanager
def override_log_level(level: int, *logger_names: str) -> Iterator[None]:
    """Import the libraries first: some set their logger's level on import."""
    with ExitStack() as stack:
        for logger in map(logging.getLogger, logger_names):
            get_level = partial(getattr, logger, "level")
            stack.enter_context(override_setting(logger, get_level, logger.setLevel, level))
        yield


@contextmanager
def ignore_warnings(category: type[Warning] = Warning, message: str = "") -> Iterator[None]:
    """Overlapping `catch_warnings` blocks on two threads would leave their filter installed."""
    entry = ("ignore", re.compile(message) if message else None, category, None, 0)
    filters: Any = warnings.filters
    filters.insert(0, entry)
    try:
        yield
    finally:
        with suppress(ValueError):  # the host reset its filters
            filters.remove(entry)


def _restore_setting(key: Hashable) -> None:
    override = _overrides.pop(key)
    override.set_value(override.host_value)


def _restore_all_settings() -> None:
    """In a forked child, the threads that would have exited their blocks do not exist."""
    for key in list(_overrides):
        _restore_setting(key)


register_at_fork(after_in_child=_restore_all_settings)
