"""Find a dataset's near-duplicates with the detector of `fit`, in time linear in its size."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import count

import numpy as np

from fewsight.data.dataset import Dataset
from fewsight.data.decoding import each
from fewsight.data.images import pixels
from fewsight.data.readers.spool import Spool
from fewsight.data.sampling import get_group
from fewsight.data.source import ImageFile, SourceClass

BLOCK_SIZE = 50_000  # images that are searched at once; the search is quadratic in this


def find_near_duplicates(images: Sequence[ImageFile], labels: Sequence[str]) -> np.ndarray:
    """(images,): a number that each image shares with its near-duplicates."""
    from fewsight.duplicates.index import CopyIndex, components  # slow, as it imports torch

    links = []
    for rows in _divide_into_blocks(images, labels):
        block = {str(row): images[row] for row in rows}
        index = CopyIndex().updated([], block)
        block_links = index.links_among(list(block), [labels[row] for row in rows])
        links += [(rows[link[0]], rows[link[1]]) for link in block_links]
    return components(len(images), links)


def merge_groups(
    classes: Sequence[SourceClass], duplicate_sets: Mapping[str, int]
) -> dict[str, str]:
    """Each image's group by id, after joining the groups that have a near-duplicate in common."""
    from fewsight.duplicates.index import components

    groups = {image.id: get_group(c, image) for c in classes for image in c.images}
    names = sorted({groups[image_id] for image_id in duplicate_sets})
    nodes, first_nodes = {name: node for node, name in enumerate(names)}, dict[int, int]()
    links = [
        (first_nodes.setdefault(number, nodes[groups[image_id]]), nodes[groups[image_id]])
        for image_id, number in duplicate_sets.items()
    ]
    first_names: dict[int, str] = {}
    merged = {
        name: first_names.setdefault(component, name)
        for name, component in zip(names, components(len(names), links).tolist(), strict=True)
    }
    return {image_id: merged.get(group, group) for image_id, group in groups.items()}


def find_leaked_images(source: Dataset, target: Dataset) -> list[str]:
    """The novel ids of `target` that are (near-)duplicates of base or val images of `source`."""
    learned_hashes = {*source.pixel_hashes("base"), *source.pixel_hashes("val")}
    novel = target.split("novel")
    is_leaked = np.array([x in learned_hashes for x in target.pixel_hashes("novel")], bool)
    # `prepare` has searched within a dataset, and benchmarks keep their published protocol.
    is_published = source.about["benchmark"] and target.about["benchmark"]
    if learned_hashes and source.folder != target.folder and not is_published:
        learned_rows = np.union1d(source.split("base").rows, source.split("val").rows)
        spool, images, labels = Spool(), [], []
        for data, rows in [(source, learned_rows), (target, novel.rows)]:
            offsets = spool.add(data.files(rows))  # for random access, which shards lack
            for row, start, end in zip(rows, offsets, offsets[1:], strict=False):
                images.append(ImageFile(data.ids[row], partial(spool.read, start, end)))
                labels.append(f"{data.folder.name}/{data.class_ids[row]}")
        numbers = find_near_duplicates(images, labels)
        is_leaked |= np.isin(numbers[len(learned_rows) :], numbers[: len(learned_rows)])
    return [novel.ids[index] for index in np.flatnonzero(is_leaked)]


def _divide_into_blocks(images: Sequence[ImageFile], labels: Sequence[str]) -> Iterator[list[int]]:
    """One block if they fit. Otherwise each image is in two: by brightness, and by class."""
    if len(images) <= BLOCK_SIZE:
        yield from [list(range(len(images)))] if images else []
        return
    brightness = list(each(lambda image: pixels(image.read(), (8, 8)).mean(), images))
    by_brightness = np.argsort(brightness, kind="stable").tolist()
    # A large class goes in parts, since a fixed camera is recognised only across several classes.
    ranks: dict[str, Iterator[int]] = defaultdict(count)
    by_class = sorted(
        by_brightness, key=lambda row: (4 * next(ranks[labels[row]]) // BLOCK_SIZE, labels[row])
    )
    for order in (by_brightness, by_class):
        for block in np.array_split(order, math.ceil(len(images) / BLOCK_SIZE)):
            yield block.tolist()
