"""The one exception that users see without a traceback."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class FewsightError(ValueError):
    """Something that the user can put right. The message names the cause and the remedy."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """What to say after refusing `name`."""
    choices = list(valid)
    nearest = get_close_matches(name, choices, n=1)
    hint = f"Did you mean '{nearest[0]}'? " if nearest else ""
    return f"{hint}Valid names: {', '.join(choices) or 'none'}."


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a file name can't drive a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def note(text: str) -> None:
    """Tell the user something that does not stop the work."""
    print(printable(text), file=sys.stderr)


@contextmanager
def plain_errors() -> Iterator[None]:
    """End the program with a message on faults of input or of the machine, such as a full disk."""
    try:
        yield
    except (FewsightError, OSError) as error:
        sys.exit(printable(f"Error: {error}"))
