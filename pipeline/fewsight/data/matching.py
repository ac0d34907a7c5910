"""Recognise a copy's classes in a benchmark's list, however the copy spells or numbers them."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from fewsight.data.benchmark import Benchmark, letters
from fewsight.data.dataset import Class
from fewsight.data.source import SourceClass
from fewsight.errors import FewsightError, note

_NUMBER = re.compile(r"((base|val|novel)-)?\d+(_\d+)?")  # FRN's tiered folders have two
_SPELLINGS: list[Callable[[str], str]] = [
    str,
    letters,
    lambda name: letters(re.sub(r"\(.*?\)", "", name)),  # `Corn_(maize)___healthy`
    lambda name: letters(name.partition(",")[0]),  # ImageNet's `tench, Tinca tinca`
]


def match(classes: list[SourceClass], benchmark: Benchmark, root: Path) -> list[SourceClass]:
    """The benchmark's classes with its ids, names and splits; or nameless ones, as they came."""
    if only_numbers(classes):
        rows = _by_number(classes, benchmark)
        if not rows and all(found.split for found in classes):
            return classes
    else:
        rows = _by_name(classes, benchmark)
    if not rows:
        raise FewsightError(
            f"The classes in {root}, such as '{classes[0].id}', are not those of {benchmark.name}, "
            f"such as '{benchmark.listed[0].id}'. Correct `path` or `benchmark`."
        )
    if others := [found.id for found in classes if found.id not in rows]:
        note(
            f"{len(others)} classes are not in {benchmark.name} and not used, such as {others[0]}."
        )
    matched: dict[str, SourceClass] = {}
    for found in classes:
        if row := rows.get(found.id):
            _refuse_conflict(found, row, matched.get(row.id), benchmark)
            matched[row.id] = SourceClass(
                row.id, found.images, row.name or found.name, row.split or found.split
            )
    return [matched[class_id] for class_id in sorted(matched)]


def only_numbers(classes: Sequence[SourceClass]) -> bool:
    return all(is_number(found.id) for found in classes)


def is_number(name: str) -> bool:
    return bool(_NUMBER.fullmatch(name))


def _by_number(classes: Sequence[SourceClass], benchmark: Benchmark) -> dict[str, Class]:
    """All or none: numbers that run another way would give wrong names without a sign."""
    listed = {
        str(number) if benchmark.numbered else row.id: row
        for number, row in enumerate(benchmark.listed)
    }
    rows = {}
    for found in classes:
        row = listed.get(found.id.lstrip("0") or "0")
        if not row or _disagree(found, row):
            return {}
        rows[found.id] = row
    return rows


def _by_name(classes: Sequence[SourceClass], benchmark: Benchmark) -> dict[str, Class]:
    rows: dict[str, Class] = {}
    for spell in _SPELLINGS:
        spelled = {(spell(text), row) for row in benchmark.listed for text in (row.id, row.name)}
        uses = Counter(text for text, _ in spelled)
        known = {text: row for text, row in spelled if text and uses[text] == 1}
        rows = {c.id: known[spell(c.id)] for c in classes if spell(c.id) in known} | rows
    # Where the known names confirm the labels' order, it tells the others: `cra` is CIFAR's crab.
    order = dict(enumerate(benchmark.listed if benchmark.numbered else []))
    by_label = {found.id: order[found.label] for found in classes if found.label in order}
    return by_label if rows and rows.items() <= by_label.items() else rows


def _disagree(found: SourceClass, row: Class) -> bool:
    return bool(found.split and row.split and found.split != row.split)


def _refuse_conflict(
    found: SourceClass, row: Class, earlier: SourceClass | None, benchmark: Benchmark
) -> None:
    if _disagree(found, row):
        raise FewsightError(
            f"Class '{found.id}' is {found.split} in this copy, but {row.split} in "
            f"{benchmark.name}. Choose the benchmark that the copy was made for, or set "
            "`benchmark: null` to keep the copy's splits."
        )
    if earlier:
        raise FewsightError(
            f"Class '{row.id}' is in this copy twice, once as '{found.id}'. Keep one of the two."
        )
