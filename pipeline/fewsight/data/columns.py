"""The names that people and tools give to the columns of a table."""

import re
from collections.abc import Sequence

# Where a table has several names for one column, the earliest here is taken.
_NAMES = {
    "path": "path file_path image_path img_path relative_path file_name image_file_name fname "
    "file image_file image_name img_name image img picture photo image_id img_id file_id id_code "
    "name id",
    "label": "label label_name class_name class category_name category species breed diagnosis dx "
    "target tag choice true_label ground_truth class_label class_id label_id category_id",
    "group": "group group_id group_name patient_id patient subject_id lesion_id burst_id burst "
    "video_id sequence_id",
    "split": "split subset partition set data_set",
    "class_id": "class_id wnid synset label_id id class label",
    "name": "name class_name label_name display_name common_name label class",
    "caption": "caption text description",
}


def find_columns(header: Sequence[str], wanted: Sequence[str]) -> dict[str, int]:
    """The position of each wanted column that is there. No position serves twice."""
    found: dict[str, int] = {}
    for column in wanted:
        free = [n for n in candidates(header, column) if n not in found.values()]
        if free:
            found[column] = free[0]
    return found


def candidates(header: Sequence[str], column: str) -> list[int]:
    """The positions of all that could be `column`, likeliest first. Plurals count too."""
    keys = list(map(column_key, header))
    names = map(column_key, _NAMES.get(column, column).split())
    return [
        position
        for name in names
        for form in (name, f"{name}s", f"{name}es")
        for position, key in enumerate(keys)
        if key == form
    ]


def column_key(name: str) -> str:
    """Equal for `file_name`, `File Name` and `FileName`."""
    return re.sub(r"[\s_.-]+", "", name.lower())
