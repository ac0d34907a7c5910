"""Who gave a label travels with the data, and labels come back as they were written."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fewsight import FewShotClassifier
from fewsight.classifier.inputs import read_examples
from fewsight.classifier.model import Model
from fewsight.data.label_table import read_label_table
from fewsight.data.manifest import decode_label, encode_label, read_attribute
from fewsight.errors import FewsightError
from fewsight.files import hash_file
from fewsight.overwrite import Record
from fewsight.settings import read_yaml
from tests.labelling import write_pile
from tests.test_cli import PETS, TINY, fewsight, fit, in_a_scratch_folder, predict  # noqa: F401
from tests.test_label import Page
from tests.tiny import sample, write_folders


@pytest.fixture
def sorted_directory(store):
    fit(PETS)
    fewsight("predict", "m", "new", "--sort-into", "sorted")
    shutil.rmtree(store)
    return Path("sorted")


def copy_contents(source, target):
    """As `cp -r` or an archive would, without extended attributes."""
    shutil.copytree(source, target, copy_function=shutil.copyfile, dirs_exist_ok=True)


def read_origins(source):
    return {
        Path(e.image.id).relative_to(source).as_posix(): e.origin
        for e in read_examples(Path(source)).examples
    }


def read_human_labels(path="m"):
    return Model.load(Path(path)).answers


def make_classifier():
    return FewShotClassifier(backbone="tiny/dinov2", clip="tiny/clip")


def copy_as_test_split(directory):
    copy_contents("train", "data/train")
    copy_contents(directory, "data/test")


def copy_each_class(directory):
    for name in PETS:
        copy_contents(directory / name, f"data/{name}")


def rename_each_file(directory):
    copy_contents(directory, "data")
    for path in list(Path("data").glob("*/*.png")):
        path.rename(path.with_stem(f"renamed {path.stem}"))


def convert_each_file(directory):
    copy_contents(directory, "data")
    for path in list(Path("data").glob("*/*.png")):
        Image.open(path).save(path.with_suffix(".jpg"))
        path.unlink()


def move_into_subdirectories(directory):
    copy_contents(directory, "data")
    for path in list(Path("data").glob("*/*.png")):
        (path.parent / "batch").mkdir(exist_ok=True)
        path.rename(path.parent / "batch" / path.name)


def move_files_alone(directory):
    if not read_attribute(directory / "cat/50.png"):
        pytest.skip("needs extended attributes")
    for path in list(directory.glob("*/*.png")):
        Path("data", path.parent.name).mkdir(parents=True, exist_ok=True)
        path.rename(Path("data", path.parent.name, path.name))


def list_in_table(directory):
    rows = [f"../{path},{path.parent.name}" for path in directory.glob("*/*.png")]
    Path("data").mkdir()
    Path("data/labels.csv").write_text("\n".join(["path,label", *rows]))


@pytest.mark.parametrize(
    "transfer",
    [
        lambda directory: directory.rename("data"),
        copy_as_test_split,
        copy_each_class,
        rename_each_file,
        convert_each_file,
        move_into_subdirectories,
        move_files_alone,
        list_in_table,
    ],
)
def test_sorted_predictions_are_never_scored(transfer, sorted_directory):
    transfer(sorted_directory)
    with pytest.raises(FewsightError, match="Nothing was scored"):
        fewsight("score", "m", "data")
    assert "on 6 of 6" in fewsight("score", "m", "data", "--checked")


def test_merged_directories_keep_both_manifests(sorted_directory):
    more = write_folders(Path("more"), dict.fromkeys(PETS, 1), first=70)
    fewsight("predict", "m", more, "--sort-into", "second")
    copy_contents("second", sorted_directory)
    assert list(read_origins(sorted_directory).values()) == ["model"] * 9


def test_human_labels_beside_predictions_are_still_scored(sorted_directory):
    copy_contents(sorted_directory, "data")
    write_folders(Path("data"), dict.fromkeys(PETS, 1), first=70)
    os.rename("data/cat/50.png", "data/dog/moved.png")
    origins = read_origins("data")
    assert (origins["cat/70.png"], origins["dog/moved.png"]) == ("given", "chosen")
    assert "75.0%" in fewsight("score", "m", "data").splitlines()[0]


def test_originals_of_sorted_copies_stay_human_labels(sorted_directory):
    copy_contents("new", "data/valid")
    copy_as_test_split(sorted_directory)
    output = fewsight("score", "m", "data")
    assert "No accuracy on test" in output
    assert "Accuracy on valid: 100.0%" in output


def test_sorted_directory_inside_a_source_is_no_class(sorted_directory):
    sorted_directory.rename("train/sorted")
    with pytest.raises(FewsightError, match="would be labelled 'sorted'"):
        fewsight("fit", "train", "-o", "m", "--update")


def test_damaged_manifest_is_an_error_but_a_truncated_line_is_not(sorted_directory):
    (manifest,) = sorted_directory.glob("cat/.*.jsonl")
    manifest.write_text(manifest.read_text() + '\n{"name": "52.p')
    assert set(read_origins(sorted_directory).values()) == {"model"}
    manifest.write_text("damaged")
    with pytest.raises(FewsightError, match="is damaged"):
        read_origins(sorted_directory)


def test_format_2_record_is_read_and_migrated(store):
    fit(PETS)
    copy_contents("new", "sorted")
    Record(Path("sorted")).write(
        [path.parent.name, path.name, path.name, hash_file(path), "", "model"]
        for path in Path("sorted").glob("*/*")
    )
    os.rename("sorted/cat/50.png", "sorted/dog/moved.png")
    os.rename("sorted/bird", "sorted/birds")
    expected = dict.fromkeys(read_origins("sorted"), "model") | {"dog/moved.png": "chosen"}
    assert read_origins("sorted") == expected
    fewsight("predict", "m", "new/dog", "--sort-into", "sorted")
    shutil.rmtree(store)
    os.rename("sorted", "moved")
    assert read_origins("moved") == expected


def test_table_without_its_provenance_columns_teaches_but_does_not_test():
    fit(PETS)
    rows = pd.DataFrame(predict("new")).drop(columns=["labelled_by", "model_label"])
    rows.to_csv("labels.csv", index=False)
    with pytest.raises(FewsightError, match="Nothing was scored"):
        fewsight("score", "m", "labels.csv")
    fewsight("fit", "labels.csv", "-o", "m", "--update")
    assert len(read_human_labels()) == 21


def test_python_class_knows_sorted_predictions(sorted_directory):
    paths = sorted(sorted_directory.glob("*/*.png"))
    labels, classifier = [path.parent.name for path in paths], FewShotClassifier.load("m")
    with pytest.raises(FewsightError, match="6 labels in y are predictions"):
        classifier.score(paths, labels)
    assert classifier.score(paths, labels, checked=True) == 1
    assert len(classifier.partial_fit(paths, labels).model_.answers) == 15
    assert len(classifier.partial_fit(paths, labels, checked=True).model_.answers) == 21


@pytest.mark.parametrize("output", ["labels.csv", "sorted"])
def test_groups_travel_with_exported_labels(output):
    write_folders(Path("train"), PETS)
    rows = [f"{path},{path.parent.name},{path.stem}" for path in Path("train").glob("*/*")]
    Path("train.csv").write_text("\n".join(["path,label,group", *rows]))
    fewsight("fit", "train.csv", "-o", "m", *TINY)
    fewsight("predict", "m", "train", "-o" if "." in output else "--sort-into", output)
    examples = read_examples(Path(output)).examples
    assert [e.group for e in examples] == [Path(e.image.id).stem for e in examples]


@pytest.mark.parametrize("labelled_count", [9, 18])
@pytest.mark.parametrize("keep_manifests", [True, False])
def test_page_export_feeds_back_with_its_classes(labelled_count, keep_manifests):
    page = Page(write_pile(6))
    page.label(page.session.pile.keys[:labelled_count])
    before = read_human_labels()
    copy_contents(page("sort", precision=0.9), "export")
    for path in [] if keep_manifests else list(Path("export").rglob(".*.jsonl")):
        path.unlink()
    fewsight("fit", "export", "-o", "m", "--update")
    fewsight("fit", "export", "-o", "second", *TINY)
    for name in ("m", "second"):
        assert read_human_labels(name) == before
        assert Model.load(Path(name)).classes == ["bird", "cat", "dog"]


def test_moves_within_a_page_export_are_human_labels():
    page = Page(write_pile(6))
    page.label(page.session.pile.keys[:9])
    root = Path(page("sort", precision=0.9))
    confirmed, corrected = sorted(root.glob("by-model*/*/*.png"))[:2]
    confirmed.rename(root / "by-person" / confirmed.parent.name / confirmed.name)
    (corrected.parents[1] / "fox").mkdir()
    corrected.rename(corrected.parents[1] / "fox" / corrected.name)
    fewsight("fit", root, "-o", "m", "--update")
    assert len(read_human_labels()) == 11
    assert "fox" in read_human_labels().values()


@pytest.mark.parametrize("export", ["m-sorted", "labels.csv"])
def test_old_export_does_not_undo_a_later_correction(export):
    page = Page(write_pile(3))
    page.label(page.truth)
    page("sort", precision=0.9)
    Path("labels.csv").write_bytes(page.get("/table").data)
    page.label(page.keys("cat")[:1], "dog")
    page("rename_class", name="bird", to="finch")
    before = read_human_labels()
    assert "Kept the labels" in fewsight("fit", export, "-o", "m", "--update")
    assert read_human_labels() == before


@pytest.mark.parametrize("export", ["m-sorted", "labels.csv"])
def test_export_follows_changed_files_and_other_writers(export):
    page = Page(write_pile(6))
    page.label(page.keys("cat")[:3] + page.keys("dog")[:3])
    sample(1, 40).save("pile/0-00.png")
    os.remove("pile/0-01.png")
    FewShotClassifier.load("m").partial_fit(["pile/2-00.png"], ["bird"]).save("m")
    page("sort", precision=0.9)
    Path("labels.csv").write_bytes(page.get("/table").data)
    examples = {Path(e.image.id).name: e for e in read_examples(Path(export)).examples}
    assert len(examples) == 17
    assert (examples["0-00.png"].label, examples["0-00.png"].origin) == ("dog", "model")
    assert (examples["2-00.png"].label, examples["2-00.png"].origin) == ("bird", "chosen")
    assert len(read_human_labels()) == 7


def test_failed_export_leaves_no_directory(monkeypatch):
    page = Page(write_pile(3))
    page.label(page.truth)
    before = set(os.listdir())

    def fail_copy(*_):
        raise OSError("the disk has gone")

    monkeypatch.setattr(shutil, "copy2", fail_copy)
    with pytest.raises(FewsightError, match="the disk has gone"):
        page("sort", precision=0.9)
    assert set(os.listdir()) == before


def test_removed_spot_checks_count_as_errors_until_answered_again():
    page = Page(write_pile())
    sample_keys = page.session.pile.keys[:30]
    page.label(sample_keys)
    removed = [key for key in sample_keys if page.truth[key] == "bird"]
    page("delete_class", name="bird")
    expected = 1 - len(removed) / 30
    assert f"Accuracy: {expected:.1%}" in fewsight("info", "m")
    assert page("quality", precision=0.9)["accuracy"]["share"] == pytest.approx(expected)
    assert not page("quality", precision=0.8)["promised"]
    assert [card["key"] for card in page.answer(len(removed), only_checks=True)] == removed
    assert "Accuracy: 100.0%" in fewsight("info", "m")


def test_removed_examples_of_fit_count_as_errors():
    fit(PETS)
    page = Page(write_pile(5))
    page("delete_class", name="bird")
    assert "Leave-one-out accuracy: 66.7%" in fewsight("info", "m")
    page.label(page.keys("bird"))
    assert "Accuracy: 100.0%" in fewsight("info", "m")


ODD_LABELS = ["N/A", "N%2FA", "../up", ".hidden", "a\\b", "~$x", "lost+found", "by-person", "50%"]


@pytest.mark.parametrize("labels", [ODD_LABELS, [1, 2], [0.5, 2.0], [True, False]], ids=str)
@pytest.mark.parametrize("output", ["labels.csv", "sorted"])
def test_labels_survive_a_round_trip(labels, output):
    paths = sorted(
        write_folders(Path("train"), {str(n): 1 for n in range(len(labels))}).glob("*/*")
    )
    make_classifier().fit(paths, labels).save("m")
    before = read_human_labels()
    fewsight("predict", "m", "train", "-o" if "." in output else "--sort-into", output)
    fewsight("fit", output, "-o", "m", "--update")
    assert read_human_labels() == before
    fewsight("fit", output, "-o", "second", *TINY)
    assert read_human_labels("second") == {key: str(label) for key, label in before.items()}


def test_other_percent_signs_in_directory_names_are_literal():
    assert [decode_label(name) for name in ("a%20b", "100%", "N%2fA")] == ["a%20b", "100%", "N%2fA"]
    assert decode_label(encode_label("a%20b")) == "a%20b"


@pytest.mark.parametrize("missing", [float("nan"), None, "", " ", pd.NA])
@pytest.mark.parametrize("container", [list, np.array, pd.Series])
def test_missing_label_is_refused(missing, container):
    with pytest.raises(FewsightError, match="index 2"):
        make_classifier().fit([sample(0, n) for n in range(3)], container(["a", "b", missing]))


@pytest.mark.parametrize("missing", [float("nan"), None, "", pd.NA])
@pytest.mark.parametrize("container", [list, np.array, pd.Series])
def test_missing_groups_are_no_group(missing, container):
    images = [sample(n % 2, n) for n in range(4)]
    classifier = make_classifier().fit(images, [0, 1, 0, 1], container([7, missing, missing, 7]))
    assert [example.group for example in classifier.model_.examples] == ["7", "", "", "7"]


@pytest.mark.parametrize("missing", ["", "NaN", "nan", "<NA>"])
def test_missing_cells_in_a_table_are_no_class_or_group(missing):
    write_folders(Path("train"), {"a": 2})
    rows = ["path,label,group", f"train/a/00.png,a,{missing}", f"train/a/01.png,{missing},x"]
    Path("labels.csv").write_text("\n".join(rows))
    assert [(e.label, e.group) for e in read_examples(Path("labels.csv")).examples] == [("a", "")]


@pytest.mark.parametrize("output", ["data/test", "data/test.csv"])
def test_pipeline_refuses_unchecked_predictions(output):
    fit(PETS)
    if output.endswith(".csv"):
        copy_contents("new", "data/images/new")
        copy_contents("train", "data/images/train")
        fewsight("predict", "m", "data/images/train", "-o", "data/train.csv")
    else:
        copy_contents("train", "data/train")
    source = "data/images/new" if "." in output else "new"
    fewsight("predict", "m", source, "-o" if "." in output else "--sort-into", output)
    with pytest.raises(FewsightError, match=r"6 labels in .* are predictions"):
        fewsight("init", "project", "--data", "data")
    fewsight("init", "project", "--data", "data", "--checked")
    (dataset,) = read_yaml(Path("project/params.yaml"))["datasets"].values()
    assert dataset["checked"]


@pytest.mark.parametrize("name", ["metadata.csv", "patients.csv"])
def test_table_without_labels_gives_groups_to_class_directories(name):
    write_folders(Path("train"), {"a": 1, "b": 1})
    Path("train", name).write_text("file_name,patient_id\na/00.png,p1\nb/00.png,p2")
    assert [e.group for e in read_examples(Path("train")).examples] == ["p1", "p2"]


@pytest.mark.parametrize("dropped", [[], ["model_label"], ["labelled_by", "model_label"]])
def test_old_predictions_never_replace_a_human_label(dropped):
    fit(PETS)
    pd.DataFrame(predict("new")).drop(columns=dropped).to_csv("old.csv", index=False)
    Path("fix.csv").write_text("path,label\nnew/cat/50.png,fox")
    fewsight("fit", "fix.csv", "-o", "m", "--update")
    assert "Kept the labels" in fewsight("fit", "old.csv", "-o", "m", "--update")
    assert predict("new/cat/50.png")[0]["label"] == "fox"
    notes = "".join(read_label_table(Path("old.csv")).notes)
    assert ("no column model_label" in notes) == (dropped == ["model_label"])


def test_old_predictions_do_not_bring_back_a_renamed_class():
    page = Page(write_pile(6))
    page.label([page.keys(name)[0] for name in PETS])
    root = page("sort", precision=0.9)
    page("rename_class", name="bird", to="finch")
    fewsight("fit", root, "-o", "m", "--update")
    assert Model.load(Path("m")).classes == ["cat", "dog", "finch"]


def test_model_of_numeric_classes_takes_back_its_rejections():
    classifier = make_classifier().set_params(unknown=0.2)
    classifier.fit([sample(n % 2, n) for n in range(12)], [0, 1] * 6).save("m")
    fewsight("predict", "m", write_folders(Path("new"), PETS, first=50), "-o", "labels.csv")
    assert "_none" in Path("labels.csv").read_text()
    fewsight("fit", "labels.csv", "-o", "m", "--update")
    assert Model.load(Path("m")).classes == [0, 1]


def test_python_score_warns_of_training_images():
    images, labels = [sample(n % 2, n) for n in range(4)], [0, 1] * 2
    with pytest.warns(UserWarning, match="4 images in X are the model's own"):
        make_classifier().fit(images, labels).score(images, labels)
