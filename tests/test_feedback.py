"""Who gave each label, and what happens when `predict`'s outputs are fed back."""

import csv
import re
import shutil
from pathlib import Path

import pytest

from fewsight import FewShotClassifier
from fewsight.classifier.evidence import evidence
from fewsight.classifier.model import Model
from fewsight.errors import FewsightError
from tests.test_cli import PETS, TINY, fewsight, fit, in_a_scratch_folder, predict  # noqa: F401
from tests.tiny import sample, write_folders


def edit(change):
    """Each row of labels.csv, as she would in a spreadsheet."""
    rows = [change(row) for row in csv.DictReader(Path("labels.csv").read_text().splitlines())]
    with open("labels.csv", "w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def estimate(text):
    return re.search(r"accuracy: .*?\), on \d+", text)[0]


def origins():
    return [example.origin for example in Model.load(Path("m")).examples]


def test_her_own_label_wins_however_odd():
    write_folders(Path("train"), {"cat": 12, "dog": 12})
    shutil.move("train/cat/00.png", "train/dog/odd.png")
    assert "odd.png is labelled dog, but looks like cat" in fit({}, "--method", "prototype")
    sample(0, 70).save("other.png")
    hers, other = predict("train/dog/odd.png", "other.png", "--unknown", "0.5")
    assert (hers["label"], hers["labelled_by"], hers["model_label"]) == ("dog", "person", "")
    assert (other["labelled_by"], other["model_label"]) == ("model", other["label"])
    classifier = FewShotClassifier.load("m").set_params(unknown=0.9)
    assert classifier.predict(["train/dog/odd.png"]).tolist() == ["dog"]
    assert classifier.predict_proba(["train/dog/odd.png"]).tolist() == [[0, 1]]


@pytest.mark.parametrize("output", ["labels.csv", "labels.jsonl", "labels.parquet", "sorted"])
def test_unchecked_predictions_are_no_evidence(output):
    before = estimate(fit(PETS))
    fewsight("predict", "m", "new", "train", "-o" if "." in output else "--sort-into", output)
    after = fewsight("fit", output, "-o", "m", "--update")
    assert "6 examples are predictions that nobody has checked" in after
    assert estimate(after) == before
    assert {row["labelled_by"] for row in predict("new")} == {"model"}
    assert "6 predictions that nobody has checked" in score_refused(output)
    fewsight("fit", output, "-o", "m", "--update", "--checked")
    assert {row["labelled_by"] for row in predict("new")} == {"person"}
    assert len(evidence(Model.load(Path("m"))).rows) == 15


def score_refused(source):
    with pytest.raises(FewsightError, match="Nothing was scored"):
        fewsight("score", "m", source)
    write_folders(Path("few"), dict.fromkeys(PETS, 1), first=80)
    fewsight("fit", "few", "-o", "other", *TINY)
    return fewsight("score", "other", source)


def test_a_changed_or_signed_row_is_hers_but_no_test():
    before = fit(PETS)
    fewsight("predict", "m", "new", "-o", "labels.csv")
    changes = {"new/cat/50.png": {"label": "dog"}, "new/dog/50.png": {"labelled_by": "Ann"}}
    changes["new/bird/50.png"] = {"labelled_by": "Model."}
    edit(lambda row: row | changes.get(row["path"], {}))
    after = fewsight("fit", "labels.csv", "-o", "m", "--update")
    assert sorted(origins()) == ["chosen"] * 2 + ["given"] * 15 + ["model"] * 4
    assert "on 15 of 15" in before
    assert "on 15 of 17" in after
    assert "2 corrections" in after
    assert predict("new/cat/50.png")[0]["label"] == "dog"


def test_an_old_table_does_not_undo_a_later_correction():
    fit(PETS)
    fewsight("predict", "m", "new", "-o", "labels.csv")
    Path("fix.csv").write_text("path,label\nnew/cat/50.png,dog")
    fewsight("fit", "fix.csv", "-o", "m", "--update")
    assert "Relabelled" not in fewsight("fit", "labels.csv", "-o", "m", "--update")
    assert predict("new/cat/50.png")[0]["label"] == "dog"


def test_a_picture_that_she_moved_between_sorted_folders_is_hers():
    fit(PETS)
    fewsight("predict", "m", "new/cat", "--sort-into", "sorted")
    Path("sorted/dog").mkdir()
    shutil.move("sorted/cat/50.png", "sorted/dog")
    fewsight("predict", "m", "new/cat", "--sort-into", "sorted")
    Path("sorted/cat").rename("sorted/a kitten")
    fewsight("fit", "sorted", "-o", "m", "--update")
    assert origins()[15:] == ["model", "chosen"]


def test_many_unchecked_predictions_weigh_as_one_example():
    fit({"cat": 2, "dog": 2})
    write_folders(Path("pile"), {"cat": 20}, first=100)
    fewsight("predict", "m", "pile", "-o", "labels.csv")
    fewsight("fit", "labels.csv", "-o", "m", "--update")
    assert Model.load(Path("m")).head.fitted.support.shots.flatten().tolist() == [3, 2]


def test_a_model_of_predictions_alone_has_no_estimate():
    fit(PETS)
    write_folders(Path("pile"), PETS, first=100)
    fewsight("predict", "m", "pile", "-o", "labels.csv")
    assert "No accuracy estimate" in fewsight("fit", "labels.csv", "-o", "second", *TINY)
    assert "on 15 of 15" in fewsight("fit", "labels.csv", "-o", "second", "--checked", *TINY)


def test_someone_elses_table_with_such_a_column_is_read_as_it_was():
    write_folders(Path("train"), {"a": 1, "b": 1})
    Path("labels.csv").write_text("path,label,model_label\ntrain/a/00.png,a,a\ntrain/b/00.png,b,a")
    fewsight("fit", "labels.csv", "-o", "m", *TINY)
    assert origins() == ["given", "given"]
