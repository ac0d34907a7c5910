"""Run an encoder on a Ray cluster whose workers share no disk with this process, the driver.

Ray Data hands block numbers to a pool of workers. It can't stream from a driver, so the blocks'
inputs go through a mailbox, which the driver keeps only a few blocks ahead of the results.
"""

import asyncio
import logging
import os
import socket
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import torch

from fewsight.errors import FewsightError, note
from fewsight.machine import find_device
from fewsight.overrides import (
    ignore_warnings,
    override_attribute,
    override_environment,
    override_log_level,
)
from fewsight.parallel import batches

if TYPE_CHECKING:
    from fewsight.encoders.base import Encoded, Encoder, Read

BLOCK_BATCHES = 4  # enough for a worker to decode one batch while it runs another
IN_FLIGHT = 2  # blocks at each worker
WORKER_CPUS = 4  # without a GPU; several narrow workers use a large machine better than a wide one
PIECE_BYTES = 64 * 2**20  # of a model's file
ATTEMPTS = 3  # in a row that bring no result
_RAY_DEFAULTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_gcs_server_port_wait_time_s": "1",  # tries: Ray's 20 take minutes
}

Files = list[tuple[str, Any]]  # a model's files in pieces: the file's path, and a Ray reference


class Pool(NamedTuple):
    workers: int
    cpus: int  # of each
    gpus: int


def plan_pool(nodes: Sequence[Mapping[str, float]], precision: str) -> Pool:
    """One worker per GPU, or else per few cores, given each node's resources."""
    if with_gpus := [node for node in nodes if node.get("GPU")]:
        if precision != "int8":
            cpus = min(int(node.get("CPU", 0) // node["GPU"]) for node in with_gpus)
            return Pool(sum(int(node["GPU"]) for node in with_gpus), cpus, 1)
        note("int8 runs only on CPUs. Set the precision to bf16 to use the cluster's GPUs.")
    if not (cores := [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]):
        raise FewsightError("The Ray cluster has no CPUs. Add a node, or unset FEWSIGHT_RAY.")
    cpus = min(WORKER_CPUS, *cores)
    return Pool(sum(count // cpus for count in cores), cpus, 0)


def encode_on_cluster(
    address: str, encoder: Encoder, positions: Sequence[int], read: Read
) -> Encoded:
    """What `Encoder.encode` gives, in any order.

    When a worker dies, the work that is left goes to a new pool on the nodes that are left. Ray's
    own retries would wait for ever for a lost node, and repeat a crash for ever.
    """
    with _set_ray_defaults(), _connected(address):
        import ray

        files, failures = _send(encoder.snapshot.folder), 0
        while positions:
            done: set[int] = set()
            try:
                for block, rows in _attempt(encoder, files, positions, read):
                    done.update(block)
                    yield block, rows
            except ray.exceptions.RayError as error:
                failures = 0 if done else failures + 1
                if failures == ATTEMPTS:
                    raise FewsightError(
                        f"Ray's workers failed {ATTEMPTS} times in a row. Check that each node has "
                        "fewsight's dependencies and enough memory, or unset FEWSIGHT_RAY. "
                        f"The last failure:\n{error}"
                    ) from error
                note("A Ray worker failed. Starting the workers again, for the rows that are left.")
            positions = [position for position in positions if position not in done]


@contextmanager
def _set_ray_defaults() -> Iterator[None]:
    with ExitStack() as stack:
        for name, default in _RAY_DEFAULTS.items():
            stack.enter_context(override_environment(name, os.environ.get(name, default)))
        yield


@contextmanager
def _connected(address: str) -> Iterator[None]:
    try:
        import ray.data
    except ImportError as error:
        raise FewsightError(
            f"FEWSIGHT_RAY is set, but Ray Data is missing ({error}). "
            "Install fewsight with its extra `ray`, or unset FEWSIGHT_RAY."
        ) from error
    # The workers run this very code, whichever fewsight they have, if any.
    library = {"py_modules": [str(Path(__file__).resolve().parents[1])]}
    try:
        if address != "auto":  # even one try takes Ray most of a minute
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        connection = ray.init(address, runtime_env=library, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise FewsightError(
            f"Can't join the Ray cluster at FEWSIGHT_RAY={address} ({str(error).rstrip('.')}). "
            "Run `ray start` on this machine, as its head or as a node, or unset FEWSIGHT_RAY."
        ) from error
    with (
        connection,
        override_attribute(ray.data.DataContext.get_current(), "enable_progress_bars", False),
        override_log_level(logging.CRITICAL, "ray.data"),  # its faults reach us as errors
        ignore_warnings(message="`ray_remote_args` is deprecated"),  # for max_restarts
    ):
        yield


def _attempt(encoder: Encoder, files: Files, positions: Sequence[int], read: Read) -> Encoded:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    pool = plan_pool([n["Resources"] for n in ray.nodes() if n["Alive"]], encoder.precision)
    size = encoder.batch_size(cuda=pool.gpus > 0)
    blocks = list(batches(positions, size * BLOCK_BATCHES))
    inputs = enumerate(batches(read(positions), size * BLOCK_BATCHES))
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    mailbox = ray.remote(_mailbox()).options(num_cpus=0, scheduling_strategy=here).remote()

    def post(count: int) -> None:
        for number, block in islice(inputs, count):
            # In a list, Ray passes the reference on, and leaves the data in its object store.
            ray.get(mailbox.put.remote(number, [ray.put(block)]))

    workers = min(pool.workers, len(blocks))
    numbers = ray.data.from_items(list(range(len(blocks))), override_num_blocks=len(blocks))
    results: Any = numbers.map_batches(
        _Worker,
        fn_constructor_args=(encoder, files, mailbox, size, pool.gpus > 0),
        batch_size=1,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(
            min_size=1,  # another job may hold the rest of the cluster
            initial_size=workers,
            max_size=workers,
            max_tasks_in_flight_per_actor=IN_FLIGHT,
        ),
        num_cpus=pool.cpus,
        num_gpus=pool.gpus,
        max_restarts=0,
    )
    try:
        post(workers * (IN_FLIGHT + 1))
        for table in results.iter_batches(
            batch_size=None, batch_format="pyarrow", prefetch_batches=0
        ):
            for result in table.to_pylist():
                if result["fault"]:
                    raise FewsightError(result["fault"])
                yield blocks[result["block"]], result["rows"]
                post(1)
    finally:
        ray.kill(mailbox)


def _send(model: Path) -> Files:
    """Put a model's folder, or its one file, in Ray's object store."""
    import ray

    files: Files = []
    for path in sorted(model.rglob("*")) if model.is_dir() else [model]:
        name = path.relative_to(model.parent)
        if path.is_file() and not any(part.startswith(".") for part in name.parts[1:]):
            with path.open("rb") as file:
                for _ in range(path.stat().st_size // PIECE_BYTES + 1):
                    files.append((name.as_posix(), ray.put(file.read(PIECE_BYTES))))
    return files


def _mailbox() -> Any:
    class Mailbox:  # local, so that Ray sends it by value and its process never imports torch
        def __init__(self) -> None:
            self.slots: dict[int, asyncio.Queue[Any]] = defaultdict(asyncio.Queue)

        async def put(self, number: int, letter: Any) -> None:
            self.slots[number].put_nowait(letter)

        async def take(self, number: int) -> Any:
            letter = await self.slots[number].get()
            del self.slots[number]
            return letter

    return Mailbox


class _Worker:
    def __init__(self, encoder: Encoder, files: Files, mailbox: Any, size: int, gpu: bool) -> None:
        self.encoder, self.files, self.mailbox, self.size = encoder, files, mailbox, size
        encoder.device = find_device() if gpu else torch.device("cpu")

    def __call__(self, table: pa.Table) -> pa.Table:
        return pa.Table.from_pylist([self._block(number) for number in table["item"].to_pylist()])

    def _block(self, number: int) -> dict[str, Any]:
        import ray

        (inputs,) = ray.get(ray.get(self.mailbox.take.remote(number)))
        try:
            if self.files:
                self._load()
            encoded = self.encoder.encode(range(len(inputs)), lambda _: inputs, self.size)
            return {"block": number, "rows": [r for _, rows in encoded for r in rows], "fault": ""}
        except FewsightError as error:  # as a result: it must be told plainly, and not tried again
            return {"fault": str(error)}

    def _load(self) -> None:
        import ray

        # Gone as soon as the model is in memory, since a worker gets no chance to clean up later.
        with TemporaryDirectory(prefix="fewsight-") as scratch:
            for name, piece in self.files:
                path = Path(scratch, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                data: Any = ray.get(piece)
                with path.open("ab") as file:
                    file.write(data)
            snapshot = self.encoder.snapshot
            self.encoder.snapshot = snapshot._replace(folder=Path(scratch, snapshot.folder.name))
            self.encoder.loaded  # noqa: B018
        self.files = []
