"""A compiled graph in the cache directory, or the record that its model can't be compiled."""

import json
import mmap
import os
from contextlib import suppress
from importlib.metadata import version

import torch

from fewsight.artifacts import Meta, Weights, read_weights, write_weights
from fewsight.cache.directory import create_cache_directory, share_cache_file
from fewsight.data.dataset import content_key
from fewsight.encoders.openvino import import_openvino
from fewsight.errors import FewsightError, note
from fewsight.machine import cache_dir

VERSION = 1  # raise it when a change to the code changes any graph
_MAX_REFUSAL_BYTES = 1024  # any graph is larger


class GraphFile:
    def __init__(self, config: Meta, options: Meta) -> None:
        """A graph suits one kind of CPU, and the cache directory may be shared by several."""
        model = [config[key] for key in ("task", "version", "model", "revision", "precision")]
        model.append(config.get("quantiser"))
        machine = [import_openvino().__version__, dict(torch.cpu.get_capabilities())]
        name = content_key(json.dumps([VERSION, model, options, machine], sort_keys=True).encode())
        self.path = cache_dir() / "graphs" / f"{name}.safetensors"
        with suppress(OSError):  # `_write` reports it
            create_cache_directory(self.path.parent)

    def has_graph(self) -> bool:
        return os.path.isfile(self.path) and self.path.stat().st_size > _MAX_REFUSAL_BYTES

    def is_refused(self) -> bool:
        return not self.has_graph() and self._read().get("refused_by") == _get_library_versions()

    def read_graph(self) -> Weights:
        """`graph`, `size` and `resample`, or nothing if the file is missing or damaged."""
        with suppress(OSError), self.path.open("rb") as file:
            if "graph" in (saved := self._read()):
                with suppress(OSError):
                    os.utime(self.path)  # its last use, for pruning
                # Mapped, so that its pages can be released. A file's only tensor is at its end.
                mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
                if os.path.samestat(os.fstat(file.fileno()), self.path.stat()):  # not replaced
                    return saved | {"graph": memoryview(mapping)[-len(saved["graph"]) :]}
                return saved | {"graph": saved["graph"].numpy().data}
        return {}

    def write_graph(self, blob: memoryview, size: tuple[int, int], resample: int) -> None:
        graph = torch.frombuffer(blob, dtype=torch.uint8)
        self._write({"graph": graph, "size": size, "resample": resample})

    def write_refusal(self) -> None:
        self._write({"refused_by": _get_library_versions()})

    def _read(self) -> Weights:
        try:
            return read_weights(self.path, memory_map=True)
        except FewsightError:  # missing or damaged
            return {}

    def _write(self, content: Weights) -> None:
        try:
            with share_cache_file(self.path):
                write_weights(self.path, content)
        except OSError as error:
            note(f"Can't keep the compiled model ({error}), so each run compiles it again.")


def _get_library_versions() -> list[str]:
    """Other versions of these may compile what these could not."""
    return [version(name) for name in ("torch", "transformers", "timm")]
