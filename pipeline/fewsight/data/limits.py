"""How much a data file may ask for. Small crafted files can otherwise fill a disk or memory."""

from pathlib import Path

from fewsight.errors import FewsightError

MAX_EXPANSION = 100  # times a file's size; images shrink far less, even as raw pixels
_ALWAYS_ALLOWED = 16 * 2**20  # bytes
_IMAGE = 1024  # bytes


def refuse_expansion(path: Path, unpacked: int) -> None:
    if unpacked > _ALWAYS_ALLOWED and unpacked > MAX_EXPANSION * path.stat().st_size:
        raise FewsightError(
            f"{path} unpacks to over {MAX_EXPANSION} times its size, which is the limit. "
            "Get it from its makers, or save it without compression."
        )


def refuse_count(path: Path, images: int) -> None:
    """Each takes memory and time, even one that a file claims to hold in no bytes."""
    refuse_expansion(path, images * _IMAGE)
