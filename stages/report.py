"""Gather every evaluation into the metrics and the report."""

from pathlib import Path

from fewsight.artifacts import write_json
from fewsight.errors import FewsightError
from fewsight.report.caveats import Caveats
from fewsight.report.findings import winner
from fewsight.report.formats import as_text
from fewsight.report.page import write_report
from fewsight.report.records import records
from fewsight.report.results import read_results, title
from fewsight.report.tables import summary
from stages.common import ARTIFACTS, Plan, run


def main(plan: Plan, folder: Path) -> None:
    params = plan["params"]
    datasets = read_results(ARTIFACTS, params)
    about = [Caveats(results, params) for results in datasets]
    write_json(ARTIFACTS / "metrics.json", {one.results.name: one.metrics() for one in about})
    write_json(folder / "params.json", params)
    write_json(folder / "records.json", [record for one in about for record in records(one)])
    write_report(about, params, plan["trained"], folder)
    for results, caveats in zip(datasets, about, strict=True):
        departures = caveats.departures()
        table = as_text(summary(results, "pool_ci95", " (non-standard)" if departures else ""))
        print(f"\n{results.name}: accuracy (%) ± 95% pool interval\n\n{table}")
        for setting in results.episodes:
            print(f"{title(setting)}: {winner(results, setting)}")
        if departures:
            print(f"Non-standard: {'; '.join(departures)}.")
    print(f"The full report: {folder / 'index.html'}\n")
    for results in datasets:
        if any(x.get("audit_shared_groups") for r in results.methods for x in r.scores.values()):
            raise FewsightError(
                f"The leak audit failed on {results.name}: some stored episodes have one group "
                "among both supports and queries. Draw them again with `dvc repro -f episodes`."
            )
    if failed := [f"{r.method} on {b.name}" for b in datasets for r in b.methods if not r.passed]:
        raise FewsightError(
            f"The leak audit failed for {', '.join(failed)}: its answers depend on where a query "
            "stands in its episode. Correct the method, or take it out of `methods`."
        )


if __name__ == "__main__":
    run(main)
