"""What every reader is given, and how it reports a file that it can't read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from fewsight.data.benchmark import Benchmark
from fewsight.data.source import SourceError
from fewsight.errors import FewsightError


class Location(NamedTuple):
    folder: Path  # where to look
    root: Path  # the dataset's path, which is `folder` or lies above it
    benchmark: Benchmark
    box: bool  # whether to crop images to their boxes
    all_classes: bool = False  # whether they are scored at once, so that splits may divide images

    def prefix(self, file: Path) -> str:
        """What the ids of the images inside `file` start with."""
        return file.relative_to(self.root).with_suffix("").as_posix()


@contextmanager
def reading(path: Path) -> Iterator[None]:
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise SourceError(f"{path} is a pipe or a device, and not a file. Remove it.")
    try:
        yield
    except FewsightError:
        raise
    except Exception as error:  # parsers raise nearly anything on a file that is not theirs
        raise SourceError(
            f"Can't read {path} ({type(error).__name__}: {error}). Download it again."
        ) from error


def read_index(path: Path) -> dict[str, str]:
    """A text file whose lines are a key, a space and a value."""
    with reading(path):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        return dict(line.strip().split(" ", 1) for line in lines if line.strip())
