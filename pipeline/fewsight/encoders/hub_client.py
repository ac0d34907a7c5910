"""The settings of the Hugging Face client during the requests that fewsight makes or causes."""

import multiprocessing
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from fewsight.overrides import override_attribute, override_setting

# Machines behind a caching proxy set timeouts of years, on which the HTTP client overflows.
MAX_TIMEOUT_SECONDS = 86_400


@contextmanager
def configure_hub_client() -> Iterator[None]:
    """Cap its timeouts and disable its telemetry. It reads the environment only on import."""
    from huggingface_hub import constants

    get_method = partial(multiprocessing.get_start_method, allow_none=True)
    set_method = partial(multiprocessing.set_start_method, force=True)
    with ExitStack() as stack:
        # The lock of its progress bars sets multiprocessing's start method.
        stack.enter_context(override_setting(multiprocessing, get_method, set_method, get_method()))
        stack.enter_context(override_attribute(constants, "HF_HUB_DISABLE_TELEMETRY", True))
        for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
            timeout = min(getattr(constants, name), MAX_TIMEOUT_SECONDS)
            stack.enter_context(override_attribute(constants, name, timeout))
        yield
