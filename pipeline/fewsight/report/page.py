"""Put the report together: one page, and each of its tables as CSV, Markdown and LaTeX."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from fewsight.artifacts import Meta, read_json
from fewsight.report import figures, findings, pmce, tables
from fewsight.report.caveats import Caveats
from fewsight.report.descriptions import DESCRIPTIONS
from fewsight.report.examples import Examples
from fewsight.report.formats import FORMATS, Table, write_as
from fewsight.report.html import data_url, write_page
from fewsight.report.results import Result, title

_DOWNLOADS = {"CSV": (".csv", "text/csv"), "LaTeX": (".tex", "application/x-tex")}


def write_report(about: list[Caveats], params: Meta, trained: list[str], folder: Path) -> None:
    """`trained` names the folders in artifacts/ that may hold a training curve."""
    files = {name: about[0].results.artifacts / name / "curve.json" for name in trained}
    curves = {name: figures.curve(read_json(file)) for name, file in files.items() if file.exists()}
    sections = [_Section(caveats, folder / "tables").content() for caveats in about]
    write_page(
        folder / "index.html", "report.html", sections=sections, curves=curves, params=params
    )


class _Section:
    """One dataset's part of the page."""

    def __init__(self, caveats: Caveats, tables: Path) -> None:
        self.results, self.caveats = caveats.results, caveats
        self.folder, self.examples = tables / self.results.name, Examples(self.results)

    def content(self) -> Meta:
        results = self.results
        hardest = next(iter(results.episodes))
        return {
            "name": results.name,
            "classes": len(results.novel.classes),
            "untested": self._untested(hardest),
            "images": len(results.novel.ids),
            "failed": [result.method for result in results.methods if not result.passed],
            "departures": self.caveats.departures(),
            "shared": self.caveats.shared_classes(),
            "summary": self._summary("summary-pool", "pool_ci95"),
            "for_papers": self._summary("summary", "ci95"),
            "by_shots": self._by_shots(),
            "papers": self._saved("papers", self.caveats.papers()),
            "settings": [self._setting(setting) for setting in results.episodes],
            "hardest": title(hardest),
            "methods": [self._method(result, hardest) for result in results.ranked(hardest)],
            "attention": self.examples.attention(),
            "encoders": self._saved("encoders", tables.encoders(results)),
        }

    def _untested(self, setting: str) -> list[str]:
        """Classes that are learned with all others, and have no test image."""
        novel, episodes = self.results.novel, self.results.episodes[setting]
        asked = set(novel.labels[episodes.query[0]].tolist())
        absent = [found.name for label, found in enumerate(novel.classes) if label not in asked]
        return absent if self.caveats.params["episodes"]["ways"] == "all" else []

    def _summary(self, name: str, interval: str) -> Meta:
        mark = " (non-standard)" if self.caveats.departures() else ""
        table = tables.summary(self.results, interval, f"{mark} ± {tables.INTERVALS[interval]}")
        return self._saved(name, table)

    def _by_shots(self) -> dict[str, str]:
        """A chart for each way that has enough shot counts to make a curve."""
        ways: dict[int, dict[int, str]] = defaultdict(dict)
        for setting, episodes in self.results.episodes.items():
            ways[episodes.way][episodes.shot] = setting
        fewest = 2 if self.caveats.params["episodes"]["ways"] == "all" else 3
        return {
            f"{way}-way accuracy by examples a class": figures.by_shots(
                {
                    result.method: {shot: result.scores[name] for shot, name in settings.items()}
                    for result in ranked
                }
            )
            for way, settings in ways.items()
            if len(settings) >= fewest and (ranked := self.results.ranked(settings[max(settings)]))
        }

    def _setting(self, setting: str) -> Meta:
        results, episodes = self.results, self.results.episodes[setting]
        queries = episodes.query.shape[1]
        return {
            "title": title(setting),
            "id": f"{results.name}.{setting}",
            "winner": findings.winner(results, setting),
            "episodes": len(episodes.query),
            "queries": queries,
            "chance": f"{100 / episodes.way:.3g}",
            "largest": f"{100 * np.bincount(episodes.query_labels[0]).max() / queries:.3g}",
            "same_supports": episodes.same_supports,
        } | {
            table.__name__: self._saved(f"{table.__name__}-{setting}", table(results, setting))
            for table in (tables.leaderboard, tables.paired, tables.audit)
        }

    def _method(self, result: Result, setting: str) -> Meta:
        results, name = self.results, result.method
        automatic = pmce.automatic(results, result) if result.target == "pmce" else {}
        studies = defaultdict(list)
        for row in result.meta["studies"]:
            studies[row["study"]].append(row)
        content = {
            "name": name,
            "regime": result.regime,
            "about": DESCRIPTIONS.get(result.target) or result.meta.get("doc", ""),
            "training": findings.training(results, result, self.caveats.params),
            "settings": result.meta["settings"],
            "automatic": automatic,
            "studies": [self._study(result, rows, automatic) for rows in studies.values()],
            "classes": self._saved(f"{name}-classes", tables.per_class(results, result, setting)),
            "mistakes": self.examples.mistakes(result, setting),
        }
        if result.target == "pmce":
            neighbours = pmce.neighbours(results, result)
            content["neighbours"] = self._saved(f"{name}-neighbours", neighbours)
            content["movement"] = pmce.movement(results, result)
        return content

    def _study(self, result: Result, rows: list[Meta], automatic: Meta) -> Meta:
        name, settings = rows[0]["study"], result.meta["settings"]
        table = self._saved(f"{result.method}-{name}", tables.study(rows))
        content = {"name": name, "about": rows[0]["about"], "table": table}
        if rows[0]["split"] != "val":
            return content
        used = {
            title(one): str(settings[name]) for one in self.results.episodes if name in settings
        }
        used |= {one: f"auto, which is {value}" for one, value in automatic.get(name, {}).items()}
        best = list(findings.best_values(rows, used))
        return content | {"best": best, "chart": figures.sweep(name, rows)}

    def _saved(self, name: str, table: Table) -> Meta:
        """The table, with its files both beside the page and inside it."""
        for suffix in FORMATS if table.rows else ():
            write_as(self.folder / f"{name}{suffix}", table)
        downloads = {
            label: (
                f"{self.results.name}-{name}{end}",
                data_url(kind, FORMATS[end](table).encode()),
            )
            for label, (end, kind) in _DOWNLOADS.items()
        }
        return {"header": table.header, "rows": table.rows, "downloads": downloads}
