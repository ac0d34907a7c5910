"""The report's tables. A heading names the interval of its column, so it survives an export."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from fewsight.artifacts import Meta
from fewsight.evaluation.statistics import is_real
from fewsight.report.formats import Number, Table, plus_minus
from fewsight.report.results import DatasetResults, Result, title

FAILED = "failed the audit"
INTERVALS = {"pool_ci95": "pool interval", "ci95": "episode interval"}  # by key in the metrics
_POOL = "± pool interval"
_PAIRED = f"{_POOL} (* real)"


def by_regime(results: DatasetResults, setting: str) -> list[Result]:
    """Regimes in the order of their best method, and the best first within each."""
    ordered = results.ranked(setting) + [result for result in results.methods if not result.passed]
    regimes = [result.regime for result in ordered]
    return sorted(ordered, key=lambda result: regimes.index(result.regime))


def summary(results: DatasetResults, interval: str, mark: str) -> Table:
    """A column for each setting, with `mark` after its name."""
    rows = [
        [
            result.regime,
            result.method,
            *(_accuracy(result.scores[s], interval) for s in results.episodes),
            result.encoders,
        ]
        for result in by_regime(results, next(iter(results.episodes)))
    ]
    settings = (title(setting) + mark for setting in results.episodes)
    return Table(["Regime", "Method", *settings, "Encoders"], rows)


def leaderboard(results: DatasetResults, setting: str) -> Table:
    rows, leaders = [], dict[str, Result]()
    for result in by_regime(results, setting):
        score, leader = result.scores[setting], leaders.setdefault(result.regime, result)
        figures = [FAILED, "", "", ""]
        if result.passed:
            gap = results.difference(setting, result, leader)
            figures = [
                _accuracy(score, "pool_ci95"),
                "" if result is leader else _difference(gap.mean, gap.pool),
                Number(f"± {score['ci95']:.2f}"),
                Number(f"{score['ece']:.3f}"),
            ]
        rows.append([result.regime, result.method, *figures, result.encoders])
    header = ["Regime", "Method", f"Accuracy {_POOL}", f"Against regime's best {_PAIRED}"]
    return Table([*header, "Episode interval", "Calibration error", "Encoders"], rows)


def audit(results: DatasetResults, setting: str) -> Table:
    headings = {"audit_accuracy": "Unrelated queries", "audit_changed": "Reordered"}
    if results.novel.groups is not None:
        headings["audit_shared_groups"] = "Shared groups"
    rows = [
        [
            result.method,
            *(Number(f"{score[key]:.2f}") for key in headings),
            "passed" if score["audit_passed"] else "FAILED",
        ]
        for result in results.methods
        for score in [result.scores[setting]]
    ]
    return Table(["Method", *headings.values(), "Audit"], rows)


def paired(results: DatasetResults, setting: str) -> Table:
    """Each method against each that scored lower."""
    rows = []
    for one, other in combinations(results.ranked(setting), 2):
        gap = results.difference(setting, one, other)
        figures = [_difference(gap.mean, gap.pool), Number(f"± {gap.usual:.2f}")]
        same = "same" if one.regime == other.regime else "different"
        rows.append([one.method, other.method, *figures, same])
    return Table(
        ["Method", "Against", f"Difference {_PAIRED}", "Episode interval", "Regimes"], rows
    )


def study(rows: Sequence[Meta]) -> Table:
    """A line for each variant of one study, with its accuracy and paired gain in each setting."""
    name, swept = rows[0]["study"], rows[0]["split"] == "val"
    against = "best" if swept else "first row"
    header, lines = [name if swept else name.capitalize()], dict[str, list[str]]()
    for setting in dict.fromkeys(title(row["setting"]) for row in rows):
        header += [f"{setting} {_POOL}", f"{setting} gain over the {against} {_PAIRED}"]
    for row in rows:
        gain = _difference(row["gain"], row["gain_ci95"])
        cells = [_accuracy(row, "pool_ci95"), "" if row["variant"] == row["against"] else gain]
        lines.setdefault(row["variant"], []).extend(cells)
    return Table(header, [[variant, *cells] for variant, cells in lines.items()])


def per_class(results: DatasetResults, result: Result, setting: str) -> Table:
    """Hardest class first, with the classes that it is most often taken for."""
    names = {c.id: c.name for c in results.novel.classes}
    truth = results.novel.labels[results.episodes[setting].query]
    correct, predicted = results.correct(result, setting), result.column(setting, "predicted")
    rows = []
    for label in np.unique(truth):
        asked = truth == label
        wrong = Counter(predicted[asked & ~correct].tolist()).most_common(3)
        taken_for = ", ".join(
            f"{names[other]} ({100 * n / asked.sum():.1f}%)" for other, n in wrong
        )
        accuracy = Number(f"{100 * correct[asked].mean():.1f}")
        rows.append([results.novel.classes[label].name, accuracy, taken_for])
    return Table(["Class", "Accuracy", "Taken for"], sorted(rows, key=lambda row: float(row[1])))


def encoders(results: DatasetResults) -> Table:
    rows = {
        (view, config["model"], config.get("revision", "")[:10], config.get("precision", ""))
        for result in results.methods
        for view, config in result.configs.items()
    }
    return Table(["Role", "Model", "Revision", "Precision"], sorted(rows))


def _accuracy(score: Meta, interval: str) -> str:
    return plus_minus(score["accuracy"], score[interval]) if "accuracy" in score else FAILED


def _difference(mean: float, pool: float) -> Number:
    return Number(plus_minus(mean, pool, "+") + (" *" if is_real(mean, pool) else ""))
