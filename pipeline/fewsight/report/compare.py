"""Several runs as one paper-style table, with the mean and deviation over seeds."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import mean, stdev
from tempfile import TemporaryDirectory
from typing import NamedTuple

from fewsight.artifacts import Meta, read_json
from fewsight.errors import FewsightError, note
from fewsight.project.dvc import dvc
from fewsight.project.params import check_params
from fewsight.project.upgrade import upgraded
from fewsight.report.caveats import Caveats
from fewsight.report.formats import Number, Table, plus_minus
from fewsight.report.records import records
from fewsight.report.results import read_results, title
from fewsight.report.tables import FAILED, INTERVALS

Facts = tuple[tuple[str, str], ...]  # params and their values


class _Row(NamedTuple):
    regime: str
    method: str
    encoders: str
    facts: Facts


class _Column(NamedTuple):
    dataset: str
    size: tuple[int, ...]  # way and shot, to sort by
    setting: str
    protocol: Facts


def compare(runs: Sequence[str | Path]) -> Table:
    """Projects, copies of their `artifacts`, or experiments. Only a change of seed is averaged."""
    scores = [
        (_row(record), _column(record, setting), record["seed"], str(run), score)
        for run in runs
        for record in _read(run)
        for setting, score in record["scores"].items()
    ]
    # Equal settings and seed can still give other results, as after an edit to the library.
    outcomes = defaultdict(set)
    for row, column, seed, _, score in scores:
        outcomes[row, column, seed].add(score.get("accuracy"))
    disputed = {row for (row, _, _), found in outcomes.items() if len(found) > 1}
    cells: dict[_Row, dict[_Column, dict[int, Meta]]] = defaultdict(lambda: defaultdict(dict))
    for row, column, seed, run, score in sorted(scores, key=lambda one: one[:4]):
        own = row._replace(facts=(*row.facts, ("run", run))) if row in disputed else row
        cells[own][column][seed] = score

    columns = sorted({column for row in cells.values() for column in row})
    header = ["Regime", "Method", "Encoders", "Differs by"]
    for column in columns:
        rivals = [other.protocol for other in columns if other.dataset == column.dataset]
        odd = _differences(column.protocol, rivals)
        header.append(f"{column.dataset} {title(column.setting)}" + (f" ({odd})" if odd else ""))
    lines = []
    for row in sorted(cells):
        rivals = [o.facts for o in cells if (o.method, o.encoders) == (row.method, row.encoders)]
        labels = [row.regime, row.method, row.encoders, _differences(row.facts, rivals)]
        lines.append(labels + [_cell(list(cells[row][column].values())) for column in columns])
    return Table(header, lines)


def _read(run: str | Path) -> list[Meta]:
    if not (path := Path(run)).exists():
        return _experiment(str(run))
    artifacts = path / "artifacts" if (path / "artifacts").is_dir() else path
    if not (artifacts / "report/params.json").exists():
        raise FewsightError(f"{run} has no report. Finish its run with `dvc repro`.")
    params, plan = read_json(artifacts / "report/params.json"), artifacts / "plan/report.json"
    unfinished = plan.exists() and read_json(plan)["params"] != params
    if (artifacts / "report/records.json").exists():
        if unfinished:
            note(f"{run} has not finished its latest run, so this is the run before it.")
        return read_json(artifacts / "report/records.json")
    # Format 1 has no records, so they are made from the predictions, which must be the report's.
    if unfinished:
        raise FewsightError(f"{run} has not finished its latest run. Finish it with `dvc repro`.")
    params = check_params(upgraded(params))
    return [r for one in read_results(artifacts, params) for r in records(Caveats(one, params))]


def _experiment(name: str) -> list[Meta]:
    with TemporaryDirectory() as scratch:
        file = Path(scratch, "records.json")
        try:
            dvc(
                Path(),
                "get",
                ".",
                "artifacts/report/records.json",
                f"--rev={name}",
                f"--out={file}",
            )
        except FewsightError as error:
            raise FewsightError(
                f"'{name}' is not a folder, nor a finished experiment or commit of the project in "
                f"this folder. `dvc exp show` lists those. {error}"
            ) from None
        return read_json(file)


def _row(record: Meta) -> _Row:
    facts = tuple(sorted(record["facts"].items()))
    return _Row(record["regime"], record["method"], record["encoders"], facts)


def _column(record: Meta, setting: str) -> _Column:
    size = tuple(map(int, re.findall(r"\d+", setting)))
    return _Column(record["dataset"], size, setting, tuple(sorted(record["protocol"].items())))


def _differences(facts: Facts, rivals: Sequence[Facts]) -> str:
    odd = (fact for fact in facts if not all(fact in rival for rival in rivals))
    return ", ".join(f"{key}={value}" for key, value in odd)


def _cell(scores: list[Meta]) -> str:
    if not all("accuracy" in score for score in scores):
        return FAILED
    values = [score["accuracy"] for score in scores]
    if not values:
        return ""
    has_groups = "audit_shared_groups" in scores[0]
    if len(values) > 1:
        # Seeds reuse the same groups, so their deviation says nothing about other groups.
        pool = mean(score["pool_ci95"] for score in scores)
        suffix = f"; pool interval ± {pool:.2f}" if has_groups else ""
        return Number(
            f"{plus_minus(mean(values), stdev(values))} (sd, {len(values)} seeds{suffix})"
        )
    # Draws that can't differ have no episode interval, and ± 0 would claim certainty.
    interval = "ci95" if scores[0]["ci95"] and not has_groups else "pool_ci95"
    return Number(f"{plus_minus(values[0], scores[0][interval])} ({INTERVALS[interval]})")
