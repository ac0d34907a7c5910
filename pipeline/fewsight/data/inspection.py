"""Find damaged images and copies before any model sees them."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from PIL import Image

from fewsight.data.dataset import content_key
from fewsight.data.decoding import each
from fewsight.data.images import decode
from fewsight.data.imaging.strips import strips
from fewsight.data.source import ImageFile, SourceError
from fewsight.errors import FewsightError, note


class Inspection(NamedTuple):
    file: bytes = b""
    pixel_hash: str = ""  # equal for the same pixels, whatever the file's format and metadata
    fault: str = ""


def inspect(image: ImageFile) -> Inspection:
    def work() -> Inspection:
        file = image.read()
        return Inspection(file, _pixel_hash(decode(file)))

    found, fault = attempt(image, work)
    return found or Inspection(fault=fault)


def attempt[T](image: ImageFile, work: Callable[[], T]) -> tuple[T | None, str]:
    """What some work on an image gives, or else the image's fault."""
    try:
        image.id.encode()
        return work(), ""
    except UnicodeEncodeError:
        return None, "its name is not valid text"
    except SourceError:
        raise
    except FewsightError as error:
        return None, str(error)
    except OSError as error:
        return None, f"can't be read ({error.strerror or error})"


def _pixel_hash(image: Image.Image) -> str:
    digest = hashlib.sha256(repr(image.size).encode())
    for box in strips(image.size):
        digest.update(image.crop(box).tobytes())
    return digest.hexdigest()[:32]


def check_images(images: Iterable[ImageFile], decoded: bool = True) -> Iterator[tuple[str, str]]:
    """Each image's key in the store, and its fault; one of the two is empty.

    If they are not `decoded`, only those that can't be read have a fault.
    """

    def key_of(image: ImageFile) -> str:
        file = image.read()
        if decoded:
            decode(file, at_least=256)
        return content_key(file)

    for key, fault in each(lambda image: attempt(image, partial(key_of, image)), images):
        yield key or "", fault


def refuse_or_skip(faults: Sequence[str], skip: bool, how_to_skip: str = "") -> None:
    """Name every fault at once, so that one round of repairs is enough."""
    if faults and not skip:
        remedy = "Repair or remove them" + (f", or {how_to_skip}." if how_to_skip else ".")
        raise FewsightError(f"{listing('These cannot be used', faults)}\n{remedy}")
    if faults:
        note(listing("Skipped", faults))


def listing(title: str, lines: Sequence[str], most: int | None = None) -> str:
    shown = list(lines[:most])
    if len(shown) < len(lines):
        shown.append(f"and {len(lines) - len(shown)} more")
    return "\n  ".join([f"{title} ({len(lines)}):", *shown])
