"""From an answer to the next picture in `fewsight label`, on a pile of 50,000, and its memory.

The command runs as users run it, and is asked what its page asks. The images are small and random,
and a scratch store holds Gaussian embeddings of the real widths. The baseline is the usual way:
scikit-learn's logistic regression, fitted again, and the smallest margin in the whole pile.
"""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import requests
from sklearn.linear_model import LogisticRegression

from benchmarks.fit_scale import WIDTHS, fill_store, write_images
from benchmarks.timing import empty_cache, seconds, speedup
from fewsight.data.dataset import content_key
from fewsight.machine import cache_dir

PILE, CLASSES = 50_000, 20
LABELS = (50, 200, 500, 1000)  # that the model has when the timing starts
ANSWERS, THINKING = 30, 0.5  # and the seconds that she takes for each


class Page:
    def __init__(self, address: str, truth: dict[str, str]) -> None:
        self.address, self.truth, self.others = address, truth, ThreadPoolExecutor(1)
        self.http = requests.Session()
        self.http.trust_env = False  # no proxy

    def call(self, name: str, **arguments: Any) -> Any:
        response = self.http.post(f"{self.address}api/{name}", json=arguments)
        response.raise_for_status()
        return response.json()

    def label(self, keys: list[str]) -> None:
        self.call("label", labels={key: self.truth[key] for key in keys}, new_class=True)

    def ask(self) -> None:
        self.key = self.call("question")["key"]
        self.http.get(f"{self.address}pictures/{self.key}/large").raise_for_status()

    def answer(self) -> None:
        self.label([self.key])
        self.call("state")
        self.ask()
        self.others.submit(self.call, "quality", precision=0.95)


def run() -> Iterator[dict[str, Any]]:
    graphs = cache_dir() / "graphs"
    graphs.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, empty_cache():
        (cache_dir() / "graphs").symlink_to(graphs)
        (pile := Path(scratch, "pile")).mkdir()
        paths, names = write_images(pile, PILE), [f"class {n}" for n in range(CLASSES)]
        labels = [n % CLASSES for n in range(PILE)]
        fill_store(paths, labels, names)
        truth = {content_key(p.read_bytes()): names[n] for p, n in zip(paths, labels, strict=True)}
        with _serving(pile, Path(scratch, "model")) as (address, process):
            cases = list(_cases(Page(address, truth), process))
    for case in cases:
        yield case | speedup(case.pop("median"), _baseline(case["labels"]))


def _cases(page: Page, process: int) -> Iterator[dict[str, Any]]:
    def wait_for_the_pile() -> None:
        while page.call("state")["read"] < PILE:
            time.sleep(1)

    reading = seconds(wait_for_the_pile)
    for count in LABELS:
        page.label(page.call("browse", show="unlabelled")[: count - page.call("state")["labelled"]])
        page.ask()
        times = []
        for _ in range(ANSWERS):
            time.sleep(THINKING)
            times.append(seconds(page.answer))
        peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]
        yield {
            "case": f"{PILE} pictures, {count} labels",
            "labels": count,
            "median": median(times),
            "slowest": round(max(times), 3),
            "peak GB": round(int(peak) * 1024 / 1e9, 2),
            "seconds to open the pile": round(reading),
        }


@contextmanager
def _serving(pile: Path, model: Path) -> Iterator[tuple[str, int]]:
    program = Path(sys.executable).with_name("fewsight")
    words = map(str, [program, "label", pile, "-o", model, "--no-browser"])
    with subprocess.Popen(list(words), stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().split()[-1], process.pid
        finally:
            process.kill()


def _baseline(count: int) -> float:
    width = sum(int(np.prod(shape)) for shapes in WIDTHS.values() for shape in shapes)
    rng, labels = np.random.default_rng(0), np.arange(PILE) % CLASSES
    x = rng.standard_normal((PILE, width), np.float32)
    for label in range(CLASSES):
        x[label::CLASSES] += 0.5 * rng.standard_normal(width, np.float32)

    def suggest(known: int) -> int:
        fitted = LogisticRegression(max_iter=1000).fit(x[:known], labels[:known])
        second, first = np.partition(fitted.predict_proba(x), -2)[:, -2:].T
        return int((first - second).argmin())

    return median(seconds(partial(suggest, count + n)) for n in range(3))
