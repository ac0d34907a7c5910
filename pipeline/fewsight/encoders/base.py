"""What every frozen model has in common: it runs only on inputs that the store lacks."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch

from fewsight.artifacts import Meta
from fewsight.cache.leases import Lease
from fewsight.encoders.cluster import encode_on_cluster
from fewsight.encoders.hub import snapshot
from fewsight.encoders.loading import isolate_loading
from fewsight.encoders.precision import resolve_precision
from fewsight.encoders.settings import VERSIONS
from fewsight.encoders.store import Store
from fewsight.errors import FewsightError
from fewsight.machine import count, find_device, is_out_of_memory, ray_address
from fewsight.parallel import batches, threaded
from fewsight.progress import ProgressBar

SAVE_SECONDS = 15  # with one batch, the most work that a kill can lose
SEGMENT_ROWS = 4096
SEGMENT_BYTES = 32 * 2**20  # token-level rows are large
REFILLS = 5

Read = Callable[[Sequence[int]], Iterable[Any]]  # the inputs at some positions
Encoded = Iterator[tuple[Sequence[int], list[bytes]]]  # whole batches: their positions and rows


class Loaded(NamedTuple):
    preprocess: Callable[[Any], Any]  # one input; runs on threads
    forward: Callable[[list[Any]], list[bytes]]  # a batch of those, to rows of the store
    form: Any = None  # of a backbone's input: its size, and the filter that resizes to it


class Encoder(ABC):
    """A frozen model, by hub name or folder. It is loaded only when there is work for it."""

    task: str  # for the progress bar and the config
    version: int  # of the code that makes its outputs
    batch: int
    cuda_batch: int
    chunk_rows = SEGMENT_ROWS  # that `rows` gives at a time
    at_once = 64  # the most that a GPU is given: a batch's size, halved whenever memory runs out
    # Whether its rows are protected from eviction for as long as it exists, as a stage needs.
    holds_lease = True
    min_lasting_request_size = 0  # the rows of a request with fewer inputs are stored as `recent`

    def __init__(
        self, model: str, *, revision: str, precision: str, param: str, **options: Any
    ) -> None:
        """`param` is the setting that named the model, for messages."""
        self.model, self.param, self.device = model, param, find_device()
        self.snapshot = snapshot(model, revision, param)
        self.precision = resolve_precision(precision, self.device, self.snapshot.name)
        self.config: Meta = {
            "task": self.task,
            "version": self.version,
            "model": self.snapshot.name,
            "revision": self.snapshot.revision,
            "precision": self.precision,
            **options,
        }
        if self.precision == "int8":
            self.config["quantiser"] = VERSIONS["int8"]

    @abstractmethod
    def load(self) -> Loaded: ...

    @cached_property
    def loaded(self) -> Loaded:
        try:
            with isolate_loading():
                return self.load()
        except Exception as error:  # each library has its own exceptions for a bad checkpoint
            raise FewsightError(
                f"Can't load '{self.model}': {str(error).rstrip('.')}. Change {self.param}."
            ) from error

    def confirm_precision(self) -> None:  # noqa: B027
        """Change `precision` and `config` if the model can't run in int8. It may load the model."""

    @cached_property
    def store(self) -> Store:
        self.confirm_precision()
        self._lease = Lease() if self.holds_lease else None
        return Store(self.config)

    def __getstate__(self) -> dict[str, Any]:
        """What a worker on another machine is sent: it loads its own model, and has no store."""
        local_names = ("loaded", "store", "_lease")
        return {name: x for name, x in vars(self).items() if name not in local_names}

    def batch_size(self, *, cuda: bool) -> int:
        return count("FEWSIGHT_BATCH_SIZE", self.cuda_batch if cuda else self.batch)

    def rows(
        self, keys: Sequence[str], read: Read, *, progress: bool = True
    ) -> Iterator[list[bytes]]:
        """The row of each key, in order, in chunks. `read` gives the inputs at positions."""

        def stored(chunk: list[str]) -> list[bytes]:
            for _ in range(REFILLS):
                if (rows := self.store.get(chunk)) is not None:
                    return rows
                self.fill(keys, read, progress)  # some were pruned or damaged meanwhile
            raise FewsightError(
                f"The store at {self.store.folder} keeps losing what is written to it. "
                "Set FEWSIGHT_CACHE_DIR to another folder."
            )

        self.fill(keys, read, progress)
        return map(stored, batches(keys, self.chunk_rows))

    def encode(self, positions: Sequence[int], read: Read, size: int) -> Encoded:
        """Run the model in this process, in batches of `size`."""
        self.at_once = size
        prepared = threaded(self.loaded.preprocess, read(positions), ahead=size)
        outputs = map(self._forward, batches(prepared, size))
        return zip(batches(positions, size), outputs, strict=True)

    def fill(self, keys: Sequence[str], read: Read, progress: bool, request_size: int = 0) -> None:
        """Encode and store what the store lacks. `keys` may be part of `request_size` inputs."""
        if not (positions := self._missing(keys)):
            return
        if address := ray_address():
            encoded = encode_on_cluster(address, self, positions, read)
        else:
            encoded = self.encode(positions, read, self.batch_size(cuda=self.device.type == "cuda"))
        recent = max(request_size, len(keys)) < self.min_lasting_request_size
        done: dict[str, bytes] = {}
        size, saved = 0, time.monotonic()
        try:
            with ProgressBar(
                total=len(positions), desc=self.task, disable=not progress, delay=1
            ) as bar:
                for batch, rows in encoded:
                    # Saved in whole batches, so a resumed run forms the same batches.
                    done.update(zip((keys[position] for position in batch), rows, strict=True))
                    size += sum(map(len, rows))
                    bar.update(len(rows))
                    full = len(done) >= SEGMENT_ROWS or size >= SEGMENT_BYTES
                    if full or time.monotonic() - saved > SAVE_SECONDS:
                        self.store.add(done, recent=recent)
                        done, size, saved = {}, 0, time.monotonic()
        finally:
            self.store.add(done, recent=recent)

    def fill_from(self, inputs: Mapping[str, Any], request_size: int) -> None:
        """The same, for inputs that are at hand, by their keys."""
        keys = list(inputs)
        self.fill(keys, lambda positions: (inputs[keys[n]] for n in positions), False, request_size)

    def _missing(self, keys: Sequence[str]) -> list[int]:
        """The first position of each key that the store lacks."""
        first: dict[str, int] = {}
        missing = self.store.find_missing(keys)
        for position, key in enumerate(keys):
            if key in missing:
                first.setdefault(key, position)
        return list(first.values())

    @torch.inference_mode()
    def _forward(self, batch: list[Any]) -> list[bytes]:
        rows: list[bytes] = []
        while rest := batch[len(rows) :]:
            try:
                rows += self.loaded.forward(rest[: self.at_once])
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if self.at_once == 1:
                    raise FewsightError(
                        f"'{self.model}' does not fit on {self.device}. "
                        f"Set FEWSIGHT_DEVICE=cpu, or change {self.param}."
                    ) from None
                self.at_once //= 2
        return rows

    def as_rows(self, embeddings: Iterable[torch.Tensor]) -> list[bytes]:
        """Embeddings as float32 rows of the store."""
        arrays = [embedding.float() for embedding in embeddings]
        self.refuse_nan(arrays)
        return [array.numpy().tobytes() for array in arrays]

    def refuse_nan(self, outputs: Iterable[torch.Tensor]) -> None:
        """The store must never hold one."""
        if not all(output.isfinite().all() for output in outputs):
            raise FewsightError(
                f"'{self.model}' gave NaN or infinite outputs in {self.precision}. "
                f"Set its precision to fp32, or change {self.param}."
            )
