"""Files that last: Parquet, NPZ, safetensors and JSON, versioned and the same bytes each time."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors import safe_open

from fewsight.errors import FewsightError
from fewsight.files import replacing, sync_to_disk

FORMAT = 1
_KEY = "fewsight"

Meta = dict[str, Any]
Weights = dict[str, Any]  # tensors, and plain JSON values beside them


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as scratch:
        text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
        scratch.write_text(text + "\n", encoding="utf-8", newline="\n")


def read_json(path: Path) -> Any:
    with _reading(path):
        return json.loads(path.read_bytes())


def write_table(path: Path, columns: Mapping[str, Any], meta: Meta | None = None) -> None:
    # One chunk, because Parquet's bytes vary with chunking.
    table = pa.table(dict(columns), metadata={_KEY: _stamp(meta)}).combine_chunks()
    with replacing(path) as scratch:
        pq.write_table(table, scratch, compression="zstd", write_page_checksum=True)


def read_table(path: Path, columns: Sequence[str] | None = None) -> tuple[pa.Table, Meta]:
    with _reading(path), pq.ParquetFile(path, page_checksum_verification=True) as file:
        meta = _unstamp(path, (file.schema_arrow.metadata or {})[_KEY.encode()])
        table = file.read(columns)
        if len(table) != file.metadata.num_rows:  # the checksums leave out the pages' headers
            raise ValueError("it has lost rows")
        return table, meta


def write_arrays(path: Path, arrays: Mapping[str, Any], meta: Meta | None = None) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, **{**arrays, _KEY: _stamp(meta)})


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], Meta]:
    with _reading(path), path.open("rb") as handle, np.load(handle) as file:
        meta = _unstamp(path, str(file[_KEY]))
        return {name: file[name] for name in file.files if name != _KEY}, meta


def read_meta(path: Path) -> Meta:
    """The metadata of a file of arrays, without reading those."""
    with _reading(path), path.open("rb") as handle, np.load(handle) as file:
        return _unstamp(path, str(file[_KEY]))


def write_weights(path: Path, weights: Weights, *, durable: bool = False) -> None:
    """If `durable`, they are on the disk when it returns, and outlast a power cut."""
    from torch import Tensor

    plain = {name: value for name, value in weights.items() if not isinstance(value, Tensor)}
    tensors = {
        name: value.detach().cpu().contiguous()
        for name, value in weights.items()
        if name not in plain
    }
    stamp = _stamp(plain, checksum=_checksum(plain, tensors))
    with replacing(path) as scratch:
        # One metadata key, because the order of several varies.
        _write_safetensors(scratch, tensors, {_KEY: stamp})
        if durable:
            sync_to_disk(scratch)
    if durable:
        sync_to_disk(path.parent)


def read_weights(path: Path, device: object = "cpu", *, memory_map: bool = False) -> Weights:
    """With `memory_map` it copies nothing, but `cp` over the file changes the loaded tensors."""
    with _reading(path), safe_open(path, "pt", backend="mmap" if memory_map else "pread") as file:
        stamp = (file.metadata() or {})[_KEY]
        plain = _unstamp(path, stamp)
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if json.loads(stamp).get("checksum") not in (None, _checksum(plain, tensors)):
            raise ValueError("its checksum does not match")
    return plain | {name: tensor.to(device) for name, tensor in tensors.items()}


def read_weights_metadata(path: Path) -> Meta:
    """Return the plain values of a weights file, without reading or checking its tensors."""
    with _reading(path), safe_open(path, "pt", backend="pread") as file:
        return _unstamp(path, (file.metadata() or {})[_KEY])


def join(ids: Sequence[str], wanted: Sequence[str], where: Path) -> np.ndarray:
    """The row of each wanted id among the `ids` of the artifact at `where`."""
    rows = {name: row for row, name in enumerate(ids)}
    try:
        return np.array([rows[name] for name in wanted], dtype=np.int64)
    except KeyError as error:
        raise FewsightError(
            f"{where} has no row for {error}, so it was made from other data. Run `dvc repro`."
        ) from None


def _write_safetensors(path: Path, tensors: Weights, metadata: dict[str, str]) -> None:
    """The bytes of safetensors' `save`, which would hold two more copies of them in memory.

    Its `save_file` ignores the umask, and raises no OSError on a full disk.
    """
    import torch
    from safetensors.torch import save

    # Empty tensors give the header with the library's order and type names.
    header = json.loads(save({name: x.new_empty(0) for name, x in tensors.items()}, metadata)[8:])
    names, offset = [name for name in header if name in tensors], 0
    for name in names:
        end = offset + tensors[name].nbytes
        header[name] |= {"shape": tensors[name].shape, "data_offsets": [offset, end]}
        offset = end
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in names:
            if tensors[name].numel():
                file.write(tensors[name].reshape(-1).view(torch.uint8).numpy().data)


def _checksum(plain: Meta, tensors: Weights) -> int:
    """Parquet and NPZ have checksums of their own, and safetensors has none."""
    import torch

    kinds = {name: [str(x.dtype), x.shape] for name, x in tensors.items()}
    # Through JSON and back first, so that keys that are numbers sort as they will when read.
    checksum = crc32(json.dumps(json.loads(json.dumps([plain, kinds])), sort_keys=True).encode())
    for name in sorted(tensors):
        if tensors[name].numel():
            checksum = crc32(tensors[name].reshape(-1).view(torch.uint8).numpy(), checksum)
    return checksum


def _stamp(meta: Meta | None, **more: int) -> str:
    return json.dumps({"format": FORMAT, "meta": meta or {}, **more}, sort_keys=True)


def _unstamp(path: Path, text: str | bytes) -> Meta:
    stamp = json.loads(text)
    if stamp["format"] > FORMAT:
        raise FewsightError(f"{path} was written by a newer fewsight. Upgrade to read it.")
    meta: Meta = stamp["meta"]
    return meta


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FewsightError, MemoryError:
        raise
    except PermissionError as error:
        raise FewsightError(f"You may not read {path}. Check its permissions.") from error
    except Exception as error:  # parsers raise nearly anything on a broken file
        fault = "is damaged or is not fewsight's" if path.exists() else "is missing"
        raise FewsightError(
            f"{path} {fault} ({error}). Make it again or restore it; "
            "in a project, `dvc repro` or `dvc pull` does that."
        ) from error
