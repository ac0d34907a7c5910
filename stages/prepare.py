"""Pack one dataset's images, and name and split its classes."""

from pathlib import Path

from fewsight.data.prepare import DatasetSettings, prepare
from fewsight.settings import parse
from stages.common import Plan, run


def main(plan: Plan, folder: Path) -> None:
    prepare(parse(DatasetSettings, plan["settings"]), folder, plan["all_classes"])


if __name__ == "__main__":
    run(main)
