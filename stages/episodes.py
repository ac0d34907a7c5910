"""Draw the episodes that every method is scored on."""

from itertools import product
from pathlib import Path

import numpy as np

from fewsight.data.dataset import Dataset
from fewsight.data.episodes import (
    count_candidates,
    draw,
    draw_all,
    find_group_shortfall,
    setting_name,
    shortfall,
    write_episodes,
)
from stages.common import ARTIFACTS, Plan, run


def main(plan: Plan, folder: Path) -> None:
    data, settings = Dataset(ARTIFACTS / "prepare" / plan["dataset"]), plan["settings"]
    if settings["ways"] == "all":
        return _all_classes(data, settings, plan["seed"], folder)
    sizes = sorted(set(product(settings.pop("ways"), settings.pop("shots"))))
    candidates = count_candidates(settings["queries"], settings["imbalance"])
    for number, name in enumerate(["novel", "val"]):
        split = data.split(name)
        drawn = {
            # A generator each, so that adding a way or a shot leaves the others as they were.
            setting_name(way, shot): draw(
                split.labels,
                way=way,
                shot=shot,
                rng=np.random.default_rng([plan["seed"], number, way, shot]),
                groups=split.groups,
                **settings,
            )
            for way, shot in sizes
            # `check` has made sure of novel. Only sweeps use val, and they can be left out.
            if name == "novel"
            or not (
                shortfall(split, way, shot + settings["queries"])
                or find_group_shortfall(split, way, shot, candidates)
            )
        }
        write_episodes(folder / f"{name}.npz", drawn, split.ids)


def _all_classes(data: Dataset, settings: Plan, seed: int, folder: Path) -> None:
    novel = data.split("novel")
    drawn = {
        setting_name(len(novel.classes), shot): draw_all(
            novel.labels, data.is_test(novel), shot=shot, count=settings["count"], seed=seed
        )
        for shot in sorted(set(settings["shots"]))
    }
    write_episodes(folder / "novel.npz", drawn, novel.ids)
    write_episodes(folder / "val.npz", {}, data.split("val").ids)


if __name__ == "__main__":
    run(main)
