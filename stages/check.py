"""Check that the data is large enough, and has no leak. Every model waits for this."""

from pathlib import Path

from fewsight.artifacts import write_json
from fewsight.data.dataset import Dataset
from fewsight.data.episodes import Demand, check_all_classes, find_group_shortfall, shortfall
from fewsight.data.inspection import listing
from fewsight.data.near_duplicates import find_leaked_images
from fewsight.errors import FewsightError
from stages.common import ARTIFACTS, Plan, run


def main(plan: Plan, folder: Path) -> None:
    datasets = {name: Dataset(ARTIFACTS / "prepare" / name) for name in plan["datasets"]}
    faults = []
    for name, split_name, way, images, remedy, shape in map(Demand._make, plan["demands"]):
        split, subject = datasets[name].split(split_name), f"  The {split_name} split of '{name}'"
        if fault := shortfall(split, way, images):
            faults.append(f"{subject} {fault}. {remedy}, or add data.")
        elif shape and (fault := find_group_shortfall(split, *shape, images - shape[1])):
            faults.append(
                f"{subject} {fault}. A group is the images with one `group` in the data, and "
                f"their near-duplicates. {remedy}, or add images of other groups."
            )
    if plan["all_classes"]:
        for name, data in datasets.items():
            check_all_classes(name, data, *plan["all_classes"])
    if faults:
        hint = "A dataset's classes.csv sets its splits, and max_per_class caps its pictures."
        raise FewsightError("\n".join(["The data is too small:", *faults, hint]))
    for name, data in datasets.items():
        if leaked := find_leaked_images(datasets[plan["source"]], data):
            raise FewsightError(
                f"{len(leaked)} novel pictures of '{name}', such as {leaked[0]}, are base or "
                f"validation pictures of '{plan['source']}', or near-duplicates of those. Remove "
                f"them, or run each dataset alone.\n{listing('Images', leaked)}"
            )
        if not data.about["named"] and (methods := plan["naming"]):
            raise FewsightError(
                f"This copy of '{name}' has no class names, which {', '.join(methods)} would "
                "read. Take those out of `methods`, or use a form with names: docs/benchmarks.md."
            )
    write_json(folder / "passed.json", True)  # always the same, so it reruns nothing


if __name__ == "__main__":
    run(main)
