"""The benchmarks' facts, and what `prepare` says of a copy that departs from them."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from fewsight.data.benchmark import benchmarks, find
from fewsight.data.dataset import Dataset
from fewsight.data.prepare import DatasetSettings
from fewsight.data.source import SPLITS, SourceClass
from fewsight.data.standard import departures
from fewsight.errors import FewsightError
from tests.layouts import FILES, array, few, prepared, write, write_folders

ROOT = Path(__file__).parents[1]
CLASSES = {
    "mini_imagenet": (64, 16, 20),
    "tiered_imagenet": (351, 97, 160),
    "cifar_fs": (64, 16, 20),
    "fc100": (60, 20, 20),
    "cub_frn": (100, 50, 50),
    "cub_chen": (100, 50, 50),
    "cub_feat": (100, 50, 50),
    "aircraft_fs": (50, 25, 25),
    "meta_inat": (908, 0, 227),
    "tiered_meta_inat": (781, 0, 354),
    "places": (183, 91, 91),
    "cars": (98, 49, 49),
    "crop_disease": (0, 0, 38),
    "eurosat": (0, 0, 10),
}


@pytest.fixture
def root(tmp_path):
    return tmp_path / "in"


@pytest.mark.parametrize("name", benchmarks())
def test_the_facts_are_whole_and_documented(name):
    benchmark = find(name)
    assert tuple(benchmark.class_counts[split] for split in SPLITS) == CLASSES[name]
    assert len({row.id for row in benchmark.listed}) == sum(CLASSES[name])
    assert benchmark.terms
    assert bool(benchmark.downloads) != bool(benchmark.elsewhere)
    assert f"`{name}`" in (ROOT / "docs/benchmarks.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"benchmark": "cub"}, "cub_frn .*cub_chen .*cub_feat"),
        ({"benchmark": "cifarfs"}, "Did you mean 'cifar_fs'"),
        ({"benchmark": "eurosat", "box": True}, "Remove `box`"),
    ],
)
def test_wrong_settings(settings, message):
    with pytest.raises(FewsightError, match=message):
        DatasetSettings(path="", **settings)


def test_a_whole_copy_is_standard_and_any_other_is_not(root, monkeypatch, capsys):
    monkeypatch.setitem(benchmarks(), "eurosat", replace(find("eurosat"), images={"novel": 20}))
    write_folders(root, find("eurosat").listed, lambda row: row.id)
    standard = {"benchmark": "eurosat", "departures": [], "named": True}
    assert prepared(root, "eurosat").about == standard
    assert prepared(root, "eurosat", max_per_class=2).about == standard
    assert "Not the standard" not in capsys.readouterr().err
    fewer = "10 novel pictures, where the benchmark has 20"
    assert prepared(root, "eurosat", max_per_class=1).departures() == [fewer]
    assert prepared(root, "eurosat", max_per_class=1).departures("base", "val") == []
    assert fewer in capsys.readouterr().err
    write(root / "Forest/more.jpg", array(0, 5))
    assert prepared(root, "eurosat", max_per_class=2).departures() == [
        "novel pictures taken from 21, where the benchmark has 20"
    ]
    (root / "River").rename(root / "Stream")
    assert prepared(root, "eurosat").departures() == [
        "9 novel classes, where the benchmark has 10",
        "19 novel pictures, where the benchmark has 20",
    ]


@pytest.mark.parametrize(
    ("copies", "expected"),
    [(26, []), (300, ["11,700 novel pictures, where the benchmark has 12,000"])],
)
def test_only_the_few_copies_of_a_genuine_benchmark_are_excused(copies, expected):
    benchmark = find("cifar_fs")
    classes = [SourceClass(row.id, [None] * 600, split=row.split) for row in benchmark.listed]
    repeated = Counter(baby=copies)
    kept = Counter({found.id: 600 for found in classes}) - repeated
    found = departures(benchmark, classes, kept=kept, copies=repeated, box=False)
    assert [text for _, text in found] == expected


def test_own_data_and_older_files_have_no_benchmark(root):
    write_folders(root, few("eurosat"), lambda row: row.id)
    plain = {"benchmark": None, "departures": [], "named": True}
    assert prepared(root).about == plain
    assert Dataset(ROOT / "tests/samples/format-1/prepare/toy").about == plain


def test_places_takes_the_first_200_images(root):
    for number in range(202):
        write(root / f"train/alcove/{number:08}.jpg", array(0, 0, (1 + number, 1)))
    assert prepared(root, "places").ids[-1] == "train/alcove/00000199.jpg"


def test_the_same_image_in_two_splits_is_reported(root, capsys):
    rows = few("fc100")
    write_folders(root, rows, lambda row: row.id)
    write(root / rows[-1].id / "again.png", array(0, 0))
    assert len(prepared(root, "fc100").ids) == 12
    report = capsys.readouterr().err
    assert "copies of a picture in another split (1)" in report
    assert f"{rows[-1].id}/again.png = {rows[0].id}/0.jpg (novel and base)" in report


def test_a_copy_made_for_another_split_is_refused(root):
    write_folders(root, few("cub_frn"), lambda row: f"{FILES[row.split]}/{row.id}")
    with pytest.raises(FewsightError, match=r"is base in this copy, but \w+ in cub_chen"):
        prepared(root, "cub_chen")


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["cat", "dog"], "such as 'cat', are not those of cars"),
        (["0", "1", "2"], "are not those of cars"),  # whose numbers start at 1
        (["Acura RL Sedan 2012", "acura_rl_sedan_2012"], "Class '2' is in this copy twice"),
        ([], "in no form that can be read"),
    ],
)
def test_other_data_is_refused(root, folders, message):
    write(root / "cars.zip", b"")
    write_folders(root, folders, str)
    with pytest.raises(FewsightError, match=message):
        prepared(root, "cars")


def test_a_missing_folder_points_to_the_download(root):
    with pytest.raises(FewsightError, match="run `fewsight download`"):
        prepared(root, "eurosat")
