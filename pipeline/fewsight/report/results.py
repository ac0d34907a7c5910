"""A run's evaluations, read back from its artifacts."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fewsight.artifacts import Meta, read_table
from fewsight.data.dataset import Dataset, Split
from fewsight.data.episodes import Episodes, read_episodes
from fewsight.errors import FewsightError
from fewsight.evaluation.statistics import Estimate, estimate
from fewsight.inputs.table import Artifact, resolve, upstream

_WITHHELD = ("accuracy", "ci95", "pool_ci95", "ece")


@dataclass(frozen=True)
class Result:
    """One method on one dataset."""

    method: str
    folder: Path
    meta: Meta
    predictions: pa.Table

    @property
    def target(self) -> str:
        """The built-in method or the file that its entry names."""
        return self.meta.get("method", self.method)

    @property
    def configs(self) -> dict[str, Meta]:
        """That of each frozen model behind it, by view: backbones first, and text encoders last."""
        configs = dict(self.meta["encoders"])
        text = {name: configs.pop(name) for name in ("captions", "names") if name in configs}
        if "captions" in text:
            configs["captioner"] = text["captions"]["captioner"]
        return configs | text

    @property
    def encoders(self) -> str:
        return ", ".join(dict.fromkeys(c["model"] for c in self.configs.values())) or "none"

    def inputs(self, params: Meta) -> list[Artifact]:
        """All that it rests on."""
        if "inputs" in self.meta:
            return [Artifact(*artifact) for artifact in self.meta["inputs"]]
        return sorted(
            upstream(resolve(self.meta["reads"], {}, params).values(), params)
        )  # format 1

    @property
    def passed(self) -> bool:
        return all(score["audit_passed"] for score in self.meta["scores"].values())

    @property
    def scores(self) -> dict[str, Meta]:
        """By setting. A method that failed the audit in any of them has no accuracy."""
        return {
            setting: {k: v for k, v in score.items() if self.passed or k not in _WITHHELD}
            for setting, score in self.meta["scores"].items()
        }

    @property
    def regime(self) -> str:
        regime = self.meta["regime"]
        extras = [name for name in ("names", "captions", "transductive") if regime[name]]
        return " + ".join(["pretrained" if regime["pretrained"] else "base only", *extras])

    def column(self, setting: str, name: str) -> np.ndarray:
        """(episodes, queries)"""
        rows = self.predictions.filter(pc.field("setting") == setting)
        return np.asarray(rows[name]).reshape(self.meta["scores"][setting]["episodes"], -1)


@dataclass(frozen=True)
class DatasetResults:
    """Every method's result on one dataset."""

    artifacts: Path
    name: str
    methods: list[Result]
    # Kept, because the paired differences need each result many times.
    _correct: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)
    _differences: dict[tuple[str, str, str], Estimate] = field(default_factory=dict)

    @cached_property
    def data(self) -> Dataset:
        return Dataset(self.artifacts / "prepare" / self.name)

    @cached_property
    def novel(self) -> Split:
        return self.data.split("novel")

    @cached_property
    def episodes(self) -> dict[str, Episodes]:
        """By setting, fewest ways and shots first."""
        return read_episodes(self.artifacts / "episodes" / self.name / "novel.npz", self.novel.ids)

    def ranked(self, setting: str) -> list[Result]:
        """The methods that passed the audit, best first."""
        passed = (result for result in self.methods if result.passed)
        return sorted(passed, key=lambda result: -result.scores[setting]["accuracy"])

    def correct(self, result: Result, setting: str) -> np.ndarray:
        """(episodes, queries), once it is certain that these are the stored episodes."""
        if (key := (result.method, setting)) not in self._correct:
            self._correct[key] = self._checked(result, setting)
        return self._correct[key]

    def difference(self, setting: str, one: Result, other: Result) -> Estimate:
        """Paired on the same queries."""
        if (key := (one.method, other.method, setting)) not in self._differences:
            gaps = self.correct(one, setting).astype(float) - self.correct(other, setting)
            self._differences[key] = estimate(gaps, self.episodes[setting], self.novel.groups)
        return self._differences[key]

    def _checked(self, result: Result, setting: str) -> np.ndarray:
        asked = np.array(self.novel.ids, dtype=object)[self.episodes[setting].query]
        if setting not in result.scores or not np.array_equal(result.column(setting, "id"), asked):
            raise FewsightError(f"{result.folder} was scored on other episodes. Run `dvc repro`.")
        return result.column(setting, "correct")


def read_results(artifacts: Path, params: Meta) -> list[DatasetResults]:
    """The evaluations that `params` asks for. Those of earlier params may still lie beside them."""
    methods = sorted(params["methods"])

    def read(folder: Path) -> Result:
        predictions, meta = read_table(folder / "predictions.parquet")
        return Result(folder.name, folder, meta, predictions)

    return [
        DatasetResults(
            artifacts, dataset, [read(artifacts / "evaluate" / dataset / name) for name in methods]
        )
        for dataset in params["datasets"]
    ]


def title(setting: str) -> str:
    """`5way_1shot` as `5-way 1-shot`."""
    return setting.replace("way_", "-way ").replace("shot", "-shot")
