"""Where predictions go. Each output takes chunks of rows, and a file appears only when whole."""

import csv
import heapq
import io
import json
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from fewsight.classifier.predict import Row
from fewsight.data.images import decode
from fewsight.data.source import read_regular
from fewsight.data.tables import to_cell
from fewsight.errors import FewsightError, printable
from fewsight.overwrite import refuse_overwrite, replacing_own

Sink = Callable[[list[Row]], None]

SUFFIXES = (".csv", ".jsonl", ".parquet")
GALLERY_PER_LABEL = 16
_GALLERY_SIDE = 640
_TYPES = {"probability": pa.float64(), "familiarity": pa.float64(), "needs": pa.bool_()}


def check_outputs(table: Path | None, gallery: Path | None, *, force: bool) -> None:
    """Before any work is done."""
    if table and table.suffix.lower() not in SUFFIXES:
        raise FewsightError(
            f"End the name of {table} in one of {', '.join(SUFFIXES)}. Excel opens a .csv."
        )
    if gallery and gallery.suffix.lower() not in (".html", ".htm"):
        raise FewsightError(f"The gallery is a web page. End the name of {gallery} in .html.")
    for path in filter(None, [table, gallery]):
        refuse_overwrite(path, force=force)


@contextmanager
def to_file(
    path: Path, header: Sequence[str], texts: Iterable[object], *, force: bool
) -> Iterator[Sink]:
    """`texts` are the paths and labels that may come."""
    suffix = path.suffix.lower()
    # A relative path in a table is read from the table's folder.
    base = "" if path.parent.resolve() == Path.cwd() else os.getcwd()
    with replacing_own(path, force=force) as scratch:
        if suffix == ".parquet":
            schema = pa.schema((c, _TYPES.get(c.split("_")[0], pa.string())) for c in header)
            with pq.ParquetWriter(scratch, schema) as writer:
                yield _below(
                    base, lambda rows: writer.write_table(pa.Table.from_pylist(rows, schema))
                )
        elif suffix == ".jsonl":
            with scratch.open("w", encoding="utf-8", newline="") as file:
                yield _below(base, _json_lines(file, header))
        else:
            # Excel garbles accents without a byte-order mark, but some programs trip over one.
            plain = all(str(text).isascii() for text in [base, *texts])
            with scratch.open("w", encoding="utf-8" if plain else "utf-8-sig", newline="") as file:
                yield _below(base, _csv(file, header))


def to_screen(header: Sequence[str], labels: Sequence[object]) -> Sink:
    """A table on a terminal, and CSV into a pipe."""
    if not sys.stdout.isatty():
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # which `fit` reads, whatever the locale
        return _below(os.getcwd(), _csv(sys.stdout, header))  # it may be saved anywhere
    # The path goes last, since its width is not known in advance.
    shown = [name for name in header if name not in ("path", "error", "model_label")]
    widest = max(len(printable(str(label))) for label in labels)
    widths = [max(len(c), widest) if c.split("_")[0] == "label" else len(c) for c in shown]

    def line(cells: Sequence[object], tail: str) -> None:
        texts = ["" if c is None else f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells]
        padded = (printable(text).ljust(width) for text, width in zip(texts, widths, strict=True))
        print("  ".join([*padded, printable(tail)]).replace("\n", r"\n"))

    def write(rows: list[Row]) -> None:
        for row in rows:
            line(
                [row[name] for name in shown], ": ".join(filter(None, [row["path"], row["error"]]))
            )

    line(shown, "path")
    return write


@contextmanager
def to_gallery(path: Path, *, force: bool) -> Iterator[Sink]:
    """A page of each label's least certain images."""
    from fewsight.report.html import thumbnail, write_page

    least: dict[str, list[Row]] = defaultdict(list)
    totals: Counter[str] = Counter()

    def write(rows: list[Row]) -> None:
        for row in (row for row in rows if not row["error"]):
            label = row["label"]
            totals[label] += 1
            # Of the rejected, which have no probability, the most familiar are the closest calls.
            least[label] = heapq.nsmallest(
                GALLERY_PER_LABEL,
                [*least[label], row],
                lambda r: r["probability"] or -r["familiarity"],
            )

    yield write
    with replacing_own(path, force=force) as scratch:
        write_page(
            scratch,
            "gallery.html",
            labels=dict(sorted(least.items())),
            totals=totals,
            image=lambda file: thumbnail(
                decode(read_regular(Path(file)), _GALLERY_SIDE), _GALLERY_SIDE
            ),
        )


def _below(base: str, write: Sink) -> Sink:
    """`write`, with `base` in front of relative paths."""
    return lambda rows: write([row | {"path": os.path.join(base, row["path"])} for row in rows])


def _csv(file: TextIO, header: Sequence[str]) -> Sink:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(header)
    return lambda rows: writer.writerows(
        [to_cell(row[c]) if isinstance(row[c], str) else row[c] for c in header] for row in rows
    )


def _json_lines(file: TextIO, header: Sequence[str]) -> Sink:
    return lambda rows: file.writelines(
        json.dumps({c: row[c] for c in header}, ensure_ascii=False) + "\n" for row in rows
    )
