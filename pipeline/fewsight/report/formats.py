"""A table as terminal text, CSV, Markdown and LaTeX. In each, users' text stays text."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

from fewsight.data.tables import to_cell
from fewsight.errors import printable
from fewsight.files import replacing


class Number(str):
    """A figure of ours, already formatted. It is aligned right, and never quoted as a formula."""


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def plus_minus(mean: float, spread: float, sign: str = "") -> Number:
    return Number(f"{mean:{sign}.2f} ± {spread:.2f}")


def as_text(table: Table) -> str:
    return _laid_out(table, "simple", _one_line)


def as_csv(table: Table) -> str:
    text = io.StringIO()
    rows = [table.header, *table.rows]
    cells = [[c if isinstance(c, Number) else to_cell(c) for c in row] for row in rows]
    csv.writer(text, lineterminator="\n").writerows(cells)
    return "\ufeff" + text.getvalue()  # the mark tells Excel that it is UTF-8


def as_markdown(table: Table) -> str:
    # An underscore inside a word is no emphasis, so method names stay readable.
    special = re.compile(r"[\\`*\[\]<>|&~$!]|(?<!\w)_|_(?!\w)")
    return _laid_out(table, "pipe", lambda cell: special.sub(r"\\\g<0>", _one_line(cell)))


def as_latex(table: Table) -> str:
    words = {"\\": "backslash", "^": "asciicircum", "~": "asciitilde", "<": "less", ">": "greater"}
    codes = {char: rf"\text{word}{{}}" for char, word in (words | {"|": "bar"}).items()}
    codes |= {char: rf"\{char}" for char in "&%$#_{}"}
    # After the line break of the row above, a bare [ or * would be read as its option.
    escapes = str.maketrans(codes | {"±": r"$\pm$", "[": "{[}", "*": "{*}"})
    return _laid_out(table, "latex_raw", lambda cell: _one_line(cell).translate(escapes))


FORMATS = {".csv": as_csv, ".md": as_markdown, ".tex": as_latex}


def write_as(path: Path, table: Table) -> None:
    """In the format of the path's suffix."""
    with replacing(path) as scratch:
        scratch.write_text(FORMATS[path.suffix](table), encoding="utf-8", newline="\n")


def _one_line(cell: str) -> str:
    return printable(cell).replace("\n", r"\n")


def _laid_out(table: Table, style: str, escape: Callable[[str], str]) -> str:
    columns = zip(*table.rows, strict=True)
    align = ["right" if any(isinstance(c, Number) for c in cells) else "left" for cells in columns]
    header, *rows = ([escape(cell) for cell in row] for row in [table.header, *table.rows])
    return tabulate(rows, header, style, disable_numparse=True, colalign=align) + "\n"
