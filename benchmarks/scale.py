"""Every stage's time and peak memory on many images: `python -m benchmarks.scale ROWS [WAY]`.

The images are 32-pixel thumbnails in 1,000 classes. The encoders are tiny and random, but their
embeddings have the real widths. With WAY, episodes have that many classes and as many shots.
"""

import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from fewsight.project.editing import edit
from fewsight.project.init import init
from fewsight.project.template import DEFAULTS
from fewsight.settings import read_yaml

CLASSES = 1000
SPLITS = ["base"] * 580 + ["val"] * 160 + ["novel"] * 260  # tieredImageNet's shares
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
_MODELS = """
from pathlib import Path
from tests import tiny
tiny.blip(Path({0!r}, "blip"))
for name, width in [("main", 768), ("clip", 512)]:
    tiny.clip(Path({0!r}, name), embed_dim=width, layers=1, width=64, patch_size=32)
"""


def main(rows: int, way: int | None = None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch, "project")
        init(project)
        _write_images(project / "pictures", rows)
        # In another process, because a child's peak memory starts at its parent's.
        subprocess.run([sys.executable, "-c", _MODELS.format(str(project / "models"))], check=True)
        edit(project / "params.yaml", _params(way))
        os.environ |= {"FEWSIGHT_CACHE_DIR": f"{scratch}/store", "FEWSIGHT_BATCH_SIZE": "1024"}
        for words in _commands(project):
            with Path(scratch, "log").open("w+") as log:
                start = time.perf_counter()
                child = subprocess.Popen(
                    [sys.executable, *words], cwd=project, stdout=log, stderr=log
                )
                _, status, used = os.wait4(child.pid, 0)
                seconds, gigabytes = time.perf_counter() - start, used.ru_maxrss * _RSS_UNIT / 1e9
                if status:
                    sys.exit(Path(log.name).read_text()[-3000:])
            name = " ".join(words[1:]).removeprefix("stages.")
            print(f"{name:56}{seconds:8.1f} s{gigabytes:6.2f} GB", flush=True)


def _params(way: int | None) -> dict[str, Any]:
    main, clip = {"model": "models/main"}, {"model": "models/clip"}
    validation = {"rounds": 1, "episodes": 10}
    params: dict[str, Any] = {
        "source": "many",
        "datasets": {"many": {"path": "pictures"}},
        "features": {"main": main, "fusion": main, "clip": clip},
        "text": clip,
        "caption": {"model": "models/blip", "precision": "fp32", "max_tokens": 4, "size": 32},
        "episodes": {"queries": 15, "count": 100},
        "train_enhancer": {"epochs": 1, "validation": validation},
        "train_cose": {"steps": 2, "validation": validation},
        "methods": [name for name in read_yaml(DEFAULTS)["methods"] if name != "cose_distilled"],
    }
    if way:
        params["episodes"] |= {"ways": [way], "shots": [way]}
        params["methods"].remove("cose")  # it compares every pair of an episode's images
    return params


def _write_images(folder: Path, rows: int) -> None:
    folder.mkdir()
    lines = (f"{n},thing {n},{split}\n" for n, split in enumerate(SPLITS))
    (folder / "classes.csv").write_text("class_id,name,split\n" + "".join(lines))
    rng = np.random.default_rng(0)
    patterns = rng.integers(0, 200, (CLASSES, 4, 4, 3), np.uint8).repeat(8, 1).repeat(8, 2)
    for first in range(0, rows, 10_000):
        labels, files = np.arange(first, min(rows, first + 10_000)) % CLASSES, []
        for array in patterns[labels] + rng.integers(0, 56, (len(labels), 32, 32, 3), np.uint8):
            Image.fromarray(array).save(file := io.BytesIO(), "JPEG")
            files.append({"bytes": file.getvalue()})
        pq.write_table(pa.table({"image": files, "label": labels}), folder / f"{first:07}.parquet")


def _commands(project: Path) -> list[list[str]]:
    """Each stage's arguments to Python, in an order in which they can run."""
    import networkx
    from dvc.repo import Repo

    with Repo(str(project)) as repo:
        return [stage.cmd.split()[1:] for stage in networkx.dfs_postorder_nodes(repo.index.graph)]


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
