"""Load what a method reads straight from images, with the pipeline's encoders and its store."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from fewsight.artifacts import Meta
from fewsight.cache.leases import Lease
from fewsight.data.images import decode, pixels
from fewsight.data.inspection import attempt, check_images
from fewsight.data.source import ImageFile
from fewsight.encoders.backbone import Backbone, FeatureMaps
from fewsight.encoders.captioner import Captioner
from fewsight.encoders.hub import announce_downloads, snapshot_for_offline
from fewsight.encoders.precision import nearest_precision
from fewsight.encoders.text import TextEncoder
from fewsight.errors import note
from fewsight.inputs.consistency import refuse_mixed
from fewsight.inputs.table import LAYERS, kind_of
from fewsight.machine import find_device, ray_address
from fewsight.parallel import batches, threaded
from fewsight.progress import ProgressBar

MIN_LASTING_REQUEST_SIZE = 32  # fewer images, such as camera frames, rarely come again
_TOKENS = 76  # the most that a caption has, so that any two batches can be joined
_ENCODERS: dict[str, Any] = {
    "features": Backbone,
    "maps": FeatureMaps,
    "captioner": Captioner,
    "captions": TextEncoder,
    "names": TextEncoder,
}
_FORMAT_1_VERSIONS = {"features": 1, "caption": 2, "text": 2}  # its model files don't record them


def make_encoder(name: str, options: Meta, param: str) -> Any:
    """The encoder of the view `name`. `param` is the setting to change if it can't be loaded."""
    own = {k: v for k, v in options.items() if k not in ("templates", "version")}
    own["precision"] = nearest_precision(own["precision"], find_device())
    encoder = _ENCODERS[kind_of(name)](**own, param=param)
    encoder.confirm_precision()  # a model file records it before any image is encoded
    return encoder


def chunk_size() -> int:
    """The store keeps each chunk's embeddings, so a run that is stopped loses one at most."""
    if ray_address():
        return 16384  # workers start anew for each chunk, and the store fills as they go
    return 64 if find_device().type == "cpu" else 1024


class Embedder:
    def __init__(self, options: dict[str, Meta]) -> None:
        """`options` has each view's encoder. `names` adds its templates; `pixels` is a size."""
        self.options = options
        self._encoders: dict[str, Any] = {}

    def check(self, images: Sequence[ImageFile]) -> list[tuple[str, str]]:
        """As `check_images`, but the one decoding of each image also feeds the backbones."""
        for encoder in list(self._encoders.values()):
            encoder.store.trim_unsaved()  # a prediction starts here
        if not self.backbones or ray_address():
            return list(check_images(images))
        found = list(check_images(images, decoded=False))
        with Lease():
            faults = self._fill({key: x for (key, _), x in zip(found, images, strict=True) if key})
        return [("", faults[key]) if key in faults else (key, fault) for key, fault in found]

    def views(
        self, images: Sequence[ImageFile], keys: Sequence[str], *, progress: bool
    ) -> dict[str, Tensor]:
        with Lease():
            return self._read_views(images, keys, progress)

    def _read_views(
        self, images: Sequence[ImageFile], keys: Sequence[str], progress: bool
    ) -> dict[str, Tensor]:
        def read(positions: Sequence[int]) -> Iterator[bytes]:
            return (images[position].read() for position in positions)

        if not ray_address():
            self._fill(dict(zip(keys, images, strict=True)), progress)
        views = {}
        for name, backbone in self.backbones.items():
            chunks = backbone.embed(keys, read, progress=progress)
            views[name] = torch.from_numpy(np.concatenate(list(chunks))).float()
            if backbone.layers:
                chunks = backbone.embed_layers(keys, read)
                views[name + LAYERS] = torch.from_numpy(np.concatenate(list(chunks)))
        if "pixels" in self.options:
            size = self.options["pixels"]["size"]
            arrays = [pixels(image.read(), (size, size)) for image in images]
            views["pixels"] = torch.from_numpy(np.stack(arrays))
        if "captions" in self.options:
            captions = self._encoder("captioner").caption(keys, read, progress=progress)
            text = self._encoder("captions")
            rows = [torch.tensor(r) for r in text.embed(captions, progress=progress)]
            views["captions"] = torch.stack([r[0] for r in rows])
            if text.tokens:
                tokens = pad_sequence([r[1:] for r in rows], batch_first=True)
                views["tokens"] = pad(tokens, (0, 0, 0, _TOKENS - tokens.shape[1]))
        return views

    def names(self, names: Sequence[str]) -> Tensor:
        templates = self.options["names"]["templates"]
        with Lease():
            return torch.from_numpy(self._encoder("names").embed_names(names, templates))

    def download(self) -> None:
        """Fetch every encoder, and load it once, which compiles it for this machine."""
        models = {name: own for name, own in self.options.items() if "model" in own}
        announce_downloads(models.values())
        for name, own in models.items():
            found = snapshot_for_offline(own["model"], own["revision"], f"the {name} model")
            self.load(name)
            note(f"{name}: {found.name} at {found.revision[:10]}")

    def load(self, *views: str) -> None:
        """Now, and not when they first have work."""
        for name in views:
            self._encoder(name).loaded  # noqa: B018

    @property
    def backbones(self) -> dict[str, Backbone]:
        names = (name for name in self.options if kind_of(name) in ("features", "maps"))
        return {name: self._encoder(name) for name in names}

    def _fill(self, images: dict[str, ImageFile], progress: bool = False) -> dict[str, str]:
        """Encode what any backbone lacks, decoding each image once. Gives the faults, by key."""
        lacking = {x: x.store.find_missing(images) for x in self.backbones.values()}
        lacking = {backbone: keys for backbone, keys in lacking.items() if keys and backbone.loaded}
        missing = [key for key in images if any(key in keys for keys in lacking.values())]

        def prepare(key: str) -> dict[Backbone, np.ndarray]:
            decoded = cache(partial(decode, images[key].read()))
            return {x: x.prepare(decoded) for x, keys in lacking.items() if key in keys}

        faults: dict[str, str] = {}
        size = chunk_size()
        prepared = threaded(lambda k: (k, *attempt(images[k], partial(prepare, k))), missing, size)
        with ProgressBar(total=len(missing), desc="features", disable=not progress, delay=1) as bar:
            for chunk in batches(prepared, size):
                faults |= {key: fault for key, _, fault in chunk if fault}
                for backbone in lacking:
                    own = {key: x[backbone] for key, x, _ in chunk if x and backbone in x}
                    backbone.fill_from(own, len(images))
                bar.update(len(chunk))
        return faults

    def _encoder(self, name: str) -> Any:
        if name not in self._encoders:
            options = self.options[name]
            if "version" not in options and kind_of(name) == "features":
                options = options | {"as_processor": False}  # as format 1 fed its examples
            encoder = make_encoder(name, options, f"the {name} model, and fit again")
            version = options.get("version") or _FORMAT_1_VERSIONS[encoder.task]
            refuse_mixed(
                {"revision": options["revision"], "version": version},
                {"revision": encoder.snapshot.revision, "version": encoder.version},
                "The model's examples and new pictures would",
                f"If the files of {options['model']} have changed, put the old ones back. "
                "Otherwise fit again.",
            )
            encoder.holds_lease = False  # it may live for months, so each call takes its own
            if name != "names":
                encoder.min_lasting_request_size = MIN_LASTING_REQUEST_SIZE
            self._encoders[name] = encoder
        return self._encoders[name]
