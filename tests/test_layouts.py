"""Folders as users download and keep them, read by `fit` and by the pipeline."""

import os
from collections import Counter
from pathlib import Path

import pytest

from fewsight.classifier.inputs import find_images, read_examples
from fewsight.data.folders import walk
from fewsight.data.prepare import DatasetSettings
from fewsight.errors import FewsightError
from tests.layouts import read_source

PETS = {"cat": 2, "dog": 2}


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(files):
    """Files with their texts, or only their paths. Reading a layout decodes no image."""
    for name, text in (files if isinstance(files, dict) else dict.fromkeys(files, "")).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")


def classes(folder, names=PETS):
    put([f"{folder}/{name}/{n}.jpg" for name in names for n in range(2)])


def counts(examples):
    return Counter(example.label for example in examples)


def read(source="in"):
    found = read_examples(Path(source))
    assert not found.faults
    for examples in [found.examples, *found.held_out.values()]:
        assert all(os.path.isfile(example.image.id) for example in examples)
    return counts(found.examples), {name: counts(part) for name, part in found.held_out.items()}


def pipeline():
    return {c.id: (len(c.images), c.split) for c in read_source(DatasetSettings(path="in"))}


@pytest.mark.parametrize(
    "folders",
    [
        ["train", "valid", "test"],
        ["Training", "Testing"],
        ["seg_train/seg_train", "seg_test/seg_test"],
        ["TrainSet", "val_set", "test1"],
        ["signs_train", "signs_test"],
        ["train/images", "test/images"],
        ["train/Pets", "validation/Pets"],
        ["val", "test"],
    ],
    ids=str,
)
@pytest.mark.parametrize("top", ["in", "in/archive/test data"])
def test_fit_learns_from_the_training_split_and_the_pipeline_refuses(folders, top):
    for folder in folders:
        classes(f"{top}/{folder}")
    assert read() == (PETS, {folder.split("/")[0]: PETS for folder in folders[1:]})
    assert all(folders[0] in e.image.id for e in read_examples(Path("in")).examples)
    with pytest.raises(FewsightError, match="Class 'cat' is in both"):
        pipeline()


@pytest.mark.parametrize("flat", ["test", "test/test", "test/unknown", "seg_pred/seg_pred"])
def test_a_split_without_labels_is_no_class(flat, capsys):
    classes("in/train")
    put([f"in/{flat}/1.jpg", "in/scripts/run.txt"])
    assert read() == (PETS, {})
    assert "has no labels, and is not used" in capsys.readouterr().err
    assert pipeline() == dict.fromkeys(PETS, (2, "novel"))


@pytest.mark.parametrize("folder", ["train", "pets", "archive/pets/images", "pets/train/train"])
def test_lone_wrappers_are_looked_through(folder):
    classes(f"in/{folder}")
    put({"in/README.md": "", f"in/{folder}/Classes.csv": "class_id,class_name\ncat,lynx"})
    assert read() == ({"lynx": 2, "dog": 2}, {})
    assert [c.name for c in read_source(DatasetSettings(path="in"))] == ["lynx", "dog"]


def test_a_lone_class_is_no_wrapper():
    classes("in", ["fox"])
    assert read() == ({"fox": 2}, {})
    classes("more/fox", ["monday", "tuesday"])
    assert counts(read_examples(Path("more"), known=["fox"]).examples) == {"fox": 4}


def test_a_test_split_of_one_class_and_a_folder_that_is_no_split(capsys):
    classes("in/train")
    put(["in/test/cat/monday/1.jpg", "in/samples/1.jpg"])
    assert read() == (PETS, {"test": {"cat": 1}})
    assert "not used: samples" in capsys.readouterr().err


def test_splits_that_divide_the_classes_are_all_learned():
    classes("in/train")
    classes("in/test", ["fox"])
    assert read() == (PETS | {"fox": 2}, {})


@pytest.mark.parametrize(
    "folders",
    [
        ["bus", "train"],
        ["bus", "test", "train"],
        ["acid", "base"],
        ["valid/monday", "invalid/monday"],
        ["bus/red", "train/red", "test_tube/red"],
        ["freight_train/day", "steam_train/day"],
    ],
    ids=str,
)
def test_classes_may_have_the_names_of_splits(folders):
    classes("in", folders)
    assert read() == ({folder.split("/")[0]: 2 for folder in folders}, {})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["train/a/1.jpg", "train/b/1.jpg", "new/1.jpg"], "could be a training split, or a class"),
        (["train/cat.1.jpg", "test/1.jpg"], "train has no class folders"),
        (["train/cat/1.jpg", "test/Cat/1.jpg"], "upper and lower case"),
        (["1.jpg", "labels.xlsx"], "spreadsheet workbook"),
        (["train/1.jpg", "test/1.jpg", "labels.xlsx"], "spreadsheet workbook"),
        (["a/1.jpg", "b/1.jpg", "classes.xlsx"], "spreadsheet workbook"),
        (["1.jpg", "mine.csv"], "give the path of in/mine.csv"),
    ],
)
@pytest.mark.parametrize("reader", [read, pipeline])
def test_an_ambiguous_folder_names_the_cause(files, message, reader):
    put([f"in/{name}" for name in files])
    with pytest.raises(FewsightError, match=message):
        reader()


@pytest.mark.parametrize(
    "clutter",
    [
        "#recycle",
        "#snapshot",
        "@Recycle",
        "$RECYCLE.BIN",
        "System Volume Information",
        "lost+found",
    ],
)
def test_a_recycle_bin_is_no_class_but_trash_is(clutter):
    classes("in/waste", ["trash", "recycled"])
    put([f"in/{folder}/{clutter}/old.jpg" for folder in (".", "waste", "waste/trash")])
    put([f"in/{clutter}/old.parquet"])
    assert read() == ({"trash": 2, "recycled": 2}, {})
    assert pipeline().keys() == {"trash", "recycled"}
    assert len(find_images([Path("in")])) == 4


ROWS = "1.jpg,cat\n2.jpg,cat\n3.jpg,dog\n4.jpg,dog\n"
ONE_HOT = "filename, cat, dog, Unlabeled\n1.jpg,1,0,0\n2.jpg,1,0,0\n3.jpg,0,1,0\n4.jpg,0,1,0\n"


def images(*folders):
    put([f"in/{folder}/{n}.jpg" for folder in folders for n in range(1, 5)])


@pytest.mark.parametrize("folder", [".", "images", "data/photos"])
def test_a_folder_with_a_table_of_labels(folder):
    images(folder)
    put({"in/metadata.csv": "file_name,label\n" + ROWS, "in/other_labels.csv": "path,label\n"})
    assert read() == (PETS, {})
    assert pipeline() == dict.fromkeys(PETS, (2, "novel"))


@pytest.mark.parametrize(
    ("name", "text"),
    [("metadata.csv", "file_name,label\n" + ROWS), ("_classes.csv", ONE_HOT + "5.jpg,0,0,1")],
)
def test_a_table_in_each_split(name, text):
    images("train", "valid", "test")
    put({f"in/train/{name}": text, f"in/valid/{name}": text})
    put({"in/test/metadata.csv": "file_name\n1.jpg"})
    assert read() == (PETS, {"valid": PETS})


def test_a_competitions_tables_beside_its_folders():
    images("train_images", "test_images")
    put({"in/train.csv": "id,target\n" + ROWS.replace(".jpg", ""), "in/test.csv": "id\n1\n"})
    put({"in/sample_submission.csv": "id,target\n1,cat\n"})
    assert read() == (PETS, {})
    assert all("train_images" in e.image.id for e in read_examples(Path("in")).examples)
    Path("in/train_images/1.jpg").unlink()
    assert read_examples(Path("in")).examples[0].image.id == "in/1"


def test_folders_that_are_only_parts_are_no_classes():
    put(["in/part1/1.jpg", "in/part2/2.jpg", "in/part1/3.jpg", "in/part2/4.jpg"])
    put({"in/skin_metadata.csv": "image_id,dx\n" + ROWS})
    assert read() == (PETS, {})


@pytest.mark.parametrize(
    "text",
    [
        "file_name,text\ncat/0.jpg,a cat",
        "file_name,label\ncat/0.jpg,0\ndog/0.jpg,1",
        "file_name,label\ncat/0.jpg,dog",
        'file_name,label\ncat/0.jpg,"cat\ndog/0.jpg,dog',
        "file_name,label\ngone.jpg,fox",
        "path,label,familiarity\ncat/0.jpg,lynx,1\ncat/1.jpg,wolf,1",
    ],
)
def test_class_folders_outrank_a_table_beside_them(text):
    classes("in")
    put({"in/metadata.csv": text, "in/labels.xlsx": ""})
    assert read() == (PETS, {})


def test_a_table_beside_class_folders_gives_groups_and_splits():
    classes("in")
    put({"in/metadata.csv": "file,label,group,split\ncat/0.jpg,cat,a,train\ncat/1.jpg,cat,b,test"})
    assert read() == ({"cat": 1, "dog": 2}, {"test": {"cat": 1}})
    assert read_examples(Path("in")).examples[0].group == "a"
    assert pipeline() == dict.fromkeys(PETS, (2, "novel"))


def test_a_walk_deeper_than_the_recursion_limit():
    folders = ["in" + "/d" * depth for depth in range(1200)]
    for folder in folders:
        os.mkdir(folder)
    image = Path(folders[-1], "1.jpg")
    image.touch()
    try:
        assert list(walk(Path("in"))) == [image]
    finally:  # pytest's own cleaning would recurse
        image.unlink()
        os.removedirs(folders[-1])


@pytest.mark.parametrize("top", ["in", "in/0"])
def test_a_lattice_of_links_gives_each_image_once(top):
    put([f"in/{level}/1.jpg" for level in range(60)])
    for level in range(59):
        for name in "ab":
            Path(f"in/{level}/{name}").symlink_to(f"../{level + 1}")
    found = list(walk(Path(top)))
    assert len(found) == len({path.resolve() for path in found}) == 60


def test_a_link_back_up_is_no_class():
    classes("in")
    Path("in/loop").symlink_to(".")
    assert read() == (PETS, {})


@pytest.mark.parametrize("name", ["train.pkl", "train.npz", "metadata.csv", "labels.parquet"])
def test_a_pipe_named_like_data_is_not_read(name):
    put(["in/images/1.jpg"])
    os.mkfifo(f"in/{name}")
    with pytest.raises(FewsightError, match="a pipe or a device"):
        pipeline()
