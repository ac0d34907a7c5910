"""Score a method's variants, each paired against the one that it is to be judged by."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from fewsight.artifacts import Meta
from fewsight.data.episodes import Episodes
from fewsight.evaluation.run import Runner
from fewsight.evaluation.statistics import accuracy, estimate
from fewsight.methods.base import Method

SWEEP_EPISODES = 200


def study_rows(
    method: Method, runner: Callable[[str], Runner], stored: Callable[[str], dict[str, Episodes]]
) -> Iterator[Meta]:
    """`gain` is over a study's first variant, or on validation classes over its best.

    `runner` and `stored` give the method's runner and the episodes of a split.
    """
    known: dict[tuple[str, str, str], np.ndarray] = {}  # studies share many variants
    for name, (split, variants, about) in method.studies().items():
        usable = {label: one for label, one in variants.items() if one.reads <= method.reads}
        for setting, drawn in stored(split).items() if usable else ():
            episodes = drawn.take(slice(SWEEP_EPISODES if split == "val" else None))
            correct, groups = {}, runner(split).pool.groups
            for label, variant in usable.items():
                if (key := (repr(variant), split, setting)) not in known:
                    known[key] = replace(runner(split), method=variant).correct(episodes)
                correct[label] = known[key]
            best = max(correct, key=lambda label: correct[label].mean())
            against = best if split == "val" else next(iter(correct))
            for label, right in correct.items():
                gain, _, pool = estimate(right.astype(float) - correct[against], episodes, groups)
                yield (
                    {"study": name, "about": about, "split": split}
                    | {"variant": label, "setting": setting}
                    | accuracy(right, episodes, groups)
                    | {"against": against, "gain": round(gain, 2), "gain_ci95": round(pool, 2)}
                )
