"""Images to choose from, held as their embeddings."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor

from fewsight.data.source import ImageFile
from fewsight.inputs.images import Embedder, chunk_size
from fewsight.methods.base import Views
from fewsight.parallel import batches

_FIRST_CHUNK = 16  # so that there is soon something to show
_AT_ONCE = 1024


class Pile:
    """One thread may encode it while others read the part that is done."""

    def __init__(self, images: Sequence[ImageFile]) -> None:
        self.images = images
        self.read: list[tuple[str, str]] = []  # each image's key or fault, so far
        self.keys: list[str] = []  # without repeats, in that order
        self.rows: dict[str, int] = {}  # in `keys`, and in each view
        self.files: dict[str, ImageFile] = {}
        self._views: dict[str, Tensor] = {}

    @property
    def is_encoded(self) -> bool:
        return len(self.read) == len(self.images)

    def encode(self, embedder: Embedder, keys: Sequence[str] = ()) -> Iterator[None]:
        """Pauses after each chunk. Images whose `keys` are given are not checked again."""
        checked = ((key, "") for key in keys)
        while not self.is_encoded:
            start = len(self.read)
            chunk = self.images[start : start + (chunk_size() if start else _FIRST_CHUNK)]
            read = list(islice(checked, len(chunk))) or embedder.check(chunk)
            found = zip(read, chunk, strict=True)
            if new := {key: image for (key, _), image in found if key and key not in self.rows}:
                self._add(new, embedder.views(list(new.values()), list(new), progress=False))
            self.read += read
            yield

    def take(self, keys: Sequence[str]) -> Views:
        rows = torch.tensor([self.rows[key] for key in keys], dtype=torch.long)
        return {name: x[rows] for name, x in self._views.items()}

    def parts(self, keys: Sequence[str]) -> Iterator[tuple[list[str], Views]]:
        """These images, a part at a time, which bounds the memory."""
        return ((part, self.take(part)) for part in batches(keys, _AT_ONCE))

    def map(self, work: Callable[[Views], Tensor], keys: Sequence[str]) -> Tensor:
        results = [work(views) for _, views in self.parts(keys)]
        return torch.cat(results) if results else torch.empty(0)

    def _add(self, files: dict[str, ImageFile], views: Views) -> None:
        start = len(self.keys)
        for name, x in views.items():
            if name not in self._views:
                self._views[name] = x.new_empty(len(self.images), *x.shape[1:])
            self._views[name][start : start + len(x)] = x
        self.files |= files
        self.rows |= {key: row for row, key in enumerate(files, start)}
        self.keys += files  # last, since readers start from these
