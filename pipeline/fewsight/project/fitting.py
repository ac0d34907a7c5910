"""Fit a new project's protocol and methods to a user's data, and say how long it will run."""

import io
from contextlib import redirect_stderr
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fewsight.artifacts import Meta
from fewsight.data.decoding import each
from fewsight.data.episodes import MAX_EPISODE_IMAGES
from fewsight.data.groups import GroupSampler
from fewsight.data.holdout import shares_classes
from fewsight.data.inspection import inspect
from fewsight.data.matching import is_number
from fewsight.data.prepare import DatasetSettings, divided, read_named
from fewsight.data.sampling import get_group, has_groups
from fewsight.data.source import SPLITS, TEST, SourceClass
from fewsight.errors import FewsightError, note
from fewsight.project.entries import target_of

_FEWEST_TO_SPLIT = 15  # classes: five each for training, validation and scoring
_PER_CLASS = 30  # enough for the papers' episodes, and it bounds the time spent on captions
_SHOTS, _DRAWS = (1, 2, 4, 8, 16), 10  # of all classes at once
_DRAWN_FROM, _HELD_OUT = 64, 100  # images a class: to draw examples from, and to test on

_TRAINED = ("pmce", "cose", "cose_distilled")
_NAMING = ("pmce", "zero_shot", "tip_adapter", "gda", "caption_match")
_TRANSDUCTIVE = ("tim", "bd_cspn", "laplacian_shot", "pt_map")
_MOST_TRANSDUCTIVE = MAX_EPISODE_IMAGES // 4  # they compare every pair of images

# Fitted to whole runs with the default models, on two cores of an AMD EPYC with bf16.
_START_SECONDS, _METHOD_SECONDS, _IMAGE_SECONDS = 75, 5, 0.07
_CAPTIONER_SECONDS, _CAPTION_SECONDS = 45, 0.16
_LORA_SECONDS, _LORA_QUERY_SECONDS = 18, 0.2  # for each draw; the audit scores a query three times


def fitted(params: Meta, data: Path, path: str, checked: bool = False) -> Meta:
    """An overlay on `params`, whose one dataset is `data`. The project knows it by `path`."""
    settings = DatasetSettings(path=str(data), checked=checked)
    with redirect_stderr(io.StringIO()):  # the second reading, for the chosen protocol, has notes
        classes = read_named(settings, all_classes=True).classes  # with a hub's own test files
    shared, undivided = shares_classes(classes), len({c.split for c in classes}) == 1
    too_few = undivided and len(classes) < _FEWEST_TO_SPLIT
    episodes = params["episodes"]
    cap: int | dict[str, int]
    at_once = shared or too_few or episodes["ways"] == "all"
    classes = read_named(settings, at_once).classes
    if at_once:
        caps = {"novel": _DRAWN_FROM} | ({} if shares_classes(classes) else {TEST: _HELD_OUT})
        classes = divided(classes, settings, all_classes=True)
        draws = episodes["count"] if episodes["ways"] == "all" else _DRAWS
        overlay, cap = _all_classes(classes, caps, draws), caps
    else:
        classes = divided(classes, replace(settings, max_per_class=_PER_CLASS))
        caps = dict.fromkeys(SPLITS, _PER_CLASS)
        overlay, cap = _episodes(params, classes), _PER_CLASS
    images = sum(len(c.images[: caps.get(c.split)]) for c in classes)
    methods = list(params["methods"])

    def switch_off(names: tuple[str, ...], reason: str) -> None:
        if off := [name for name in methods if target_of(name, params) in names]:
            methods[:] = [name for name in methods if name not in off]
            note(f"Switched off {', '.join(off)}: {reason}.")

    if "way" not in overlay.get("train_cose", {}):
        switch_off(_TRAINED, "training needs base classes, 2 or more with 2 pictures each")
    if all(is_number(c.name) for c in classes):
        switch_off(_NAMING, "the classes have numbers, and no names. A classes.csv can name them")
        overlay["fusion"] = {"names": False}
    if at_once:
        switch_off(("caption_match",), "nothing else here needs captions, the slowest step")
        if images > _MOST_TRANSDUCTIVE:
            switch_off(_TRANSDUCTIVE, "they would see too many test pictures at once")
    tuning = 0.0
    if "lora" in methods:  # which only the preset for all classes lists
        tests = sum(len(c.images[: caps.get(TEST)]) for c in classes if c.split == TEST)
        fits = len(overlay["episodes"]["shots"]) * overlay["episodes"]["count"]
        tuning = fits * (_LORA_SECONDS + tests * _LORA_QUERY_SECONDS)
    announce_time(images, methods, tuning)
    dataset = {"own": {"path": path, "max_per_class": cap} | ({"checked": True} if checked else {})}
    return {"source": "own", "datasets": dataset, "methods": methods} | overlay


def announce_time(images: int, methods: list[str], seconds: float = 0) -> None:
    seconds += _START_SECONDS + len(methods) * _METHOD_SECONDS + images * _IMAGE_SECONDS
    if {"pmce", "caption_match"} & set(methods):
        seconds += _CAPTIONER_SECONDS + images * _CAPTION_SECONDS
    note(
        f"The first run encodes {images:,} pictures. Once its models are downloaded, it takes "
        f"about {round(seconds / 60):,} minutes on two cores of a recent CPU."
    )


def _all_classes(classes: list[SourceClass], caps: dict[str, int], draws: int) -> Meta:
    training = [c for c in classes if c.split == "novel"]
    tests = sum(len(c.images[: caps.get(TEST)]) for c in classes if c.split == TEST)
    sizes = {found.id: _distinct(found) for found in training}
    fewest = min(sizes, key=sizes.__getitem__)
    if len(training) < 2 or not sizes[fewest] or not tests:
        raise _too_small("Scoring needs 2 classes of 2 pictures or more", training)
    most = min(sizes[fewest], MAX_EPISODE_IMAGES // len(training))
    shots = [shot for shot in _SHOTS if shot <= most]
    note(
        f"All {len(training)} classes are scored at once: {draws} draws of "
        f"{', '.join(map(str, shots))} examples a class, each on the same {tests:,} test pictures."
    )
    if sizes[fewest] < _SHOTS[-1]:
        note(
            f"'{fewest}' has only {sizes[fewest]} to draw from, which limits the shots. For more, "
            "add pictures of it or leave it out."
        )
    return {"episodes": {"ways": "all", "shots": shots, "queries": "all", "count": draws}}


def _distinct(found: SourceClass) -> int:
    """The images that `prepare` will keep. Only a small class is worth decoding for that."""
    if len(found.images) >= 2 * _SHOTS[-1]:
        return len(found.images)
    return len({one.pixel_hash for one in each(inspect, found.images) if not one.fault})


def _episodes(params: Meta, classes: list[SourceClass]) -> Meta:
    members = {split: [c for c in classes if c.split == split] for split in SPLITS}
    note("Classes: " + ", ".join(f"{len(members[split])} {split}" for split in SPLITS) + ".")

    def fit(split: str, way: int, shots: list[int], queries: int) -> dict[str, Any] | None:
        images = min([_PER_CLASS, *(len(c.images) for c in members[split])])
        if len(members[split]) < 2 or images < 2:
            return None
        shots = sorted({min(shot, images // 2) for shot in shots})
        # Where it can, leave an image spare: `prepare` drops copies.
        queries = min(queries, max(1, images - shots[-1] - 1))
        return _fit_to_groups(members[split], min(way, len(members[split])), shots, queries)

    episodes = fit("novel", max(params["episodes"]["ways"]), params["episodes"]["shots"], 15)
    if not episodes:
        raise _too_small(
            "Episodes need 2 novel classes of 2 pictures or more, in separate groups",
            members["novel"],
        )
    note(
        "Episodes: {way} ways, shots {shots}, {queries} queries a class, ".format(**episodes)
        + f"from up to {_PER_CLASS} images of each. params.yaml changes these, and "
        "`fewsight preset all-classes` scores all classes at once."
    )
    episodes["ways"] = [episodes.pop("way")]
    overlay: Meta = {"episodes": episodes}
    for stage in ("pretrain", "train_enhancer", "train_cose"):
        old = params[stage]["validation"]
        validation = fit("val", old["way"], old["shots"], old["queries"])
        overlay[stage] = {"validation": validation or {"episodes": 0}}
    training = fit("base", *(params["train_cose"][key] for key in ("way", "shots", "queries")))
    overlay["train_cose"] |= training or {}
    return overlay


def _fit_to_groups(
    classes: list[SourceClass], way: int, shots: list[int], queries: int
) -> Meta | None:
    """Episode settings, with `shots` and `queries` lowered until they fit into separate groups."""
    if any(map(has_groups, classes)):
        pairs = [
            (label, get_group(c, x))
            for label, c in enumerate(classes)
            for x in c.images[:_PER_CLASS]
        ]
        labels = np.array([label for label, _ in pairs])
        groups = np.unique([group for _, group in pairs], return_inverse=True)[1]

        def can_draw() -> bool:
            sampler = GroupSampler(labels, groups, shots[-1], queries)
            return not sampler.find_short_classes() and sampler.can_draw(way)

        while not can_draw():
            if queries > shots[-1]:
                queries -= 1
            elif shots[-1] > 1:
                shots = sorted({min(shot, shots[-1] - 1) for shot in shots})
            else:
                return None
    return {"way": way, "shots": shots, "queries": queries}


def _too_small(need: str, classes: list[SourceClass]) -> FewsightError:
    sizes = ", ".join(f"'{c.id}' has {len(c.images)}" for c in classes[:10])
    return FewsightError(
        f"{need}; {sizes or 'there are none'}. "
        "Add pictures, or use `fewsight fit`, which works from one picture a class."
    )
