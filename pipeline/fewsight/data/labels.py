"""Notice one class under two spellings, before it becomes two classes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from decimal import Decimal

from fewsight.data.tables import same_text
from fewsight.errors import FewsightError

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,3})?")
_LEADING_ZEROS = re.compile(r"(?<![\d.,])0+(?=\d)")
_DATE_LIKE = re.compile(r"\d{1,4}[-/]\d{1,4}")  # such as the range 10-20
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_DATE = re.compile(rf"(?i)\d\d?[-. ]+{_MONTH}|{_MONTH}[-. ]+\d\d|\d+[-/.]\d+[-/.]\d+")
_LETTER = re.compile(r"[^\W\d_]")
_LONGEST = 200  # it must serve as a folder's name
_ENOUGH = 3  # examples, for a letter in its other case to be a class and not a slip
# What spreadsheets and unzip tools take UTF-8 for, in various countries.
_LEGACY_ENCODINGS = ("cp1252", "latin-1", "mac_roman", "cp437", "cp1250", "cp1251", "cp932", "gbk")


def refuse_lookalikes(labels: Iterable[object], known: Iterable[object] = ()) -> None:
    """Refuse a new label that is another label, or a `known` class, spelled differently.

    `labels` has one label per new example, repeats included: the counts tell the letter classes
    `a` and `A` from a slip. `known` are a model's classes, which may resemble each other.
    """
    counts = Counter(label for label in labels if isinstance(label, str))
    classes = dict.fromkeys(label for label in known if isinstance(label, str))
    _refuse_dates([label for label in counts if label not in classes], list(classes))
    for first, second, cause in _lookalikes([*classes | counts]):
        new = [label for label in (first, second) if label not in classes]
        if not new or _are_letters(first, second, [counts[label] for label in new]):
            continue
        # Keep the model's spelling, or else the commoner one.
        keep, change = sorted((first, second), key=lambda x: (x not in classes, -counts[x]))
        whose = "the model's class" if keep in classes else "the label"
        raise FewsightError(
            f"The label {change!r} and {whose} {keep!r} differ only in {cause}. If they are one "
            "class, spell them alike. If they are two, give them names that differ more."
        )


def is_missing_label(text: str) -> bool:
    """Whether `text` is empty, or is how NumPy, pandas or MATLAB write a missing value."""
    return same_text(text) in ("", "nan", "NaN", "<NA>")


def read_group(value: object) -> str:
    """Return the name of the group `value`, or "" if it is missing.

    One missing value turns a column of whole numbers into floats, so 1.0 is the group 1.
    """
    name = same_text(str(int(value) if isinstance(value, float) and value.is_integer() else value))
    return "" if is_missing_label(name) or name in ("None", "null", "NULL", "NaT") else name


def class_name(text: str) -> str:
    """A name that someone typed, as a table would give it back."""
    name = same_text(text)
    if not 0 < len(name.encode(errors="replace")) <= _LONGEST or any(map(_is_control, name)):
        raise FewsightError(
            f"{text[:40]!r} can't name a class. Give one line of text, of {_LONGEST} bytes at most."
        )
    return name


def _is_control(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")


def _refuse_dates(new: list[str], classes: list[str]) -> None:
    """A spreadsheet shows `10-20` as `Oct-20`, and saves it so."""
    date, original = (
        next(filter(pattern.fullmatch, labels), None)
        for pattern, labels in [(_DATE, new), (_DATE_LIKE, classes)]
    )
    if date and original and not any(map(_DATE.fullmatch, classes)):
        raise FewsightError(
            f"The label {date!r} looks like a date that a spreadsheet made of a class such as "
            f"{original!r}. Import the label column as text, or else rename the new class."
        )


def _lookalikes(labels: list[str]) -> Iterator[tuple[str, str, str]]:
    """Pairs of labels, and what they differ in."""
    by_key: dict[str | Decimal, list[str]] = {}
    for label in labels:
        alike = by_key.setdefault(_key(label), [])
        yield from ((other, label, _difference(other, label)) for other in alike)
        alike.append(label)
    cause = "text encoding, as when a table is not opened or saved as UTF-8"
    for label in labels:
        for garbled in _garbled(label):
            others = by_key.get(_key(garbled), [])
            yield from ((label, other, cause) for other in others if other != label)


def _key(label: str) -> str | Decimal:
    """Equal for all spellings of a label."""
    visible = "".join(c for c in label if c.isspace() or unicodedata.category(c)[0] != "C")
    text = unicodedata.normalize("NFKC", visible).lower().strip()
    if _NUMBER.fullmatch(text):
        return Decimal(text.replace(",", "."))
    return _LEADING_ZEROS.sub("", re.sub(r"[\s_]+", " ", text))


def _difference(first: str, second: str) -> str:
    if first.lower() == second.lower():
        return "upper and lower case"
    if isinstance(_key(first), Decimal) or first.replace("0", "") == second.replace("0", ""):
        return "leading zeros or number format, which spreadsheets change"
    return "case, spacing or Unicode form"


def _garbled(label: str) -> Iterator[str]:
    """What a label turns into when its bytes are read, or written, in the wrong encoding."""
    if label.isascii():
        return
    for encoding in _LEGACY_ENCODINGS:
        yield same_text(label.encode(errors="replace").decode(encoding, errors="replace"))
    saved = label.encode("cp1252", errors="replace")
    if len(label) > 1:  # or a question mark could be no class among other characters
        yield saved.decode(errors="replace")


def _are_letters(first: str, second: str, counts: list[int]) -> bool:
    """Whether labels such as `a` and `A`, or `letter_a` and `letter_A`, are meant as two."""
    one, other = (re.findall(r"[^\W_]+|.", same_text(label)) for label in (first, second))
    if len(one) != len(other) or one == other:
        return False
    differing = [
        word for pair in zip(one, other, strict=True) if len(set(pair)) > 1 for word in pair
    ]
    balanced = len(counts) == 2 and max(counts) <= 2 * min(counts)
    return all(map(_LETTER.fullmatch, differing)) and (balanced or min(counts) >= _ENOUGH)
