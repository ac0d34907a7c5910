"""Run the model libraries without leaving their side effects in the host process."""

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch

from fewsight.encoders.hub_client import configure_hub_client
from fewsight.forking import ForkSafeLock
from fewsight.overrides import override_attribute, override_environment, override_log_level
from fewsight.randomness import forked

_INDUCTOR_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"  # which importing torch's exporter sets
_lock = ForkSafeLock()


@contextmanager
def isolate_loading() -> Iterator[None]:
    """One model loads at a time: the loaders and `torch.export` patch global state meanwhile."""
    with (
        _lock,
        configure_hub_client(),  # open_clip requests a text tower's config itself
        forked(torch.device("cpu")),  # timm draws random weights before it loads the real ones
        disable_tokenizer_threads(),
        override_environment(_INDUCTOR_VARIABLE, os.environ.get(_INDUCTOR_VARIABLE)),
    ):
        yield


def disable_tokenizer_threads() -> AbstractContextManager[None]:
    """Their pool does not survive a fork. Importing open_clip sets this variable too."""
    return override_environment("TOKENIZERS_PARALLELISM", "false")


@contextmanager
def silence_transformers() -> Iterator[None]:
    from transformers.utils import logging as transformers_logging

    with (
        override_log_level(logging.ERROR, "transformers"),
        # `disable_progress_bar` would also reset the hub client's progress settings.
        override_attribute(transformers_logging, "_tqdm_active", False),
    ):
        yield
