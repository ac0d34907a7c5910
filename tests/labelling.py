"""A small pile, and `fewsight label` running on it."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from fewsight.data.dataset import content_key
from tests.test_cli import TINY
from tests.tiny import sample

NAMES = ["cat", "dog", "bird"]


def write_pile(each=20, names=NAMES):
    """Gives each picture's class, by key."""
    Path("pile").mkdir(exist_ok=True)
    truth = {}
    for label, name in enumerate(names):
        for number in range(each):
            sample(label, number).save(path := Path(f"pile/{label}-{number:02}.png"))
            truth[content_key(path.read_bytes())] = name
    return truth


@contextmanager
def running(*options):
    """The process and the page's address."""
    words = [Path(sys.executable).with_name("fewsight"), "label", "pile", "-o", "m", "--no-browser"]
    with subprocess.Popen([*words, *TINY, *options], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()
