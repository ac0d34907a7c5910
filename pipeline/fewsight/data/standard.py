"""How a prepared copy differs from its benchmark, so that its results are not taken for it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from fewsight.data.benchmark import Benchmark
from fewsight.data.source import SPLITS, SourceClass

_COPIES = 0.01  # genuine benchmarks repeat a few images: CIFAR-100 has 26 copies in 60,000


def departures(
    benchmark: Benchmark,
    classes: Sequence[SourceClass],
    *,
    kept: Counter[str],
    copies: Counter[str],
    box: bool,
) -> Iterator[tuple[str, str]]:
    """Each difference, after the split that it is in, or "" for all of them.

    `kept` and `copies` count each class's images, and `box` says whether they are cropped.
    """
    for split in SPLITS:
        members = [found for found in classes if found.split == split]
        count, standard = sum(kept[c.id] > 0 for c in members), benchmark.class_counts[split]
        if count != standard:
            yield split, f"{count:,} {split} classes, where the benchmark has {standard:,}"
        if short := sum(0 < kept[c.id] + copies[c.id] < benchmark.fewest for c in members):
            yield split, f"{short:,} {split} classes of under {benchmark.fewest} pictures"
        there = sum(len(c.images) for c in members)
        used, repeated = (sum(tally[c.id] for c in members) for tally in (kept, copies))
        standard = benchmark.images.get(split, there)
        excused = repeated if repeated <= _COPIES * standard else 0
        if count and used + excused != standard:
            whole = "benchmark" if benchmark.images else "copy"
            yield split, f"{used:,} {split} pictures, where the {whole} has {standard:,}"
        elif count and there != standard:
            yield (
                split,
                f"{split} pictures taken from {there:,}, where the benchmark has {standard:,}",
            )
    if box and not benchmark.box:
        yield "", "pictures cropped to their boxes, where the benchmark has them whole"
    if benchmark.box and not box:
        yield "", "whole pictures, where the benchmark crops them to their boxes"
