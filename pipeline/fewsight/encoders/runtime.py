"""Run an image network as fast as this machine can: on a CPU, as a graph that is compiled once.

The graph is kept in the cache folder, so later runs need not even import the network's library.
"""

import gc
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from fewsight.artifacts import Meta
from fewsight.encoders.base import Encoder
from fewsight.encoders.graph_file import GraphFile
from fewsight.encoders.int8 import in_int8
from fewsight.encoders.openvino import Graph, Run
from fewsight.encoders.precision import autocast, cast, without_int8
from fewsight.errors import FewsightError, note
from fewsight.machine import has_bf16, wants_stock

SMALL_BYTES = 16 * 2**20  # a smaller model is quick on torch, and compiling it would not pay
_AREA = 224**2  # of the images that a core takes at a time: smaller ones go together
_LEAST_COSINE = 0.97  # between a graph's output and torch's


class Tower(NamedTuple):
    """A network from pixels, (images, 3, height, width) from 0 to 255, to tensors."""

    run: Run
    size: tuple[int, int]  # height, width
    resample: int


Load = Callable[[], tuple[nn.Module, Tower]]  # in fp32, with the module that holds its weights


class Int8CompileError(FewsightError):
    """torch has no int8 path, and its float rows must not be stored under an int8 config."""


class ImageEncoder(Encoder):
    """An encoder whose image network `fastest` runs."""

    @property
    @abstractmethod
    def graph_options(self) -> Meta:
        """What decides the graph, besides the model and its precision."""

    def confirm_precision(self) -> None:
        if self.precision != "int8":
            return
        file = GraphFile(self.config, self.graph_options)
        if file.has_graph() or (not file.is_refused() and self._can_load_int8()):
            return
        self.config["precision"] = self.precision = without_int8(self.precision, self.device)
        del self.config["quantiser"]

    def _can_load_int8(self) -> bool:
        try:
            self.loaded  # noqa: B018
        except FewsightError as error:
            if not isinstance(error.__cause__, Int8CompileError):
                raise
            fallback = without_int8(self.precision, self.device)
            note(f"'{self.model}' runs in {fallback}, as {error.__cause__}.")
            return False
        return True


def fastest(load: Load, encoder: ImageEncoder) -> Tower:
    """The network on the encoder's device and in its precision."""
    if not _wants_graph(encoder):
        return _on_torch(*load(), encoder)
    file, bf16 = GraphFile(encoder.config, encoder.graph_options), _has_bf16_parts(encoder)
    if saved := file.read_graph():
        return Tower(Graph(saved["graph"], bf16=bf16), tuple(saved["size"]), saved["resample"])
    int8 = encoder.precision == "int8"
    if not int8 and file.is_refused():
        return _on_torch(*load(), encoder)
    module, tower = load()
    try:
        blob = _compile(module, tower, int8=int8, bf16=bf16).export_blob(file.path.parent)
    except Exception as error:  # torch and OpenVINO have many exceptions of their own
        reason = str(error).strip().rpartition("\n")[2][:200]
        if not (isinstance(error, MemoryError | OSError) or "alloc" in reason):  # those may pass
            file.write_refusal()
        if int8:
            raise Int8CompileError(f"it can't be compiled in int8 ({reason})") from error
        note(f"'{encoder.model}' can't be compiled ({reason}). It runs on torch, more slowly.")
        return _on_torch(module, tower, encoder)
    tower = tower._replace(run=Graph(blob, bf16=bf16))
    del module
    gc.collect()  # the export leaves the weights in reference cycles
    file.write_graph(blob, tower.size, tower.resample)
    return tower


def _on_torch(module: nn.Module, tower: Tower, encoder: Encoder) -> Tower:
    device, precision = encoder.device, encoder.precision
    cast(module, precision)
    module.to(device)

    def run(pixels: Tensor) -> Sequence[Tensor]:
        # On a CPU, the activations of more than a few images fall out of the cache.
        few = max(1, 8 * _AREA // pixels[0, 0].numel())
        size = few if device.type == "cpu" else encoder.at_once
        with autocast(precision, device):
            parts = [tower.run(part.to(device)) for part in pixels.split(size)]
        return [torch.cat(output) for output in zip(*parts, strict=True)]

    return tower._replace(run=run)


@torch.no_grad()
def _compile(module: nn.Module, tower: Tower, *, int8: bool, bf16: bool) -> Graph:
    patterns = _patterns(tower.size)[1:] if int8 else _patterns(tower.size)[:1]
    example = patterns[:1].repeat(max(1, _AREA // patterns[0, 0].numel()), 1, 1, 1)
    on_torch = cache(tower.run)  # so that one pass calibrates int8, and checks the graph
    with in_int8(module, on_torch, patterns) if int8 else nullcontext():
        graph = Graph.compile(module, tower.run, example, bf16=bf16)
    for ours, stock in zip(graph(patterns[:2]), on_torch(patterns), strict=True):
        cosine = torch.cosine_similarity(
            ours.flatten(1).float(), stock[:2].flatten(1).float()
        ).min()
        if not cosine >= _LEAST_COSINE:
            raise FewsightError(f"its output is only at cosine {float(cosine):.2f} to torch's")
    return graph


def _patterns(size: tuple[int, int]) -> Tensor:
    """Five images of noise, from smooth clouds to sharp grain. Photographs calibrate no better."""
    generator, images = torch.Generator().manual_seed(0), []
    for smoothness, contrast in [(0.7, 1), (0.3, 0.8), (1.2, 0.8), (0.4, 8), (1.0, 8)]:
        octaves = (
            interpolate(torch.randn(1, 4, side, side, generator=generator), size, mode="bicubic")
            / side**smoothness
            for side in (2, 4, 8, 16, 32, 64, 128)
        )
        grey, colour = torch.cat(list(octaves)).sum(0).split([1, 3])
        image = grey + colour / 2
        images.append(255 * (contrast * image / image.std()).sigmoid())
    return torch.stack(images).byte()


def _wants_graph(encoder: Encoder) -> bool:
    if encoder.device.type != "cpu" or encoder.precision == "fp16":
        return False
    folder = encoder.snapshot.folder
    size = sum(file.stat().st_size for file in (folder.iterdir() if folder.is_dir() else [folder]))
    return encoder.precision == "int8" or (size > SMALL_BYTES and not wants_stock())


def _has_bf16_parts(encoder: Encoder) -> bool:
    """In int8, attention and the steps between the layers are in bf16 where that is native."""
    return encoder.precision != "fp32" and has_bf16(encoder.device)
