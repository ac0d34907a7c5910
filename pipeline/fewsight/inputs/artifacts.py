"""Load what a method reads from the pipeline's artifacts, and nothing else."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from fewsight.artifacts import Meta, Weights, read_weights
from fewsight.data.dataset import Dataset, Split
from fewsight.data.embeddings import read_config, read_embeddings, read_tokens
from fewsight.inputs.consistency import refuse_mixed
from fewsight.inputs.rows import HalfPrecision, Lazy, OnDisk, Ragged
from fewsight.inputs.table import LAYERS, NETWORK_LOADER, TEXT, Artifact, is_by_product
from fewsight.methods.base import Pool, Rows, Source

if TYPE_CHECKING:
    from fewsight.encoders.network import Network

PIXEL_BYTES = 2**31  # of one split; more stay on disk

_REMEDY = (
    "Give that model one commit as its `revision` in params.yaml, and run `dvc repro`; "
    "or run `dvc repro -f` to make everything again."
)


class Loader:
    """The artifacts in `reads`, which holds each name's kind and variant."""

    def __init__(
        self,
        root: Path,
        reads: Mapping[str, Sequence[str]],
        source: str,
        device: torch.device,
        backbones: Mapping[str, Meta] | None = None,
    ) -> None:
        """`backbones` has the settings of each that is read as a network."""
        self.backbones = backbones or {}
        self.root, self.source_name, self.device = root, source, device
        self.reads = {name: Artifact(*artifact) for name, artifact in reads.items()}
        self._datasets: dict[str, Dataset] = {}

    def dataset(self, name: str) -> Dataset:
        if name not in self._datasets:
            self._datasets[name] = Dataset(self.root / "prepare" / name)
        return self._datasets[name]

    def source(self, size: int = 0) -> Source:
        """What is known before an episode. `size` is that of the `pixels` view."""
        if "source" not in self.reads:
            return Source(trained=self.trained)
        present = {c.split for c in self.dataset(self.source_name).classes}
        base, val = (
            self.pool(self.source_name, split, size) if split in present else None
            for split in ("base", "val")
        )
        return Source(base, val, self.trained)

    def pool(self, dataset: str, split: str, size: int = 0) -> Pool:
        self.encoders(dataset)  # which refuses mixed ones
        images, names = self.dataset(dataset).split(split), None
        if "names" in self.reads:
            class_ids = [c.id for c in images.classes]
            names = self._tensor(read_embeddings(self._folder("names", dataset), class_ids))
        views = {name: self._view(name, dataset, images, size) for name in self.reads}
        present = {name: view for name, view in views.items() if view is not None}
        return Pool(present, self._tensor(images.labels), names, self.networks, images.groups)

    @cached_property
    def trained(self) -> dict[str, Weights]:
        return {
            name: read_weights(self._folder(name, "") / "weights.safetensors", self.device)
            for name, artifact in self.reads.items()
            if artifact.trained
        }

    @cached_property
    def networks(self) -> dict[str, Network]:
        found = {}
        for name, block in self.backbones.items():
            backbone = import_module(NETWORK_LOADER).Backbone(
                **block, param=f"{self.reads[name].model}.model"
            )
            found[name] = backbone.network()
            found[name].module.requires_grad_(False).to(self.device)
        return found

    def encoders(self, dataset: str) -> dict[str, Meta]:
        """The config of each encoder behind what is read, once it is certain that they agree."""
        configs = self._configs(dataset)
        others = {name: weights.get("encoders", {}) for name, weights in self.trained.items()}
        if "source" in self.reads and dataset != self.source_name:
            others[f"those of {self.source_name}"] = self._configs(self.source_name)
        for other, theirs in others.items():
            for name, config in theirs.items():
                what = f"The '{name}' embeddings of {dataset} and {other}"
                refuse_mixed(configs.setdefault(name, config), config, what, _REMEDY)
        if {"clip", "names"} <= self.reads.keys():
            images, names = (
                {key: configs[name][key] for key in ("model", "revision")}
                for name in ("clip", "names")
            )
            refuse_mixed(images, names, "CLIP's pictures and names", _REMEDY)
        if {"augmented", "main"} <= self.reads.keys():
            first = read_config(self._folder("augmented", dataset) / "1")
            refuse_mixed(first, configs["main"], "The augmented and plain features", _REMEDY)
        return configs

    def _configs(self, dataset: str) -> dict[str, Meta]:
        return {
            name: read_config(self._folder(name, dataset))
            for name, artifact in self.reads.items()
            if artifact.model and not is_by_product(name)
        }

    def _view(self, name: str, dataset: str, images: Split, size: int) -> Rows | None:
        """None for an input that is no view of these images."""
        kind, folder = self.reads[name].kind, self._folder(name, dataset)
        if name == "tokens":
            path = folder / "tokens.npz"  # written only with `encode_captions.tokens`
            return (
                Ragged(*map(self._tensor, read_tokens(path, images.ids))) if path.exists() else None
            )
        if name.endswith(LAYERS):
            folder /= "layers"
            kept = folder.exists()
            return Lazy(lambda: self._tensor(read_embeddings(folder, images.ids))) if kept else None
        if name in self.networks:
            network, crop = self.networks[name], self.backbones[name]["crop"]
            return self._pixels(dataset, images, network.size, crop, network.resample)
        if kind in ("features", "captions"):
            return self._tensor(read_embeddings(folder, images.ids))
        if kind == "maps":
            return HalfPrecision(self._tensor(read_embeddings(folder, images.ids)))
        if kind == "augmented" and images.classes[0].split == "base":
            views = [read_embeddings(view, images.ids) for view in sorted(folder.glob("[0-9]*"))]
            return self._tensor(np.stack(views, 1))
        return self._pixels(dataset, images, (size, size)) if kind == "pixels" else None

    def _pixels(self, dataset: str, images: Split, size: tuple[int, int], *form: Any) -> Rows:
        if len(images.rows) * 3 * math.prod(size) > PIXEL_BYTES:
            return OnDisk(self.dataset(dataset), images.rows, size, *form)
        return self._tensor(self.dataset(dataset).pixels(images.rows, size, *form))

    def _folder(self, name: str, dataset: str) -> Path:
        artifact = self.reads[name]
        folder = self.root / artifact.folder(dataset)
        # Format 1 had one bank, enhancer and text encoder, and so no folder for each.
        unnamed = artifact.variant in ("main", TEXT) and artifact.kind not in ("features", "maps")
        return folder.parent if unnamed and not folder.exists() else folder

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)
