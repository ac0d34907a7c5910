"""Settings that belong to the machine: they come from the environment and trigger no rerun."""

import atexit
import ctypes
import gc
import os
import platform
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_cache_path

from fewsight.errors import FewsightError, note
from fewsight.overrides import ignore_warnings

if TYPE_CHECKING:
    import torch

_CUDA_REMEDY = (
    "A build of torch for CUDA 13 needs driver 580 or later, and a T4 or a newer card. For an "
    "older driver or card, install one for CUDA 12.6: see GPUs in docs/store.md. "
)


def cache_dir() -> Path:
    """Where the store and unfinished training runs live."""
    return Path(os.environ.get("FEWSIGHT_CACHE_DIR") or user_cache_path("fewsight")).expanduser()


def count(variable: str, default: int) -> int:
    """A positive whole number from the environment."""
    value = os.environ.get(variable) or str(default)
    if not value.isdecimal() or int(value) < 1:
        raise FewsightError(f"{variable} is '{value}'. Set it to a whole number from 1 up.")
    return int(value)


def workers() -> int:
    """How many threads decode images."""
    return count("FEWSIGHT_WORKERS", min(16, os.process_cpu_count() or 1))


def ray_address() -> str | None:
    """The running Ray cluster that encoders use, if any."""
    address = os.environ.get("FEWSIGHT_RAY")
    # Not ray://, since Ray Data does not work through Ray Client.
    if address and not re.fullmatch(r"auto|[^/\s]+:\d{1,5}", address):
        raise FewsightError(
            f"FEWSIGHT_RAY is '{address}'. Set it to auto, or to the HOST:PORT of a cluster's head."
        )
    return address or None


def chosen_precision() -> str | None:
    """What the user wants `auto` to mean here, and a model file to run in."""
    precision = os.environ.get("FEWSIGHT_PRECISION")
    if precision and precision not in ("fp32", "bf16", "fp16"):
        raise FewsightError(f"FEWSIGHT_PRECISION is '{precision}'. Set it to fp32, bf16 or fp16.")
    return precision or None


def wants_stock() -> bool:
    """Whether models are to run only on their libraries' own code."""
    return os.environ.get("FEWSIGHT_STOCK", "0") not in ("", "0")


def find_device() -> torch.device:
    """FEWSIGHT_DEVICE, or else CUDA, MPS or the CPU: the first that really computes."""
    return _working_device(os.environ.get("FEWSIGHT_DEVICE"))


@cache
def _working_device(name: str | None) -> torch.device:
    import torch

    # A GPU whose driver is too old is counted, but not available.
    with ignore_warnings():
        found = torch.accelerator.current_accelerator(check_available=True)
        device = name or ("cuda" if torch.cuda.device_count() else str(found or "cpu"))
    try:
        return _probe(device)
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        in_use = "out of memory" in cause
        unsuited = device.startswith("cuda") and not (in_use or "ordinal" in cause)
        remedy = _CUDA_REMEDY if unsuited and torch.version.cuda else ""
        if name or in_use:  # the CPU would be a slow surprise
            raise FewsightError(
                f"Can't use the device {device}: {cause}. {remedy}FEWSIGHT_DEVICE picks another."
            ) from error
        note(f"Running on the CPU, as the GPU can't be used: {cause}. {remedy}".strip())
        return torch.device("cpu")


def _probe(name: str) -> torch.device:
    """Launch a kernel: torch allocates on a GPU that it has no kernels for."""
    import torch

    if name.startswith("cuda"):
        # torch sends some products, such as those of rotary positions, to Triton kernels, which
        # fail without a C compiler and Python's headers. Its own kernels give the same result.
        with suppress(ImportError):  # which older versions have no need of
            from torch.backends import python_native

            python_native.triton.enabled = False  # type: ignore[attr-defined]
    ones = torch.ones(2, 2, device=name)
    (ones @ ones).sum().item()
    return ones.device


def has_bf16(device: torch.device) -> bool:
    """Whether bf16 is native. Emulated, it is slower than fp32."""
    import torch

    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def has_int8(device: torch.device) -> bool:
    import torch

    has = torch.cpu.get_capabilities().get
    return device.type == "cpu" and bool(has("avx512_vnni") or has("avx_vnni"))


def is_out_of_memory(error: RuntimeError) -> bool:
    return "out of memory" in str(error)  # MPS has no exception of its own for it


def describe_device() -> str:
    import torch

    device = find_device()
    name = f" ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else ""
    return f"Device: {device}{name}, {'with' if has_bf16(device) else 'without'} native bf16."


def tune_process() -> None:
    """Settings for a whole short-lived process: for programs, never for library code."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    # Reuse large blocks: fresh pages for every activation slow a forward pass on a CPU.
    _set_malloc(-3, 32 * 2**20)  # M_MMAP_THRESHOLD, at its maximum
    _set_malloc(-1, 512 * 2**20)  # M_TRIM_THRESHOLD
    gc.set_threshold(100_000)  # importing torch and transformers makes millions of lasting objects
    atexit.register(_leave_quickly)  # before the libraries do, so it runs after theirs


def _leave_quickly() -> None:
    """Save the two seconds that freeing those objects takes. Triton would list each as a leak."""
    gc.freeze()
    if "triton" in sys.modules:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def share_one_heap() -> None:
    """For a server, each of whose threads would keep the large blocks that it has freed."""
    _set_malloc(-8, 1)  # M_ARENA_MAX


def _set_malloc(option: int, value: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(option, value)
