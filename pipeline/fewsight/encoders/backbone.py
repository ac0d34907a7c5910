"""Images to embeddings."""

import io
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor, nn

from fewsight.artifacts import Meta
from fewsight.data.images import DECODING, centre, decode, resized, side_for
from fewsight.encoders.augment import augment
from fewsight.encoders.base import Loaded, Read
from fewsight.encoders.layers import pack, unpack
from fewsight.encoders.network import Network
from fewsight.encoders.networks import load_network
from fewsight.encoders.runtime import ImageEncoder, Tower, fastest
from fewsight.encoders.settings import VERSIONS
from fewsight.encoders.tiles import merged, tile_boxes, tile_count
from fewsight.encoders.transformers_network import has_unusual_processor

_JITTER = 0.4


class Backbone(ImageEncoder):
    task = "features"
    version = VERSIONS["features"]
    batch = 64
    cuda_batch = 256

    def __init__(
        self,
        model: str,
        *,
        revision: str = "main",
        precision: str = "auto",
        crop: float | None = None,
        checkpoint: Meta | None = None,
        layers: bool = False,
        tiles: int = 1,
        view: int = 0,
        as_processor: bool = True,
        param: str = "the backbone",
    ) -> None:
        """`view`, from 1 up, numbers the augmented views; 0 is the image itself."""
        self.crop, self.checkpoint, self.view = crop and float(crop), checkpoint, view
        self.layers, self.tiles = layers, tiles if tiles > 1 and not crop else 0
        options: Meta = {"crop": self.crop, "decoding": DECODING}
        super().__init__(model, revision=revision, precision=precision, param=param, **options)
        self.as_processor = as_processor and has_unusual_processor(self.snapshot.folder)
        rare = ("checkpoint", "layers", "tiles", "view", "as_processor")
        self.config |= {key: value for key in rare if (value := getattr(self, key))}

    def embed(
        self, keys: Sequence[str], read: Read, *, progress: bool = True
    ) -> Iterator[np.ndarray]:
        """Chunks of shape (images, dimensions), in the order of `keys`."""
        chunks = self.rows(keys, read, progress=progress)  # now, so that `config` is final
        return (np.stack([self._array(row) for row in rows]) for rows in chunks)

    def embed_layers(self, keys: Sequence[str], read: Read) -> Iterator[np.ndarray]:
        """With `layers`, chunks of shape (images, 6, channels) in float16, from the same rows."""
        for rows in self.rows(keys, read, progress=False):
            yield np.stack([unpack(row)[1] for row in rows])

    def network(self) -> Network:
        """As its library loads it."""
        return load_network(self.snapshot.folder, self.checkpoint, as_processor=self.as_processor)

    def stock_tower(self) -> tuple[nn.Module, Tower]:
        network = self.network()
        return network.module, Tower(partial(self._run, network), network.size, network.resample)

    def prepare(self, decoded: Callable[[int], Image]) -> np.ndarray:
        """(tiles, 3, height, width), which `read` may give in place of a file.

        `decoded` gives the image for `decode`'s `at_least`, so that backbones can share it.
        """
        size, resample = self.loaded.form
        image = decoded(side_for(size, self.crop))
        boxes = _listed_boxes(image.width, image.height, size, self.crop, self.tiles)
        return np.stack([resized(image, size, resample, box) for box in boxes])

    @property
    def graph_options(self) -> Meta:
        return {key: self.config.get(key) for key in ("checkpoint", "layers", "as_processor")}

    def load(self) -> Loaded:
        tower = fastest(self.stock_tower, self)

        def preprocess(file: bytes | np.ndarray) -> np.ndarray:
            if isinstance(file, np.ndarray):
                return file
            array = self.prepare(partial(decode, file))
            if not self.view:
                return array
            # Drawn from the content alone, so that a stored view is the one that would be made.
            generator = torch.Generator().manual_seed(zlib.crc32(file, self.view))
            return 255 * augment(torch.tensor(array) / 255, 0, _JITTER, generator).numpy()

        def forward(batch: list[np.ndarray]) -> list[bytes]:
            images = torch.from_numpy(np.concatenate(batch))
            outputs = [output.float().cpu() for output in tower.run(images)]
            self.refuse_nan(outputs)
            counts = [len(array) for array in batch]
            by_image = zip(*(x.split(counts) for x in (images, *outputs)), strict=True)
            return [self._row(*_of_image(*tiles)) for tiles in by_image]

        return Loaded(preprocess, forward, (tower.size, tower.resample))

    def _run(self, network: Network, batch: Tensor) -> Sequence[Tensor]:
        return network.embed_with_layers(batch) if self.layers else [network.embed(batch)]

    def _row(self, embedding: Tensor, layers: Tensor | None = None) -> bytes:
        array = embedding.numpy()
        return array.tobytes() if layers is None else pack(array, layers.numpy())

    def _array(self, row: bytes) -> np.ndarray:
        return unpack(row)[0] if self.layers else np.frombuffer(row, np.float32)


class FeatureMaps(Backbone):
    """A backbone's last feature map in float16, as (images, channels, height, width)."""

    task = "maps"
    version = VERSIONS["maps"]
    chunk_rows = 256  # a row is 50 to 250 times as large as an embedding

    def __init__(self, model: str, **options: Any) -> None:
        options.update(layers=False, tiles=1)
        super().__init__(model, **options)

    def _run(self, network: Network, batch: Tensor) -> Sequence[Tensor]:
        return [network.feature_maps(batch).half()]

    def _row(self, embedding: Tensor, layers: Tensor | None = None) -> bytes:
        np.save(file := io.BytesIO(), embedding.half().contiguous().numpy())  # with its shape
        return file.getvalue()

    def _array(self, row: bytes) -> np.ndarray:
        return np.load(io.BytesIO(row))


def boxes(width: int, height: int, size: tuple[int, int], crop: float | None, tiles: int) -> Tensor:
    """(tiles, 4): the left, top, right and bottom of each part of an image that is seen."""
    sides = torch.tensor([width, height], dtype=torch.float64)
    if crop:
        return torch.stack(centre(sides[0], sides[1], size, crop))[None]
    return tile_boxes(sides, tile_count(width, height, tiles))


@lru_cache(1024)  # most images share their size, and torch is slow on four numbers
def _listed_boxes(*arguments: Any) -> list[Any]:
    return boxes(*arguments).tolist()


def _of_image(tiles: Tensor, *outputs: Tensor) -> list[Tensor]:
    return merged(tiles, *outputs) if len(tiles) > 1 else [output[0] for output in outputs]
