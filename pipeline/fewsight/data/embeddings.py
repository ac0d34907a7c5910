"""Embeddings as stages store them, always read back by id."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from fewsight.artifacts import Meta, join, read_arrays, read_meta, write_arrays


def write_embeddings(
    folder: Path, ids: Sequence[str], chunks: Iterable[np.ndarray], meta: Meta
) -> None:
    """One file per chunk of (rows, ...), since NPZ can only be read whole."""
    start = 0
    for part, chunk in enumerate(chunks):
        arrays = {"ids": np.array(ids[start : start + len(chunk)]), "embeddings": chunk}
        write_arrays(_part_path(folder, part), arrays, meta | {"rows": len(ids)})
        start += len(chunk)


def read_embeddings(folder: Path, ids: Sequence[str]) -> np.ndarray:
    """(ids, ...), for distinct `ids`. Only the wanted rows are held in memory."""
    row_of = {name: row for row, name in enumerate(ids)}
    part, read, total, found = 0, 0, 1, []
    while read < total:
        arrays, meta = read_arrays(_part_path(folder, part))
        if not part:
            first = arrays["embeddings"]
            embeddings = np.empty((len(ids), *first.shape[1:]), first.dtype)
        rows = np.array([row_of.get(name, -1) for name in arrays["ids"].tolist()])
        embeddings[rows[rows >= 0]] = arrays["embeddings"][rows >= 0]
        found += arrays["ids"][rows >= 0].tolist()
        part, read, total = part + 1, read + len(rows), meta["rows"]
    join(found, ids, folder)  # which refuses a missing one
    return embeddings


def read_config(folder: Path) -> Meta:
    """The model, revision and options that made the embeddings in `folder`."""
    return read_meta(_part_path(folder, 0))


def write_tokens(path: Path, ids: Sequence[str], tokens: Iterable[np.ndarray], meta: Meta) -> None:
    """Each id's (tokens, dimensions) rows: without padding, and a repeated caption only once."""
    spans: dict[bytes, tuple[int, int]] = {}
    rows, end = [], 0
    per_id = []
    for array in tokens:
        key = array[-1].tobytes()  # the end token sums up its text
        if key not in spans:
            spans[key], end = (end, len(array)), end + len(array)
            rows.append(array.astype(np.float16))
        per_id.append(spans[key])
    arrays = {"ids": np.array(ids), "spans": np.array(per_id), "tokens": np.concatenate(rows)}
    write_arrays(path, arrays, meta)


def read_tokens(path: Path, ids: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """All token rows, and for each id its first row and its number of rows."""
    arrays, _ = read_arrays(path)
    return arrays["tokens"], arrays["spans"][join(arrays["ids"].tolist(), ids, path)]


def _part_path(folder: Path, part: int) -> Path:
    return folder / f"part-{part:05}.npz"
