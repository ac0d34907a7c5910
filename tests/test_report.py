"""The report, its tables, and `fewsight compare`."""

import csv
import io
import re
import shutil
from pathlib import Path
from statistics import mean, stdev

import numpy as np
import pytest

from fewsight.artifacts import read_json, write_json
from fewsight.data.dataset import Split
from fewsight.evaluation.statistics import accuracy
from fewsight.report.compare import compare
from fewsight.report.examples import Examples
from fewsight.report.findings import best_values, winner
from fewsight.report.formats import Number, Table, as_csv, as_latex, as_markdown, as_text
from fewsight.report.results import DatasetResults, Result, read_results
from fewsight.report.tables import paired
from fewsight.settings import read_yaml
from tests import synthetic
from tests.projects import ODD_NAMES, PMCE_ONLY, command

TABLE = Table(
    ["Class", "Gap"], [["=1+1", Number("-1.50")], ["a|*b* <i> 5% & x_1\x1b\n", Number("2")]]
)


def test_users_text_stays_text_in_every_format():
    assert list(csv.reader(io.StringIO(as_csv(TABLE))))[1] == ["'=1+1", "-1.50"]
    assert r"a\|\*b\* \<i\> 5% \& x_1\\x1b\\n" in as_markdown(TABLE)
    assert r"a\textbar{}{*}b{*} \textless{}i\textgreater{} 5\% \& x\_1" in as_latex(TABLE)
    assert "\x1b" not in as_text(TABLE)
    assert len(as_text(TABLE).splitlines()) == 4


def test_tables_are_written_beside_the_page(finished):
    tables = finished.artifacts / "report/tables/toy"
    for name in (
        "summary",
        "leaderboard-3way_1shot",
        "paired-3way_2shot",
        "pmce-ablation",
        "pmce-alpha",
    ):
        assert sorted(path.suffix for path in tables.glob(f"{name}.*")) == [".csv", ".md", ".tex"]
    rows = list(csv.reader((tables / "pmce-ablation.csv").read_text("utf-8-sig").splitlines()))
    score = finished.metrics["toy"]["pmce"]["3way_1shot"]
    assert len(rows) == 1 + 8
    assert rows[0][1:3] == [
        "3-way 1-shot ± pool interval",
        "3-way 1-shot gain over the first row ± pool interval (* real)",
    ]
    assert rows[-1][:2] == [
        "the prior + captions of both",
        f"{score['accuracy']:.2f} ± {score['pool_ci95']:.2f}",
    ]
    first, last, gain = (float(cell.split()[0]) for cell in (rows[1][1], *rows[-1][1:3]))
    assert gain == pytest.approx(last - first, abs=0.02)
    assert "'=SUM(A1)" in (tables / "pmce-classes.csv").read_text("utf-8")


def test_paired_differences_match_the_accuracies(finished):
    scores = {
        name: score["3way_1shot"]["accuracy"] for name, score in finished.metrics["toy"].items()
    }
    rows = paired(
        read_results(finished.artifacts, read_yaml(finished.root / "params.yaml"))[0], "3way_1shot"
    ).rows
    assert len(rows) == len(scores) * (len(scores) - 1) / 2
    for one, other, gap, *_ in rows:
        assert float(gap.split()[0]) == pytest.approx(scores[one] - scores[other], abs=0.02)


@pytest.mark.parametrize("width", [390, 1280])
def test_the_page_in_a_browser(finished, browser, width):
    address, events = (finished.artifacts / "report/index.html").as_uri(), []
    page = browser.new_page()
    page.set_viewport_size({"width": width, "height": 800})
    for kind in ("dialog", "pageerror", "console", "request"):
        page.on(kind, lambda event: events.append(getattr(event, "url", event)))
    page.goto(address)
    page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    text = page.inner_text("body")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].every(i => i.naturalWidth > 0)")
    assert page.locator("img").count() > 10
    assert page.locator("script").count() == 0
    assert all(name in text for name in [*ODD_NAMES, "t-SNE", "Sweep of alpha", "Worst mistakes"])
    assert "auto (0.33 at 3-way 1-shot, 0.50 at 3-way 2-shot)" in text
    if width < 400:  # no table scrolls, so no number is cut and no name leaves the screen
        assert page.locator(".scroll").evaluate_all(
            "x => x.every(t => t.scrollWidth <= t.clientWidth)"
        )
    inside = page.locator("a[href^='#']").evaluate_all("x => x.map(a => a.hash.slice(1))")
    assert set(inside) <= set(page.locator("[id]").evaluate_all("x => x.map(e => e.id)"))
    assert [event for event in events if not str(event).startswith("data:")] == [address]


def test_the_page_alone_gives_every_table_and_has_a_dark_theme(finished, browser, tmp_path):
    page = browser.new_page(color_scheme="dark")
    page.goto(Path(shutil.copy(finished.artifacts / "report/index.html", tmp_path)).as_uri())
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 28)"
    assert page.locator("a[download]").count() == 2 * page.locator("table").count()
    for name in ("summary-pool.csv", "pmce-ablation.tex"):
        with page.expect_download() as download:
            page.click(f"a[download='toy-{name}']")
        beside = finished.artifacts / "report/tables/toy" / name
        assert download.value.path().read_bytes() == beside.read_bytes()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on PATH")
def test_every_table_compiles_as_latex(finished, tmp_path):
    tables = [path.read_text("utf-8") for path in finished.artifacts.glob("report/tables/*/*.tex")]
    awkward = Table(["[a]", "*b"], [["[c] \\ ^ ~ {", Number("1")], ["*d #", Number("-2 ± 1 *")]])
    body = "\n\n".join([*tables, as_latex(TABLE), as_latex(awkward)])
    # As in any document, a script that the fonts lack needs the author's own set-up.
    start = r"\documentclass{article}\DeclareUnicodeCharacter{732B}{?}\begin{document}"
    (tmp_path / "all.tex").write_text(f"{start}\n{body}\\end{{document}}", "utf-8")
    command("pdflatex", "-halt-on-error", "-no-shell-escape", "all.tex", cwd=tmp_path)
    assert len(tables) > 20
    assert (tmp_path / "all.pdf").stat().st_size > 10_000


def won(groups=None, **right):
    """The sentence for methods that each get the images of some classes right."""
    drawn, results = synthetic.episodes(count=200), DatasetResults(Path(), "toy", [])
    vars(results)["episodes"] = {"s": drawn}
    vars(results)["novel"] = Split([], [], None, None, groups)
    for name, images in right.items():
        correct = results._correct[name, "s"] = drawn.query < images
        score = accuracy(correct, drawn) | {"audit_passed": True}
        regime = dict.fromkeys(["pretrained", "names", "captions", "transductive"], False)
        meta = {"scores": {"s": score}, "regime": regime | {"names": name == "named"}}
        results.methods.append(Result(name, Path(), meta, None))
    return winner(results, "s")


def test_a_lead_on_one_group_could_be_chance():
    assert won(a=84, b=90).endswith("that lead is real.")
    assert won(groups=np.arange(96) // 6, a=84, b=90).endswith("that lead could be chance.")


def test_the_first_sentence_says_who_won_and_whether_that_is_real():
    assert re.fullmatch(
        r"b is best, at .*%\. It leads a by .*, and that lead is real\.", won(a=40, b=90)
    )
    assert won(a=90, b=89, c=88, d=9).endswith(
        "that lead could be chance. The lead over c could be chance."
    )
    assert won(a=90, b=90).startswith("a and b tie for best")
    assert re.fullmatch(r"a, b and c tie for best, at [^%]*%\.", won(a=90, b=90, c=90, d=9))
    assert won(a=40, named=90).endswith("regime: base only + names, against base only.")
    assert "no other method" in won(a=40)


def test_a_sweep_writes_out_its_best_values_and_ties():
    rows = [
        {"setting": "5way_1shot", "variant": k, "accuracy": 70 + gain, "gain": gain, "gain_ci95": 1}
        for k, gain in [("1", -3), ("3", -0.5), ("5", 0), ("7", 0)]
    ]
    assert list(best_values(rows, {"5-way 1-shot": "7"})) == [
        "At 5-way 1-shot, 5 and 7 tie for best, at 70.00%. The lead over 3 could be chance. "
        "This run used 7."
    ]


def test_a_mistake_counts_the_class_that_it_names(finished):
    (results,) = read_results(finished.artifacts, read_yaml(finished.root / "params.yaml"))
    result, ids = results.ranked("3way_1shot")[-1], {c.name: c.id for c in results.novel.classes}
    cards = Examples(results).mistakes(result, "3way_1shot")
    asked, predicted = (result.column("3way_1shot", name) for name in ("id", "predicted"))
    assert any(card["guessed"] < card["wrong"] for card in cards)
    for card in cards:
        assert card["guessed"] == (predicted[asked == card["id"]] == ids[card["guess"]]).sum()


def test_compare_averages_seeds_and_nothing_else(project, tmp_path):
    runs, accuracies = [], []
    for seed, alpha in [(0, "auto"), (1, "auto"), (1, 0)]:
        if runs:
            project.set(methods=PMCE_ONLY, seed=seed, pmce={"alpha": alpha}).repro()
        runs.append(shutil.copytree(project.artifacts, tmp_path / f"run{len(runs)}"))
        accuracies.append(project.metrics["toy"]["pmce"]["3way_1shot"]["accuracy"])
    table = compare([*runs, project.root])
    assert table.header[4:] == ["toy 3-way 1-shot", "toy 3-way 2-shot"]
    rows = {row[3]: row for row in table.rows if row[1] == "pmce"}
    both = f"{mean(accuracies[:2]):.2f} ± {stdev(accuracies[:2]):.2f} (sd, 2 seeds)"
    assert rows["pmce.alpha=auto"][2::2] == ["tiny/vit, tiny/blip, tiny/clip", both]
    assert rows["pmce.alpha=0.0"][4].startswith(f"{accuracies[2]:.2f} ± ")


def test_compare_is_the_same_in_any_order_also_of_an_unfinished_run(project, finished, capsys):
    expected = compare([finished.root])
    project.set(pmce={"alpha": 0}).repro(targets=["evaluate"])
    assert compare([finished.root, project.root]) == expected
    assert compare([project.root, finished.root]) == expected
    assert "has not finished its latest run" in capsys.readouterr().err


def test_compare_keeps_other_episode_counts_apart(project, finished):
    project.set(methods=["prototype"], episodes={"count": 10}).repro()
    table = compare([finished.root, project.root])
    assert table == compare([project.root, finished.root])
    assert table.header[4:6] == [f"toy 3-way 1-shot (episodes.count={n})" for n in (10, 30)]


def test_compare_keeps_other_results_of_the_same_settings_apart(project, finished):
    records = read_json(file := project.artifacts / "report/records.json")
    next(r for r in records if r["method"] == "tim")["scores"]["3way_1shot"]["accuracy"] = 1.0
    write_json(file, records)
    table = compare([finished.root, project.root])
    assert table == compare([project.root, finished.root])
    assert {row[3] for row in table.rows if row[1] == "tim"} == {
        f"run={run.root}" for run in (finished, project)
    }
