"""The built-in benchmarks: each is a class list and an entry in benchmarks/facts.yaml."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from fewsight.data.dataset import Class
from fewsight.data.tables import read_csv
from fewsight.errors import FewsightError, suggest
from fewsight.settings import read_yaml

BENCHMARKS = Path(__file__).with_name("benchmarks")


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """Without a name, this stands for a user's own data."""

    name: str = ""
    images: dict[str, int] = field(default_factory=dict)  # per split, where that is known
    per_class: int | None = None  # only a class's first images belong to it
    fewest: int = 0  # images of a class, where only that is known
    box: bool = False  # images are cropped to their object
    train_only: bool = False  # of a release that divides each class into train and test

    official: str = ""  # the reader of the makers' own layout
    called: list[str] = field(default_factory=list)  # by copies' folders and files, besides `name`
    numbered: bool = False  # copies may number the classes by their row in the list, from 0

    classes_of: str = ""  # another benchmark, whose list serves without its splits
    classes: dict[str, int] = field(default_factory=dict)  # per split, where no list tells
    novel_groups: list[str] = field(default_factory=list)  # the novel classes' supercategories

    terms: str = ""
    downloads: dict[str, str] = field(default_factory=dict)  # each archive's URL and checksum
    elsewhere: str = ""  # how to get it where there is no download

    @cached_property
    def listed(self) -> list[Class]:
        if self.classes_of:
            return [row._replace(split="") for row in find(self.classes_of).listed]
        rows = read_csv(BENCHMARKS / f"{self.name}.csv", ["class_id"], ["name", "split"])
        return [Class(*row.values()) for row in rows]

    @cached_property
    def class_counts(self) -> Counter[str]:
        return Counter(self.classes or (row.split for row in self.listed))

    def is_called(self, name: str) -> bool:
        return letters(name) in map(letters, [self.name, *self.called])


@cache
def benchmarks() -> dict[str, Benchmark]:
    facts = read_yaml(BENCHMARKS / "facts.yaml")
    return {name: Benchmark(name=name, **entry) for name, entry in facts.items()}


def find(name: str | None) -> Benchmark:
    if name is None:
        return Benchmark()
    if name.lower() == "cub":
        raise FewsightError(
            "CUB has three class splits, whose results can't be compared. Choose cub_frn (FRN), "
            "cub_chen (Chen et al.) or cub_feat (FEAT and DeepEMD)."
        )
    if name not in benchmarks():
        raise FewsightError(f"no such benchmark. {suggest(name, benchmarks())}")
    return benchmarks()[name]


def letters(name: str) -> str:
    """A name without the case and the punctuation in which copies differ."""
    return re.sub(r"[\W_]+", "", name.lower())
