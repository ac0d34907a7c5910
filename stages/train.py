"""Train on the source's base classes: an input in the table, or a method's own `train`."""

from pathlib import Path

from stages.common import ARTIFACTS, Plan, run


def main(plan: Plan, folder: Path) -> None:
    from fewsight.training.stage import train_planned

    train_planned(plan, ARTIFACTS, folder)


if __name__ == "__main__":
    run(main)
