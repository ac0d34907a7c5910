"""Give classes their names and splits."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from fewsight.data.source import SPLIT_NAMES, SPLITS, SourceClass
from fewsight.data.tables import index_by, read_table, same_text
from fewsight.errors import FewsightError, note, suggest


def apply_table(classes: Sequence[SourceClass], table: Path, root: Path) -> None:
    """From a classes.csv, for the classes found at `root`."""
    rows = index_by(table, _read_rows(table), "class_id")
    by_id = {same_text(found.id): found for found in classes}
    for class_id, row in rows.items():
        if class_id not in by_id:
            unlisted = sorted(by_id.keys() - rows.keys())[:10]
            raise FewsightError(
                f"{table} lists class '{class_id}', which {root} does not have. Add the class or "
                f"correct the row. Classes without a row: {', '.join(unlisted) or 'none'}."
            )
        found, split = by_id[class_id], SPLIT_NAMES.get(row["split"].lower(), "")
        if row["split"] and not split:
            raise FewsightError(
                f"{table} gives class '{class_id}' the split '{row['split']}'. "
                + suggest(row["split"], SPLITS)
            )
        if split and found.split and split != found.split:
            raise FewsightError(
                f"Class '{class_id}' is {split} in {table}, but its folder is in the "
                f"{found.split} split. Move the folder or correct the row."
            )
        found.split = split or found.split
    for found in classes:  # which lists a class once for each split that shares it
        if named := rows.get(same_text(found.id)):
            found.name = same_text(named["name"])


def _read_rows(path: Path) -> list[dict[str, str]]:
    table = read_table(path, ["class_id"], ["name", "split"])
    unused = table.unused()
    if unused and len(table.columns) == 1:
        raise FewsightError(
            f"{path} has no column 'name' or 'split', but '{table.header[unused[0]]}'. Rename it."
        )
    for text in table.about_unused(unused, ["class_id", "name", "split"]):
        note(text)
    return table.records(["class_id"], ["name", "split"])


def split_at_random(classes: Sequence[SourceClass], seed: int) -> None:
    """Half base, a quarter val and a quarter novel, by a hash that no library version changes."""
    order = sorted(classes, key=lambda c: hashlib.sha256(f"{seed} {c.id}".encode()).digest())
    quarter = max(len(order) // 4, min(5, len(order) // 3))  # five where that many can be spared
    if quarter < 2:
        quarter = len(order)  # too few to divide, so all are novel
    for rank, found in enumerate(order):
        found.split = "novel" if rank < quarter else "val" if rank < 2 * quarter else "base"
