"""`fewsight fit` and `predict`."""

import csv
import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from fewsight.classifier import predict as predicting
from fewsight.classifier.head import Head
from fewsight.classifier.model import Model
from fewsight.cli import app
from fewsight.errors import FewsightError
from tests import tiny
from tests.projects import DEFAULT_METHODS, ODD_NAMES, command
from tests.tiny import sample, write_folders

TINY = ["--backbone", "tiny/dinov2", "--clip", "tiny/clip"]
PETS = {"cat": 5, "dog": 5, "bird": 5}


@pytest.fixture(autouse=True)
def in_a_scratch_folder(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fewsight(*words, status=0):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


def fit(counts, *options):
    """Fits `m` on the folder `train`, and writes 2 other pictures of each class into `new`."""
    write_folders(Path("new"), dict.fromkeys(counts, 2), first=50)
    return fewsight("fit", write_folders(Path("train"), counts), "-o", "m", *TINY, *options)


def predict(*words, **options):
    return list(csv.DictReader(fewsight("predict", "m", *words, **options).splitlines()))


def all_right(rows):
    return [row["label"] for row in rows] == [Path(row["path"]).parent.name for row in rows]


@pytest.mark.parametrize(
    "counts", [{"a": 1, "b": 1}, {"a": 1, "b": 3, "c": 20}, {"10": 2, "2": 2, "zèbre": 2}], ids=str
)
def test_small_uneven_and_oddly_named_classes(counts):
    fit(counts)
    rows = predict("new")
    assert list(rows[0]) == [
        "path",
        "label",
        "probability",
        "familiarity",
        "error",
        "labelled_by",
        "model_label",
    ]
    assert len(rows) == 2 * len(counts)
    assert all_right(rows)


def test_classes_csv_gives_the_labels():
    write_folders(Path("train"), {"n01": 0})
    Path("train/classes.csv").write_text("class_id,name\nn01,house finch")
    fit({"n01": 1, "n02": 1})
    assert [row["label"] for row in predict("new")][::2] == ["house finch", "n02"]


def test_a_labels_file_from_another_system():
    write_folders(Path("train"), {"zèbre": 1, "b": 2})
    rows = (
        "Path;Label\r\nze\u0300bre\\00.png;ze\u0300bre\r\nb/00.png;sea lion\r\nb/01.png;sea\xa0lion"
    )
    Path("train/labels.csv").write_bytes(rows.encode("utf-8-sig"))
    fewsight("fit", "train/labels.csv", "-o", "m", *TINY)
    assert Model.load(Path("m")).classes == ["sea lion", "zèbre"]


def test_a_thousand_classes():
    counts = {f"c{n:03}": 2 for n in range(1000)}
    assert "10-fold accuracy" in fit(counts, "--method", "prototype")
    assert "Leave-one-out accuracy" in fit(counts)
    rows = predict(*(f"new/c{n:03}" for n in range(0, 1000, 20)))
    assert sum(all_right([row]) for row in rows) > 90


def test_one_loose_image_in_a_new_process_on_a_terminal_after_the_examples_are_gone(store):
    fit(PETS)
    shutil.rmtree("train")
    shutil.rmtree(store)
    screen, terminal = pty.openpty()
    program = Path(sys.executable).with_name("fewsight")
    subprocess.run([program, "predict", "m", "new/dog/50.png"], stdout=terminal, check=True)
    header, row = (line.split() for line in os.read(screen, 1000).decode().splitlines())
    assert header == ["label", "probability", "familiarity", "labelled_by", "path"]
    assert [row[0], *row[3:]] == ["dog", "model", "new/dog/50.png"]


def test_fit_points_out_a_wrong_label_and_a_duplicate():
    write_folders(Path("train"), dict.fromkeys(PETS, 0))
    sample(1, 30).save("train/cat/stray.png")
    sample(2, 0).save("train/bird/again.bmp")
    told = fit(PETS)
    assert "Leave-one-out accuracy: 93.8% (95% interval 61.7% to 100.0%)" in told  # 15 of 16
    assert "cat taken for dog: 1" in told
    assert "train/cat/stray.png is labelled cat, but looks like dog" in told
    assert "train/bird/00.png and train/bird/again.bmp" in told


def test_groups_and_duplicates_stay_on_one_side_of_the_estimate(monkeypatch):
    write_folders(Path("frames"), {"a": 12, "b": 12})
    shutil.copy("frames/a/00.png", "frames/a/12.png")
    paths = sorted(map(str, Path("frames").glob("*/*")))
    groups = [f"day {int(Path(path).stem) // 2} {path[7]}" for path in paths]
    rows = [f"{path},{path[7]},{group}" for path, group in zip(paths, groups, strict=True)]
    Path("labels.csv").write_text("\n".join(["path,label,group", *rows]))
    held_out, scorer = [], Head.fit

    def spy(model, rows):
        held_out.append(sorted(set(range(25)) - set(rows.tolist())))
        return scorer(model, rows)

    monkeypatch.setattr(Head, "fit", spy)
    assert "on 25 of 25 pictures, in 12 groups" in fewsight("fit", "labels.csv", "-o", "m", *TINY)
    assert held_out == [[0, 1, 12], *([n, n + 1] for n in [*range(2, 12, 2), *range(13, 25, 2)])]


def test_update_adds_and_corrects_without_encoding_the_old(store, encoded_rows):
    fit({"cat": 3, "dog": 3})
    shutil.move("train/dog/00.png", "kept.png")
    shutil.rmtree("train")
    shutil.rmtree(store)
    encoded_rows.clear()
    write_folders(Path("more"), dict.fromkeys(PETS, 1), first=9)
    Path("more/broken.png").touch()
    fewsight("predict", "m", "more", "kept.png", "-o", "out.csv", status=3)
    corrected = [row.split(",") for row in Path("out.csv").read_text().splitlines()]
    corrected[1][1], corrected[-1][1] = "bird", "cat"
    Path("out.csv").write_text("\n".join(map(",".join, corrected)))
    fewsight("fit", "out.csv", "-o", "m", "--update")
    assert encoded_rows["features"] == 2 * 4
    labels = [example.label for example in Model.load(Path("m")).examples]
    assert sorted(labels) == ["bird"] + ["cat"] * 5 + ["dog"] * 3
    assert all_right(predict("more/bird"))


def test_a_changed_encoder_is_refused():
    tiny.backbone(Path("mine"))
    fit(PETS, "--backbone", "mine")
    shutil.rmtree("mine")
    tiny.backbone(Path("mine"), seed=1)
    with pytest.raises(
        FewsightError, match=r"different encoders: revision .* put the old ones back"
    ):
        predict("new")


def test_the_three_formats_agree_and_an_unreadable_file_gets_a_row():
    fit(PETS)
    Path("new/cat/cut.jpg").write_bytes(tiny.encoded(sample(0, 9), "JPEG")[:-200])
    for suffix in ("csv", "jsonl", "parquet"):
        fewsight("predict", "m", "new", "--top-k", 9, "-o", f"out.{suffix}", status=3)
    rows = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert rows == pq.read_table("out.parquet").to_pylist()
    as_text = [{k: "" if v is None else str(v) for k, v in row.items()} for row in rows]
    assert as_text == list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert [row["path"] for row in rows if "damaged" in (row["error"] or "")] == ["new/cat/cut.jpg"]
    assert {rows[0][f"label{n}"] for n in ("", "_2", "_3")} == PETS.keys()
    assert sum(rows[0][f"probability{n}"] for n in ("", "_2", "_3")) == pytest.approx(1, abs=1e-3)


def test_an_interrupted_run_keeps_the_old_output_and_resumes(monkeypatch, encoded_rows):
    fit(PETS)
    Path("out.csv").write_text("old")
    encoded_rows.clear()
    score = Model.predict

    def interrupted(*arguments):
        if encoded_rows["features"] == 2 * 4:
            raise KeyboardInterrupt
        return score(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(predicting, "chunk_size", lambda: 2)
        patch.setattr(Model, "predict", interrupted)
        fewsight("predict", "m", "new", "-o", "out.csv", "--force", status=130)
    assert Path("out.csv").read_text() == "old"
    assert all_right(predict("new"))
    assert encoded_rows["features"] == 2 * 6


@pytest.mark.parametrize("link", [[], ["--link"]])
def test_sorting_never_overwrites_and_can_be_repeated(link):
    fit(PETS)
    Path("new/sorted/cat").mkdir(parents=True)
    Path("new/sorted/cat/50.png").write_text("mine")
    for _ in range(2):
        assert len(predict("new", "--sort-into", "new/sorted", *link)) == 6
    with pytest.raises(FewsightError, match="into itself"):
        predict("new", "--sort-into", "new")
    names = sorted(path.name for path in Path("new/sorted/cat").glob("[!.]*"))
    assert names == ["50 (2).png", "50.png", "51.png"]
    assert Path("new/sorted/cat/50.png").read_text() == "mine"
    assert Path("new/sorted/dog/50.png").read_bytes() == Path("new/dog/50.png").read_bytes()
    assert Path("new/sorted/dog/50.png").is_symlink() == bool(link)


def test_labels_stay_text_in_the_csv_the_gallery_and_folder_names():
    labels = [*ODD_NAMES[:2], "../up"]
    write_folders(Path("train"), dict.fromkeys("012", 1))
    rows = [f"{n}/00.png,{label}" for n, label in enumerate(labels)]
    Path("train/labels.csv").write_text("\n".join(["path,label", *rows]))
    fewsight("fit", "train/labels.csv", "-o", "m", *TINY)
    fewsight(
        "predict", "m", "train", "-o", "out.csv", "--gallery", "page.html", "--sort-into", "to"
    )
    assert ",'=SUM(A1)," in Path("out.csv").read_text()
    assert len(os.listdir("to")) == 3
    assert not Path("up").exists()
    page = Path("page.html").read_text()
    assert "<script>" not in page
    assert page.count("data:image/jpeg") == 3
    fewsight("fit", "out.csv", "-o", "m", "--update")
    assert Model.load(Path("m")).classes == sorted(labels)


def test_unknown_rejects_strangers_and_about_the_stated_share_of_the_rest():
    fit(dict.fromkeys(PETS, 20), "--method", "prototype")  # a random CLIP would add noise
    write_folders(Path("pile"), dict.fromkeys([*PETS, "x", "y", "z"], 50), first=100)
    rejected = [
        row["label"] == "_none"
        for row in predict(*(f"pile/{c}" for c in [*PETS, *"xyz"]), "--unknown", 0.2)
    ]
    assert 0.08 < sum(rejected[:150]) / 150 < 0.32
    assert all(rejected[150:])
    with pytest.raises(
        FewsightError, match="needs 99 examples that can be held out, and the model has 60"
    ):
        predict("new", "--unknown", 0.01)


def test_a_none_folder_shows_what_to_reject():
    fit({"fox": 3, "_none": 3})
    assert all_right(predict("new"))


@pytest.mark.parametrize(
    "method", sorted(set(DEFAULT_METHODS) - {"zero_shot", "tip_adapter", "caption_match"})
)
def test_methods_from_a_project(finished, method):
    write_folders(Path("new"), dict.fromkeys(PETS, 2), first=50)
    fewsight(
        "fit",
        write_folders(Path("train"), PETS),
        "-o",
        "m",
        "--method",
        method,
        "--from",
        finished.root,
    )
    rows = predict("new")
    assert sum(all_right([row]) for row in rows) >= 5
    (alone,) = predict(rows[3]["path"])
    assert float(alone["probability"]) == pytest.approx(float(rows[3]["probability"]), abs=1e-3)


def test_a_project_that_was_edited_after_its_run_is_refused(project):
    project.set(features={"main": {"crop": 0.5}})
    with pytest.raises(FewsightError, match="changed after its last run"):
        fewsight(
            "fit",
            write_folders(Path("train"), PETS),
            "-o",
            "m",
            "--method",
            "pmce",
            "--from",
            project.root,
        )


def test_a_failed_fit_names_every_fault_and_leaves_files_whole():
    fit(PETS)
    before = Path("m").read_bytes()
    Path("train/cat/bad.png").write_text("text")
    Path("train/empty").mkdir()
    with pytest.raises(
        FewsightError, match=r"(?s)empty: a class without.*bad.png: not a.*--skip-damaged"
    ):
        fit(PETS)
    for words, message in [
        (["train", "-o", "new/cat/50.png"], "is not a model"),
        (["train", "-o", "m", "--method", "pmce", "--skip-damaged"], "give that with --from"),
        (["train", "-o", "m", "--method", "fuson", "--skip-damaged"], "Did you mean 'fusion'"),
        (["train/cat", "-o", "m"], "no class folders"),
    ]:
        with pytest.raises(FewsightError, match=message):
            fewsight("fit", *words)
    assert Path("m").read_bytes() == before
    assert "3 classes, 15 examples" in fit(PETS, "--skip-damaged")


def test_import_and_help_load_nothing_heavy():
    program = "import sys, fewsight.cli; print({'torch', 'numpy', 'pyarrow'} & sys.modules.keys())"
    assert command(sys.executable, "-c", program).stdout.strip() == "set()"
    assert "predict" in command("fewsight", "--help").stdout


def test_a_transductive_method_tests_a_sample_of_each_class(monkeypatch):
    monkeypatch.setattr("fewsight.classifier.head._TRANSDUCTIVE_TESTS", 12)
    said = fit({"a": 20, "b": 20, "c": 2}, "--method", "tim")
    assert "on 13 of" in said
    assert "Not in that estimate" not in said


def test_a_program_ends_with_its_own_message_and_no_other():
    code = "import fewsight.machine as m; m.tune_process(); import torchvision; exit('Bad input.')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "Bad input.\n")
