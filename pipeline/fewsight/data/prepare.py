"""From a user's folder to a prepared dataset: name and split the classes, check the images."""

import io
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from annotated_types import Interval
from tqdm import tqdm

from fewsight.data.benchmark import find
from fewsight.data.changes import file_states
from fewsight.data.classes import apply_table, split_at_random
from fewsight.data.dataset import (
    Class,
    Packed,
    write_classes,
    write_groups,
    write_images,
    write_test_ids,
)
from fewsight.data.holdout import with_test_images
from fewsight.data.inspection import listing, refuse_or_skip
from fewsight.data.near_duplicates import merge_groups
from fewsight.data.readers.layout import DatasetSource, read_layout
from fewsight.data.sampling import has_groups, is_clipart, shuffle_images
from fewsight.data.selection import Rejections, Selector
from fewsight.data.source import SPLITS, TEST, SourceClass, plain_name, refuse_shared
from fewsight.data.standard import departures
from fewsight.errors import FewsightError, note
from fewsight.settings import Count, Whole

ATTEMPTS = 3  # at reading a folder that changes meanwhile
_ALL_AT_ONCE = ", or score all classes at once, with `ways: all` and `queries: all` in `episodes`"


@dataclass(frozen=True, kw_only=True)
class DatasetSettings:
    path: str
    benchmark: str | None = None
    box: bool | None = None  # crop images to their boxes; by default, as the benchmark does
    max_per_class: Count | dict[Literal["base", "val", "novel", "test"], Count] | None = None
    # How `max_per_class` chooses. By default "random", and "first" for benchmarks and the clipart.
    sampling: Literal["random", "first"] | None = None
    split_seed: Whole = 0
    test_share: Annotated[float, Interval(gt=0, lt=1)] = 0.4  # where the data has no test split
    skip_damaged: bool = False
    follow_links: bool = False
    checked: bool = False  # whether a person has checked the predictions among its labels

    def __post_init__(self) -> None:
        official = find(self.benchmark).official
        if self.box and official not in ("cub", "aircraft", "cars"):
            raise FewsightError("only CUB, Aircraft and Cars have boxes. Remove `box`.")

    def limit(self, split: str) -> int | None:
        limits = self.max_per_class
        return dict[str, int](limits.items()).get(split) if isinstance(limits, dict) else limits


def prepare(settings: DatasetSettings, folder: Path, all_classes: bool = False) -> None:
    """Starts again if the source changes meanwhile: DVC hashes it only after the stage ends."""
    root = Path(settings.path)
    before = file_states(root, skip=folder)
    for _ in range(ATTEMPTS):
        failure = None
        try:
            _prepare_once(settings, folder, all_classes)
        except (FewsightError, OSError) as error:  # perhaps over a file that was half copied
            failure = error
        after = file_states(root, skip=folder)
        if after == before:
            if failure:
                raise failure
            return
        changed, _ = min(after.items() ^ before.items())
        note(f"{changed} changed while {root} was being read.")
        for shard in folder.glob("images/shard-*.parquet"):
            shard.unlink()
        before = after
    raise FewsightError(
        f"{root} changed each of the {ATTEMPTS} times that it was read, last at {changed}. Wait "
        "until nothing writes there, or use a copy of the folder, and run `dvc repro` again."
    )


def _prepare_once(settings: DatasetSettings, folder: Path, all_classes: bool) -> None:
    classes, box, named = read_named(settings, all_classes)
    selector, rejections = Selector(), Rejections()
    # A benchmark keeps its published protocol, which has no groups.
    groups = {} if settings.benchmark else _find_groups(classes, settings, all_classes, selector)
    classes = divided(classes, settings, all_classes, groups)
    if not settings.follow_links:
        _refuse_unwatched(classes, Path(settings.path))
    selected: list[tuple[str, SourceClass]] = []
    write_images(folder, _checked(classes, settings, selector, rejections, selected))
    write_groups(folder, {image_id: groups[image_id] for image_id, _ in selected} if groups else {})
    kept, copies = Counter(found.id for _, found in selected), rejections.copy_counts
    test = [image_id for image_id, found in selected if found.split == TEST]
    if all_classes:
        write_test_ids(folder, test)
    classes = [found for found in classes if found.split != TEST]
    differences: list[tuple[str, str]] = []
    if settings.benchmark:
        differences += departures(
            find(settings.benchmark), classes, kept=kept, copies=copies, box=box
        )
        differences += [("novel", "all classes are scored at once")] if all_classes else []
    about = {"benchmark": settings.benchmark, "departures": differences, "named": named}
    write_classes(folder, [Class(c.id, c.name, c.split) for c in classes if kept[c.id]], about)
    sizes = Counter(c.split for c in classes if kept[c.id])
    images = f"{kept.total()} pictures" + (f", {len(test)} of them for testing" if test else "")
    note(f"{images}; classes: " + ", ".join(f"{sizes[s]} {s}" for s in SPLITS))
    if duplicate_ids := [
        image_id for image_id, _ in selected if image_id in selector.duplicate_sets
    ]:
        note(listing("Grouped with their near-duplicates", duplicate_ids, 10))
    if differences:
        note(listing(f"Not the standard {settings.benchmark}", [text for _, text in differences]))
    if not named:
        note(
            "This copy has numbers for classes, and no names. That rules out the methods that read "
            "names: pmce, fusion with names, zero_shot, tip_adapter, gda and caption_match. A "
            f"classes.csv in {settings.path} can name them, by ids such as '{classes[0].id}'."
        )


def read_named(settings: DatasetSettings, all_classes: bool = False) -> DatasetSource:
    """The classes at `settings.path`, with their names and any splits. No image is decoded."""
    root = Path(settings.path)
    classes, box, named = read_layout(root, find(settings.benchmark), settings.box, all_classes)
    if not settings.checked and (ids := [x for found in classes for x in found.predicted_ids]):
        raise FewsightError(
            f"{len(ids)} labels in {root}, such as that of {ids[0]}, are predictions that nobody "
            "has checked, so they can't test a method. Remove those images. If you have checked "
            "them all, set `checked: true` for this dataset, or pass --checked to `init`."
        )
    table = root / "classes.csv"
    if table.exists() and not (settings.benchmark and named):
        apply_table(classes, table, root)
        named = named or all(found.name for found in classes)
    for found in classes:
        found.name = found.name or plain_name(found.id)
    if 0 < len(unsplit := [found for found in classes if not found.split]) < len(classes):
        raise FewsightError(
            f"{table} gives no split for {len(unsplit)} classes, such as '{unsplit[0].id}'. "
            "Give every class a split, or none."
        )
    return DatasetSource(classes, box, named)


def divided(
    classes: list[SourceClass],
    settings: DatasetSettings,
    all_classes: bool = False,
    merged_groups: Mapping[str, str] | None = None,
) -> list[SourceClass]:
    """Each class in a split, and for scoring `all_classes` at once, with its test images.

    A class's images are in the order in which `max_per_class` takes them.
    """
    if all_classes:
        share, seed = settings.test_share, settings.split_seed
        classes = with_test_images(classes, share, seed, merged_groups or {})
    else:
        refuse_shared(classes, _ALL_AT_ONCE)
        if not any(found.split for found in classes):
            split_at_random(classes, settings.split_seed)
    is_published = settings.benchmark or is_clipart(found.id for found in classes)
    sampling = settings.sampling or ("first" if is_published else "random")

    def order_images(found: SourceClass) -> SourceClass:
        is_capped = len(found.images[: settings.limit(found.split)]) < len(found.images)
        if is_capped and (sampling == "random" or (has_groups(found) and not settings.benchmark)):
            return replace(found, images=shuffle_images(found, settings.split_seed))
        return found

    return list(map(order_images, classes))


def _find_groups(
    classes: list[SourceClass], settings: DatasetSettings, all_classes: bool, selector: Selector
) -> dict[str, str]:
    """Each image's group by id, in which near-duplicates are joined.

    Only images within `max_per_class` are searched. Near-duplicates change which those are, so the
    search repeats, on twice as many images each time, until it covers the selection.
    """
    factor = 1
    while True:
        groups = merge_groups(classes, selector.duplicate_sets)
        try:
            with redirect_stderr(io.StringIO()) as notes:  # the final division prints them
                division = divided(classes, settings, all_classes, groups)
        except FewsightError:
            note(notes.getvalue().rstrip())
            raise
        if not selector.extend_search(division, settings.limit, factor):
            return groups
        factor *= 2


def _refuse_unwatched(classes: Sequence[SourceClass], root: Path) -> None:
    """DVC does not look inside a linked folder, so its results would go stale without a word."""
    for name in sorted({p.id.rpartition("/")[0] for found in classes for p in found.images}):
        if not (root / name).resolve().is_relative_to(root.resolve()):
            raise FewsightError(
                f"{root / name} lies outside {root}, where DVC would not see changes. Link the "
                "files instead (`cp -rs`), or set `follow_links: true` for this dataset and run "
                "`dvc repro -f prepare` after each change."
            )


def _checked(
    classes: Sequence[SourceClass],
    settings: DatasetSettings,
    selector: Selector,
    rejections: Rejections,
    selected: list[tuple[str, SourceClass]],
) -> Iterator[Packed]:
    """The selected images. Fills `rejections`, and `selected` with each one's id and class."""
    rejections.faults += [f"{c.id}: a class without pictures" for c in classes if not c.images]
    selection = selector.select_images(classes, settings.limit, rejections)
    total = sum(len(found.images[: settings.limit(found.split)]) for found in classes)
    for found, image, inspection in tqdm(selection, "prepare", total, unit="image"):
        selected.append((image.id, found))
        yield image.id, found.id, inspection.file or image.read(), inspection.pixel_hash
    how_to_skip = "set `skip_damaged: true` for this dataset"
    refuse_or_skip(rejections.faults, settings.skip_damaged, how_to_skip)
    if rejections.within_split:
        note(listing("Left out, as copies of an earlier picture", rejections.within_split))
    if rejections.across_splits:
        note(listing("Left out, as copies of a picture in another split", rejections.across_splits))
    if not selected:
        raise FewsightError(f"{settings.path} has no readable picture. Check the path.")
