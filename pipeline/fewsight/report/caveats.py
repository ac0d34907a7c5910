"""What a reader must know before setting a result beside another: a benchmark's, or a paper's."""

from dataclasses import dataclass
from functools import cached_property

from fewsight.artifacts import Meta
from fewsight.data.dataset import Dataset
from fewsight.methods.cose.published import NOT_COMPARABLE
from fewsight.methods.pmce import published
from fewsight.report.formats import Table, plus_minus
from fewsight.report.results import DatasetResults, Result, title


@dataclass(frozen=True)
class Caveats:
    results: DatasetResults
    params: Meta

    @cached_property
    def source(self) -> Dataset:
        return Dataset(self.results.artifacts / "prepare" / self.params["source"])

    def metrics(self) -> Meta:
        """The dataset's part of metrics.json."""
        mark = {"standard": not self.departures()} if self.results.data.about["benchmark"] else {}
        return {
            result.method: {
                setting: score | {"regime": result.regime, "encoders": result.encoders} | mark
                for setting, score in result.scores.items()
            }
            for result in self.results.methods
        }

    def departures(self) -> list[str]:
        """How the data differs from the benchmark's standard. Empty for users' own data."""
        data = self.results.data
        if not data.about["benchmark"]:
            return []
        if data.folder == self.source.folder:
            return data.departures()
        own = self.source.departures("base", "val")
        return data.departures("novel") + [f"in the source, {text}" for text in own]

    def shared_classes(self) -> list[str]:
        """Novel classes that methods have met in the source, as far as names tell."""
        met = {c.name.casefold() for c in self.source.classes if c.split != "novel"}
        return [c.name for c in self.results.novel.classes if c.name.casefold() in met]

    def papers(self) -> Table:
        """A paper's figure stands beside ours only where nothing is known to differ."""
        pair, rows = (self.source.about["benchmark"], self.results.data.about["benchmark"]), []
        for result in self.results.ranked(next(iter(self.results.episodes))):
            if all(pair) and result.target in ("cose", "cose_distilled"):
                rows.append([result.method, "", "", f"Not comparable: {NOT_COMPARABLE}."])
            elif result.target == "pmce" and any(key[:2] == pair for key in published.FIGURES):
                rows += self._pmce(result, *pair)
        return Table(["Method", "Setting", "Ours ± episode interval", "The paper's"], rows)

    def _pmce(self, result: Result, source: str, target: str) -> list[list[str]]:
        (backbone,) = (one.variant for one in result.inputs(self.params) if one.kind == "bank")
        architecture = published.architecture(self.params, backbone)
        figures = published.FIGURES.get((source, target, architecture), [])
        differences = published.departures(self.params, result.meta["settings"]) + self.departures()
        if result.meta["regime"]["pretrained"]:
            differences.insert(0, "the backbone has seen more than the base classes")
        elif not figures:
            differences.insert(0, "the backbone is not the paper's")
        if not result.scores.keys() & published.SETTINGS:
            differences.append("no episodes are 5-way with 1 or 5 shots")
        if differences:
            return [[result.method, "", "", f"Not comparable: {'; '.join(differences)}."]]
        return [
            [
                result.method,
                title(setting),
                plus_minus(ours["accuracy"], ours["ci95"]),
                plus_minus(*theirs),
            ]
            for setting, theirs in zip(published.SETTINGS, figures, strict=True)
            if (ours := result.scores.get(setting))
        ]
