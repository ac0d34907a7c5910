"""A user's own captions, in place of a captioner's."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fewsight.data.tables import WORKBOOK_SUFFIXES, index_by, read_csv, same_text
from fewsight.errors import FewsightError


def is_captions_file(model: str) -> bool:
    """A workbook counts, so that it is refused as one and not looked up as a model."""
    return model.lower().endswith((".csv", *WORKBOOK_SUFFIXES))


def read_captions(path: Path, ids: Sequence[str]) -> list[str]:
    """The caption of each image, from a CSV whose `path` is relative to the dataset's folder."""
    rows = read_csv(path, ["path", "caption"])
    for row in rows:
        row["path"] = row["path"].replace("\\", "/").removeprefix("./")
    by_path = index_by(path, rows, "path")
    stems = Counter(os.path.splitext(image)[0] for image in ids)
    for image in ids:
        stem, _ = os.path.splitext(image)
        if stems[stem] == 1 and same_text(stem) in by_path:  # an id without its suffix
            by_path.setdefault(same_text(image), by_path[same_text(stem)])
    if missing := [image for image in ids if same_text(image) not in by_path]:
        raise FewsightError(
            f"{path} has no caption for {len(missing)} pictures, such as '{missing[0]}'. "
            "Add a row for each, with its path relative to the dataset's folder."
        )
    return [same_text(by_path[same_text(image)]["caption"]) for image in ids]
