"""Compile a torch function for this CPU with OpenVINO, and run it."""

import ctypes
import io
import mmap
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from threading import RLock
from typing import IO, Any
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor, nn

from fewsight.forking import ForkSafeLock, register_at_fork
from fewsight.overrides import ignore_warnings

Run = Callable[[Tensor], Sequence[Tensor]]  # from a batch of pixels

_importing = ForkSafeLock()
# Held while OpenVINO works: two threads would get each other's outputs from a queue, and a child
# forked meanwhile would inherit OpenVINO's internal locks.
_runtime_lock = RLock()
_graphs: WeakSet[Graph] = WeakSet()


class Graph:
    """A compiled network. Each core takes its own images, so none waits for another.

    Until it is given several images at once, the cores share each: that starts and answers sooner.
    """

    def __init__(self, blob: memoryview | None, *, bf16: bool) -> None:
        """`blob` is what `export_blob` returned."""
        self.blob, self.bf16 = blob, bf16
        self.streams = 0  # how many images it works on at once; none before its first use
        self.compiled: Any = None
        self.queue: Any = None
        _graphs.add(self)

    @classmethod
    def compile(cls, module: nn.Module, run: Run, example: Tensor, *, bf16: bool) -> Graph:
        """`run` is a function of `module`'s weights, and `example` has the shape of its input."""
        with ignore_warnings(), torch.no_grad():
            exported = torch.export.export(Function(module, run).eval(), (example.float(),))
            model = import_openvino().convert_model(exported, input=list(example.shape))
            for node in model.get_ordered_ops():
                if node.get_type_name() == "Convolution":  # the first stays in fp32, as in `cast`
                    node.get_rt_info()["precise_0"] = ""
                    break
        graph, streams = cls(None, bf16=bf16), torch.get_num_threads()
        with _runtime_lock:
            graph._use(_create_core().compile_model(model, "CPU", _options(bf16, streams)), streams)
        return graph

    def export_blob(self, directory: Path) -> memoryview:
        """As large as the weights, so it is mapped from a temporary file in `directory`."""
        with suppress(OSError), TemporaryFile(dir=directory) as file:
            self.compiled.export_model(stream := _FileStream(file))
            if not stream.has_failed:
                file.flush()
                return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        self.compiled.export_model(buffer := io.BytesIO())  # `directory` is read-only or full
        # Through numpy, or the cycle collector may finalise `buffer` while it is still exported.
        return np.frombuffer(buffer.getbuffer(), np.uint8).data

    def __call__(self, pixels: Tensor) -> list[Tensor]:
        outputs: dict[int, list[Tensor]] = {}

        def keep(request: Any, number: int) -> None:
            outputs[number] = [torch.from_numpy(x.data.copy()) for x in request.output_tensors]

        pixels = pixels.float()  # augmented views are not whole numbers
        with _runtime_lock:
            self._start(1 if len(pixels) == 1 else torch.get_num_threads())
            self.queue.set_callback(keep)
            try:
                for number, part in enumerate(pixels.split(self.images)):
                    # A last part that is too short is filled up with its own images.
                    whole = np.resize(part.numpy(), (self.images, *part.shape[1:]))
                    self.queue.start_async(whole, number)
            finally:  # nor may an interrupted call leave its outputs to the next
                self.queue.wait_all()
        in_order = (outputs[number] for number in sorted(outputs))
        return [torch.cat(parts)[: len(pixels)] for parts in zip(*in_order, strict=True)]

    def _start(self, streams: int) -> None:
        if streams <= self.streams or self.blob is None:
            return
        self._unload()  # first, as each import holds a copy of the weights
        shared = import_openvino().Tensor(np.frombuffer(self.blob, np.uint8), shared_memory=True)
        self._use(_create_core().import_model(shared, "CPU", _options(self.bf16, streams)), streams)
        if isinstance(self.blob.obj, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            self.blob.obj.madvise(mmap.MADV_DONTNEED)  # inference reads the imported copy

    def _use(self, compiled: Any, streams: int) -> None:
        self.compiled, self.queue = compiled, import_openvino().AsyncInferQueue(compiled, streams)
        self.images, self.streams = compiled.input().shape[0], streams  # each takes that many

    def _unload(self) -> None:
        self.queue, self.compiled, self.streams = None, None, 0


class _FileStream(io.BytesIO):
    """Forwards to a file, since `export_model` accepts only a BytesIO."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.has_failed = file, False

    def write(self, data: Any) -> int:
        return self._forward(self.file.write, data)

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._forward(self.file.seek, offset, whence)

    def tell(self) -> int:
        return self._forward(self.file.tell)

    def _forward(self, method: Callable[..., int], *arguments: Any) -> int:
        try:
            return method(*arguments)
        except OSError:  # which a C++ stream would not propagate
            self.has_failed = True
            return 0


class Function(nn.Module):
    """A function of a module's weights, in the form that `torch.export` takes."""

    def __init__(self, module: nn.Module, run: Run) -> None:
        super().__init__()
        self.module, self.run = module, run

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.run(pixels))


@cache
def import_openvino() -> Any:
    """Importing it would send telemetry, unless it can't import its package for that."""
    name = "openvino_telemetry"
    with _importing:
        users_own = sys.modules.get(name)
        sys.modules[name] = None  # type: ignore[assignment]
        try:
            import openvino
        finally:
            del sys.modules[name]
            if users_own:
                sys.modules[name] = users_own
    return openvino


def _create_core() -> Any:
    """One for each model. A longer-lived core pools idle threads, which a forked child lacks."""
    return import_openvino().Core()


def _options(bf16: bool, streams: int) -> dict[str, Any]:
    return {
        "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "NUM_STREAMS": streams,
        "ENABLE_CPU_PINNING": False,  # two processes would pin themselves to the same cores
    }


def _unload_after_fork() -> None:
    """The child imports each graph again. Destroying the inherited one would wait for threads."""
    global _runtime_lock
    _runtime_lock = RLock()
    for graph in _graphs:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((graph.compiled, graph.queue)))  # never freed
        graph._unload()


register_at_fork(
    before=lambda: _runtime_lock.acquire(),
    after_in_parent=lambda: _runtime_lock.release(),
    after_in_child=_unload_after_fork,
)
