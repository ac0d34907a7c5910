"""Images to captions. A captioner is given pixels and nothing else."""

import gc
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from fewsight.artifacts import Meta, read_json
from fewsight.data.images import DECODING, decode
from fewsight.encoders.base import Loaded, Read
from fewsight.encoders.captioners.blip import Blip
from fewsight.encoders.captioners.smolvlm import SmolVlm
from fewsight.encoders.captioners.stock import Stock
from fewsight.encoders.openvino import Graph
from fewsight.encoders.precision import HALVES, autocast, cast, without_int8
from fewsight.encoders.runtime import ImageEncoder, fastest
from fewsight.encoders.settings import VERSIONS
from fewsight.errors import FewsightError
from fewsight.machine import wants_stock

_STOCK_SIDE = 512  # a large JPEG is decoded at twice this or more


class Captioner(ImageEncoder):
    task = "caption"
    version = VERSIONS["caption"]
    batch = 32  # decoding reads every weight once per batch, but a kill loses the batch
    cuda_batch = 256

    def __init__(
        self,
        model: str,
        *,
        revision: str,
        precision: str,
        prompt: str,
        prefix: str,
        max_tokens: int,
        size: int | None = None,
        param: str = "the captioner",
    ) -> None:
        """`prompt` is a chat model's question, and `size` the side at which BLIP sees an image."""
        self.prompt, self.prefix, self.max_tokens = prompt, prefix, max_tokens
        options = {
            "prompt": prompt,
            "prefix": prefix,
            "max_tokens": max_tokens,
            "decoding": DECODING,
        }
        super().__init__(model, revision=revision, precision=precision, param=param, **options)
        file = self.snapshot.folder / "config.json"
        self.family = read_json(file).get("model_type") if file.exists() else None
        self.size = size if self.family == "blip" else None
        self.config |= {"size": self.size} if self.size else {}

    def caption(self, keys: Sequence[str], read: Read, *, progress: bool = True) -> list[str]:
        return [row.decode() for rows in self.rows(keys, read, progress=progress) for row in rows]

    @property
    def graph_options(self) -> Meta:
        return {"size": self.size}

    def load(self) -> Loaded:
        given = self.snapshot.folder, self.prompt, self.prefix
        if self.family == "blip":
            load: Callable[[], Blip | SmolVlm] = partial(Blip, *given, self.size)
        elif self.family in ("idefics3", "smolvlm"):
            load = partial(SmolVlm, *given)
        else:
            return self._stock(Stock(*given))
        return self._stock(load()) if wants_stock() else self._fast(load)

    def _fast(self, load: Callable[[], Blip | SmolVlm]) -> Loaded:
        get_captioner = cache(load)
        tower = fastest(lambda: get_captioner().tower(), self)
        if isinstance(tower.run, Graph) and get_captioner.cache_info().currsize:
            # Compiling paged in the tower's weights. A new mapping of the file never reads them.
            get_captioner.cache_clear()
            gc.collect()
        captioner = get_captioner()
        precision = without_int8(self.precision, self.device)
        cast(captioner.decoder, precision)
        captioner.decoder.to(self.device)

        def preprocess(file: bytes) -> Tensor:
            """Bytes, a quarter the size of floats, until they are on the device."""
            return captioner.resize(decode(file, at_least=captioner.side))

        def describe(batch: list[Tensor]) -> list[str]:
            (patches,) = tower.run(torch.stack(batch))
            self.refuse_nan([patches])
            patches = patches.to(HALVES.get(precision, torch.float32))  # once, not in each layer
            with autocast(precision, self.device):
                return captioner.decode(patches, self.max_tokens)

        return Loaded(preprocess, partial(_as_rows, describe))

    def _stock(self, captioner: Stock) -> Loaded:
        if self.precision == "int8":
            raise FewsightError("stock `generate` has no int8. Set caption.precision to auto")
        captioner.model.to(self.device)
        captioner.try_out()
        cast(captioner.model, self.precision)

        def describe(batch: list[Any]) -> list[str]:
            with autocast(self.precision, self.device):
                return captioner.generate(batch, self.max_tokens)

        return Loaded(partial(decode, at_least=_STOCK_SIDE), partial(_as_rows, describe))


def _as_rows(describe: Callable[[list[Any]], list[str]], batch: list[Any]) -> list[bytes]:
    # A batch of one takes other kernels, whose rounding can change a caption.
    captions = describe(batch * 2 if len(batch) == 1 else batch)[: len(batch)]
    return [" ".join(caption.split()).encode() for caption in captions]
