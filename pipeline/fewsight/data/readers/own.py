"""Read a user's own class folders or table of labels as a dataset."""

from pathlib import Path

from fewsight.data.classes import apply_table
from fewsight.data.labelled import read_labelled
from fewsight.data.labels import refuse_lookalikes
from fewsight.data.provenance import MAYBE_PREDICTED
from fewsight.data.source import SourceClass, image_file
from fewsight.data.splits import split_kind
from fewsight.errors import FewsightError


def read(root: Path, all_classes: bool) -> list[SourceClass]:
    """A class that several splits share is listed once for each."""
    found = read_labelled(root, table_splits=all_classes)  # they divide images, and not classes
    rows = found.images + found.empty
    kinds = {name: split_kind(name) for name in {row.split for row in rows}}
    if len(kinds) == 1 and found.unlabelled:
        kinds = dict.fromkeys(kinds, "")  # a competition's training images, still to be divided
    if all_classes and len(kinds) > 1 and "" in kinds:
        kinds[""] = "base"  # an image that a table of splits leaves out is no test image
    if len(kinds) > 1 and (odd := [name for name, kind in kinds.items() if not kind]):
        raise FewsightError(f"{root} has rows with the split '{odd[0]}'. Use train, val or test.")
    keys = sorted({(row.label, kinds[row.split]) for row in rows})
    classes = {(label, split): SourceClass(label, [], split=split) for label, split in keys}
    for row in found.images:
        own = classes[row.label, kinds[row.split]]
        own.images.append(image_file(row.path, root))
        if row.labelled_by in MAYBE_PREDICTED:
            own.predicted_ids.append(own.images[-1].id)
        if row.group:
            own.groups[own.images[-1].id] = row.group
    ordered = list(classes.values())
    if not found.classes_table:
        refuse_lookalikes(row.label for row in rows)
    elif found.classes_table != root / "classes.csv":  # which `prepare` applies to every form
        apply_table(ordered, found.classes_table, root)
    return ordered
