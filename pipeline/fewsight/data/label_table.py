"""Read a table of images and their labels."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fewsight.data.columns import candidates, column_key
from fewsight.data.labels import is_missing_label, read_group
from fewsight.data.locating import Reference, locate
from fewsight.data.provenance import EXPORTED, MODEL, PERSON, UNKNOWN, ProvenanceIndex
from fewsight.data.splits import split_kind
from fewsight.data.tables import NoLabelsError, Table, read_table, same_text
from fewsight.errors import FewsightError, note

AUTHOR_COLUMNS = ("labelled_by", "model_label")

_OPTIONAL = ("label", "group", "split")
_FROM_PREDICT = re.compile(r"probability|familiarity|error|needs_review|(label|probability)_\d+")
_CORRECTION = re.compile(r"(correct(ed)?|new|true|fixed|my|manual)(label|class)s?|corrections?")
_YES, _NO = ("1", "1.0", "true"), ("0", "0.0", "false", "")


class Labelled(NamedTuple):
    path: Path
    label: str
    group: str = ""
    split: str = ""  # as the data spells it
    labelled_by: str = ""  # a value from `provenance`, if fewsight had a part in it


class LabelTable(NamedTuple):
    path: Path
    images: list[Labelled]
    predicted: bool  # whether `predict` wrote it
    notes: list[str]

    def use(self) -> list[Labelled]:
        """The images, once this table is chosen as the source of labels."""
        for text in self.notes:
            note(text)
        return self.images


def read_label_table(path: Path, split: str = "") -> LabelTable:
    """The rows that have a label. They belong to `split`, unless a column says otherwise."""
    table = read_table(path, ["path"], [*_OPTIONAL, *AUTHOR_COLUMNS])
    if not any(map(split_kind, set(table.values("split")))):
        table.columns.pop("split", None)  # `set` and `subset` have other meanings too
    unused = [n for n in table.unused() if not _FROM_PREDICT.fullmatch(table.header[n])]
    if "label" in table.columns:
        labels = _labels(table, unused)
    else:
        labels, unused = _one_hot(table, unused), []
    columns = zip(table.values("path"), labels, table.values("split"), strict=True)
    references = [Reference(file, label, own or split) for file, label, own in columns]
    kept = [row for row, label in enumerate(labels) if label]
    if blank := [table.rows[row][0] for row in kept if not references[row].written]:
        raise FewsightError(f"{path}, line {blank[0]}: 'path' is empty. Fill it in.")
    files, groups = locate(path, [references[row] for row in kept]), table.values("group")
    if not kept:
        raise NoLabelsError(f"{path} has no row with a label. Fill in its label column.")
    if not any(files):
        raise NoLabelsError(
            f"None of the pictures in {path} can be found, such as '{references[kept[0]].written}' "
            f"in the column '{table.header[table.columns['path']]}'. Put them in the table's "
            "folder, or give their paths in a column named 'path'."
        )
    images: dict[Path, Labelled] = {}
    authors = find_row_authors(table, labels)
    index = ProvenanceIndex(file.parent for file in files if file)
    for row, file in zip(kept, files, strict=True):
        written, label, own = references[row]
        group = read_group(groups[row])
        # A table may be no more than a listing of sorted directories.
        author = authors[row] or (index.find(file, label).labelled_by if file else "")
        new = Labelled(file or path.parent / written, label, group, own, author)
        _refuse_conflict(images.setdefault(new.path, new), new, path, table.rows[row][0])
    notes = table.about_unused(unused, ["path", *_OPTIONAL])
    if MODEL in authors and "model_label" not in table.columns:
        notes.append(
            f"{path} has no column model_label, so a changed label can't be told from a "
            "prediction. In each row that you corrected, write your name under labelled_by."
        )
    if skipped := len(labels) - len(kept):
        notes.append(f"Skipped {skipped} of {len(labels)} rows in {path}: they have no label.")
    return LabelTable(path, list(images.values()), "familiarity" in table.header, notes)


def read_group_table(path: Path) -> dict[Path, str]:
    """Return the group of each file, from a table that needs no labels."""
    table = read_table(path, ["path", "group"])
    rows = [row for row in table.records([], ["path", "group"]) if row["path"]]
    files = locate(path, [Reference(row["path"], "", "") for row in rows])
    return {file: read_group(row["group"]) for file, row in zip(files, rows, strict=True) if file}


def one_to_one(pairs: set[tuple[str, str]]) -> bool:
    """Whether two labellings make the same classes, perhaps under other names."""
    return len(pairs) == len({first for first, _ in pairs}) == len({second for _, second in pairs})


def _labels(table: Table, unused: Sequence[int]) -> list[str]:
    labels, name = list(map(same_text, table.values("label"))), table.header[table.columns["label"]]
    if "familiarity" not in table.header:  # in which "nan" would be one of a model's classes
        labels = ["" if is_missing_label(label) else label for label in labels]
    for (line, _), label in zip(table.rows, labels, strict=True):
        if "\n" in label or "\r" in label:
            raise FewsightError(
                f"{table.path}, line {line}: a quote is not closed, or the label has a line break. "
                "Put the label on one line."
            )
        if label.startswith("[") and label.endswith("]") and ", " in label:
            raise _several_labels(table, line)
    # Beside a column that is named `label`, one named `category` is no rival.
    rivals = [] if column_key(name) == "label" else candidates(table.header, "label")
    for position in unused:
        others = [same_text(cells[position]) for _, cells in table.rows]
        pairs = set(zip(labels, others, strict=True))
        if _CORRECTION.fullmatch(column_key(table.header[position])):
            differs = any(other and other != label for label, other in pairs)
        else:  # numbers and names of the same classes agree
            differs = position in rivals and not one_to_one(pairs)
        if differs:
            raise FewsightError(
                f"{table.path} has labels in both '{name}' and '{table.header[position]}', and "
                "they differ. Put the right ones in a column named 'label', and remove the other."
            )
    return labels


def find_row_authors(table: Table, labels: Sequence[str]) -> list[str]:
    """A prediction stays the model's until someone changes it, or signs for it."""
    has_predictions = "model_label" in table.columns
    is_ours = "familiarity" in table.header or (has_predictions and "labelled_by" in table.columns)

    def find_author(label: str, signature: str, predicted_label: str) -> str:
        signature = unicodedata.normalize("NFKC", signature).lower().strip(". ")
        if not is_ours:
            return MODEL if signature == MODEL else ""
        if signature not in ("", MODEL):
            return PERSON if predicted_label else EXPORTED
        if not has_predictions:
            return signature or UNKNOWN
        return MODEL if label == same_text(predicted_label) else PERSON

    signatures, predicted_labels = table.values("labelled_by"), table.values("model_label")
    return list(map(find_author, labels, signatures, predicted_labels, strict=True))


def _one_hot(table: Table, positions: Sequence[int]) -> list[str]:
    """A column for each class, with 1 or 0 in each row, as Roboflow exports them."""
    values = {cells[n].lower() for _, cells in table.rows for n in positions}
    if len(positions) < 2 or not values <= {*_YES, *_NO}:
        raise NoLabelsError(
            f"{table.path} has no header row with label. Add one, or rename a column. "
            f"It has: {', '.join(table.header)[:200]}."
        )
    labels = []
    for line, cells in table.rows:
        marked = [same_text(table.header[n]) for n in positions if cells[n].lower() in _YES]
        if len(marked) > 1:
            raise _several_labels(table, line)
        labels.append("" if marked in ([], ["Unlabeled"]) else marked[0])
    return labels


def _several_labels(table: Table, line: int) -> FewsightError:
    return FewsightError(f"{table.path}, line {line}: several labels. Give each picture one.")


def _refuse_conflict(first: Labelled, again: Labelled, table: Path, line: int) -> None:
    for field in _OPTIONAL:
        if getattr(first, field) != getattr(again, field):
            raise FewsightError(
                f"{table}, line {line}: {again.path} has the {field} '{getattr(again, field)}', "
                f"and '{getattr(first, field)}' in an earlier row. Keep one of the two rows."
            )
