"""Users' tables, read as people, spreadsheets and `predict` save them. Every value stays text."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from fewsight.data.columns import column_key, find_columns
from fewsight.data.limits import refuse_count, refuse_expansion
from fewsight.data.source import read_regular
from fewsight.errors import FewsightError

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")

_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_HEADER_WITHIN = 20  # rows; a title and notes may stand above it
_FORMULA = re.compile(r"(?![+-][\d.]+$)'*(\s*[=+\-@]|[\t\r])")  # a signed number is none
_ROW_IN_A_CELL = re.compile(r"(?i)[\r\n][^\r\n]*\.(jpe?g|png|tiff?|bmp|webp|heic)[,;\t|]")

Cells = tuple[int, list[str]]  # a row's line number, and its values


class NoLabelsError(FewsightError):
    """A file gives no labels that can be used. In a folder, it may be there for another reason."""


class Table(NamedTuple):
    path: Path
    header: list[str]
    rows: list[Cells]  # each as long as the header
    columns: dict[str, int]  # the positions of those asked for that are there

    def values(self, column: str) -> list[str]:
        """All "" if the table has no such column."""
        position = self.columns.get(column)
        return ["" if position is None else cells[position] for _, cells in self.rows]

    def unused(self) -> list[int]:
        """The positions of the other columns that have a name and any value."""
        return [
            position
            for position, name in enumerate(self.header)
            if name
            and position not in self.columns.values()
            and any(cells[position] for _, cells in self.rows)
        ]

    def about_unused(self, positions: Collection[int], wanted: Sequence[str]) -> list[str]:
        """A note on these columns, if there are any."""
        names = ", ".join(repr(self.header[position]) for position in positions)
        text = f"Columns not used in {self.path}: {names}. Only {', '.join(wanted)} are read."
        return [text] if names else []

    def records(self, required: Sequence[str], optional: Sequence[str]) -> list[dict[str, str]]:
        """One dict per row, in which only the optional columns may be empty."""
        values = {column: self.values(column) for column in [*required, *optional]}
        for column in required:
            if "" in values[column]:
                line, _ = self.rows[values[column].index("")]
                raise FewsightError(f"{self.path}, line {line}: '{column}' is empty. Fill it in.")
        return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]


def read_csv(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), *, runs_on: str | None = None
) -> list[dict[str, str]]:
    """One dict per row, with every named column: "" where an optional one is absent or empty."""
    return read_table(path, required, optional, runs_on=runs_on).records(required, optional)


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), *, runs_on: str | None = None
) -> Table:
    """A CSV, JSON Lines or Parquet file, whose columns may have any of their usual names.

    A last column that is named `runs_on` may hold any number of values.
    """
    content, suffix, wanted = _content(path), path.suffix.lower(), [*required, *optional]
    rows: Iterable[Cells]
    if suffix == ".parquet":
        header, rows = _from_records(_parquet(path, content))
    elif suffix in (".jsonl", ".ndjson"):
        header, rows = _from_records(_json_lines(path, _text(path, content)))
    else:
        header, rows = _csv(path, _text(path, content), wanted, runs_on)
    columns = find_columns(header, wanted)
    if missing := [column for column in required if column not in columns]:
        raise NoLabelsError(
            f"{path} has no header row with {', '.join(missing)}. Add one, or rename a column. "
            f"It has: {', '.join(header)[:200] or 'nothing'}."
        )
    keys = list(map(column_key, header))
    for position in columns.values():
        if keys.count(keys[position]) > 1:
            raise FewsightError(f"{path} has two '{header[position]}' columns. Keep one.")
    return Table(path, header, list(rows), columns)


def index_by(path: Path, rows: list[dict[str, str]], column: str) -> dict[str, dict[str, str]]:
    """Rows by the `same_text` of `column`. A repeated row is fine; two that disagree are not."""
    indexed: dict[str, dict[str, str]] = {}
    for row in rows:
        if indexed.setdefault(same_text(row[column]), row) != row:
            raise FewsightError(
                f"{path} has two different rows for {column} '{row[column]}'. Keep one."
            )
    return indexed


def same_text(text: str) -> str:
    """The form in which to compare names: one spelling of accents, and of spaces."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


def to_cell(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe makes it text."""
    return f"'{text}" if _FORMULA.match(text) else text


def _trim(value: str) -> str:
    """Without the padding of fixed-width exports, or the byte-order mark of a joined file."""
    return value.strip("\ufeff\0").strip()


def _from_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _content(path: Path) -> bytes:
    try:
        content = read_regular(path)
    except OSError as error:
        raise FewsightError(f"Can't read {path}: {error.strerror}. Check the path.") from None
    except FewsightError as error:
        raise FewsightError(f"Can't read {path}: {error}. Save the table as a file.") from None
    if path.suffix.lower() == ".zip":
        raise FewsightError(f"{path} is a zip archive. Unpack it first.")
    if path.suffix.lower() in WORKBOOK_SUFFIXES or content.startswith(_WORKBOOK_STARTS):
        raise NoLabelsError(
            f"{path} is a spreadsheet workbook, such as Excel's .xlsx, and not a CSV file. "
            "Open it, and save it as 'CSV UTF-8'."
        )
    return content


def _text(path: Path, content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise FewsightError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None


def _csv(
    path: Path, text: str, wanted: Sequence[str], runs_on: str | None
) -> tuple[list[str], Iterator[Cells]]:
    """The header, and the rows below it."""
    lines = io.StringIO(text, newline="").readlines()
    start, separator = _find_header(lines, wanted)
    rows = _split(path, lines, start, separator)
    _, header = next(rows, (0, []))
    if header[-1:] == [runs_on]:
        rows = ((line, cells[: len(header)]) for line, cells in rows)
    return header, _body(path, header, rows)


def _body(path: Path, header: list[str], rows: Iterator[Cells]) -> Iterator[Cells]:
    keys = list(map(column_key, header))
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise FewsightError(
                f"{path}, line {line}: more values than the header has columns. "
                "Put quotes around a value that holds the separator."
            )
        # The header comes again where two files were joined.
        if column_key(cells[0]) != keys[0] or list(map(column_key, cells)) != keys:
            yield line, (cells + [""] * len(header))[: len(header)]


def _find_header(lines: list[str], wanted: Sequence[str]) -> tuple[int, str]:
    """The first line with the most of the wanted columns, and the separator that shows them."""
    filled = (number for number, line in enumerate(lines) if re.search(r"\w", line))
    choices = [(n, separator) for n in islice(filled, _HEADER_WITHIN) for separator in ",;\t|"]

    def merit(choice: tuple[int, str]) -> tuple[int, bool]:
        line = lines[choice[0]][: csv.field_size_limit()]
        cells = next(csv.reader([line], delimiter=choice[1], skipinitialspace=True))
        return len(find_columns(list(map(_trim, cells)), wanted)), len(cells) > 1

    return max(choices, key=merit, default=(0, ","))


def _split(path: Path, lines: list[str], start: int, separator: str) -> Iterator[Cells]:
    """The rows from line `start` on that are not blank."""
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    first = start
    try:
        for row in reader:
            end = start + reader.line_num
            if end > first + 1:
                # A value may span lines, but only between proper quotes, and not over other rows.
                list(csv.reader(lines[first:end], reader.dialect, strict=True))
                if any(map(_ROW_IN_A_CELL.search, row)):
                    raise csv.Error
            if any(cells := [_from_cell(_trim(cell)) for cell in row]):
                yield first + 1, cells
            first = end
    except csv.Error:
        raise FewsightError(
            f'{path}, line {first + 1}: a quote (") is not closed, so its value runs on into the '
            "next rows. Close the quote, or remove it."
        ) from None


def _json_lines(path: Path, text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(io.StringIO(text, newline=""), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except ValueError, RecursionError:
            record = None
        if not isinstance(record, dict):
            raise FewsightError(
                f"{path}, line {number}: not a JSON object. Give one on each line, such as "
                '{"path": "a.jpg", "label": "cat"}.'
            )
        yield number, record


def _parquet(path: Path, content: bytes) -> Iterator[tuple[int, dict[str, Any]]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        refuse_count(path, file.metadata.num_rows // 8)  # a row is far smaller than an image
        refuse_expansion(path, sum(group.total_byte_size for group in groups))
        if any(str(field.type).startswith("struct<bytes") for field in file.schema_arrow):
            raise NoLabelsError(
                f"{path} holds pictures, and not their paths. Only the pipeline reads such a "
                "file: run `fewsight init --data` on its folder, or save the pictures as files."
            )
        return enumerate(file.read().to_pylist(), 1)
    except (pa.ArrowException, OSError) as error:
        raise FewsightError(
            f"{path} is not a whole Parquet file ({error}). Write it again."
        ) from None


def _from_records(numbered: Iterator[tuple[int, dict[str, Any]]]) -> tuple[list[str], list[Cells]]:
    records = list(numbered)
    header = list(dict.fromkeys(name for _, record in records for name in record))
    return header, [(n, [_as_text(record.get(name)) for name in header]) for n, record in records]


def _as_text(value: Any) -> str:
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    if value is None or value != value:  # pandas leaves NaN in an empty cell
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # and turns the rest of that column into floats
    return _trim(str(value))
