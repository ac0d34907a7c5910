"""Small datasets in the forms that real ones have, with images whose colour tells their class."""

import io
import json
import pickle
import subprocess
import sys

import numpy as np
from PIL import Image

from fewsight.data.benchmark import find
from fewsight.data.dataset import Dataset
from fewsight.data.images import decode
from fewsight.data.prepare import DatasetSettings, divided, prepare, read_named

FILES = {"base": "train", "val": "val", "novel": "test"}
EACH = 2  # images a class


def few(benchmark):
    """Two classes of each of a benchmark's splits."""
    listed = find(benchmark).listed
    return [row for split in FILES for row in [r for r in listed if r.split == split][1:3]]


def by_split(rows):
    """Each split's usual file name, and its (place among `rows`, row) pairs."""
    parts = {
        name: [(k, r) for k, r in enumerate(rows) if r.split == s] for s, name in FILES.items()
    }
    return [(name, part) for name, part in parts.items() if part]


def colour(k, n):
    """Of the `n`th image of the `k`th class. Red is above blue, so that a swap shows."""
    return 250 - 12 * k, 100 + 20 * n, 20


def array(k, n, size=(8, 8)):
    return np.full((*size, 3), colour(k, n), np.uint8)


def stack(part, size=(8, 8)):
    """The images of a split's classes, in turn, and the `k` of each."""
    order = [(k, n) for n in range(EACH) for k, _ in part]
    return np.stack([array(k, n, size) for k, n in order]), [k for k, _ in order]


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def write(path, content):
    """Bytes or text as they are, an array as an image file, and the rest as JSON or a pickle."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        content = png(content)
    elif not isinstance(content, str | bytes):
        content = json.dumps(content) if path.suffix == ".json" else pickle.dumps(content, 2)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_folders(root, rows, folder):
    for k, row in enumerate(rows):
        for n in range(EACH):
            write(root / folder(row) / f"{n}.jpg", array(k, n))


def prepared(root, benchmark=None, **settings):
    prepare(DatasetSettings(path=str(root), benchmark=benchmark, **settings), root.with_name("out"))
    return Dataset(root.with_name("out"))


def read_source(settings):
    return divided(read_named(settings).classes, settings)


def class_images(data, class_id):
    rows = [row for row, found in enumerate(data.class_ids) if found == class_id]
    return [np.asarray(decode(file)).astype(int) for file in data.files(rows)]


def assert_holds(data, rows):
    """Just these classes, each with its own images, which are of one colour to their edges."""
    assert sorted(data.classes) == sorted(rows)
    for k, row in enumerate(rows):
        found = class_images(data, row.id)
        assert len(found) == EACH
        for n, image in enumerate(found):
            assert abs(image - colour(k, n)).max() <= 3, (row.id, n)  # a crop is saved as JPEG


def refusals_under_caps(call, paths):
    """What `call` says of each `path`, in a process with little memory and little time."""
    script = f"""
import resource, sys
from pathlib import Path
from fewsight.data.archives import unpack
from fewsight.data.images import decode
from fewsight.data.prepare import DatasetSettings, prepare
from fewsight.errors import FewsightError
from fewsight.project.params import check_params
from fewsight.settings import read_yaml
used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used + 2**28,) * 2)
resource.setrlimit(resource.RLIMIT_FSIZE, (2**25,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (round(sum(resource.getrusage(0)[:2])) + 5,) * 2)
for path in map(Path, sys.argv[1:]):
    try:
        {call}
        print("accepted")
    except FewsightError as error:
        print(repr(str(error)))
"""
    command = [sys.executable, "-c", script, *map(str, paths)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return dict(zip([path.name for path in paths], done.stdout.splitlines(), strict=True))
