"""From users' folders and tables to a prepared dataset."""

import json
import unicodedata
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fewsight.data import dataset
from fewsight.data.benchmark import BENCHMARKS
from fewsight.data.captions import read_captions
from fewsight.data.dataset import Dataset
from fewsight.data.embeddings import read_embeddings, write_embeddings
from fewsight.data.images import pixels
from fewsight.data.prepare import DatasetSettings, prepare
from fewsight.data.tables import read_csv
from fewsight.errors import FewsightError
from tests.projects import ROOT
from tests.tiny import encoded, sample, write_folders


@pytest.fixture
def root(tmp_path):
    return write_folders(tmp_path / "in", {"007": 2, "sea_lion": 3, "zèbre": 2})


def prepared(root, **settings):
    prepare(DatasetSettings(path=str(root), **settings), root.with_name("out"))
    return Dataset(root.with_name("out"))


def test_files_come_back_by_row_across_shards(root, monkeypatch):
    monkeypatch.setattr(dataset, "SHARD_BYTES", 5000)
    data = prepared(root, max_per_class=2, sampling="first")
    assert len(list(data.folder.glob("images/shard-*"))) > 1
    assert data.ids[2:4] == ["sea_lion/00.png", "sea_lion/01.png"]
    assert list(data.files([5, 0, 3])) == [(root / data.ids[row]).read_bytes() for row in (5, 0, 3)]
    assert [c.name for c in data.classes] == ["007", "sea lion", "zèbre"]


def test_pixels_come_in_the_order_asked_for(root, monkeypatch):
    monkeypatch.setattr(dataset, "SHARD_BYTES", 5000)
    data, rows = prepared(root), np.array([6, 0, 3, 0])
    assert np.array_equal(data.pixels(rows, 8), [pixels(f, (8, 8)) for f in data.files(rows)])


def test_the_embedded_set(tmp_path):
    prepare(DatasetSettings(path=str(ROOT / "data/clipart"), max_per_class=12), tmp_path)
    assert [len(Dataset(tmp_path).split(s).ids) for s in ("base", "val", "novel")] == [192, 96, 96]


def test_a_seeded_split(tmp_path):
    root = write_folders(tmp_path / "in", {f"c{n}": 1 for n in range(24)})
    first = prepared(root).classes
    assert Counter(c.split for c in first) == {"base": 12, "val": 6, "novel": 6}
    assert prepared(root).classes == first != prepared(root, split_seed=1).classes


def test_split_folders(tmp_path):
    root = write_folders(tmp_path / "in", {"train/a": 2, "val/b": 2, "Test/c": 2})
    data = prepared(root, max_per_class={"novel": 1}, sampling="first")
    assert [c.split for c in data.classes] == ["base", "val", "novel"]
    assert data.split("novel").ids == ["Test/c/00.png"]
    write_folders(root, {"Test/a": 1})
    with pytest.raises(FewsightError, match="Class 'a' is in both"):
        prepared(root)


def test_hub_parquet_with_a_benchmarks_splits(tmp_path):
    names = [row["class_id"] for row in read_csv(BENCHMARKS / "fc100.csv", ["class_id"])]
    about = {"huggingface": json.dumps({"info": {"features": {"fine_label": {"names": names}}}})}
    (tmp_path / "in/data").mkdir(parents=True)
    for number, part in enumerate(["test", "train"]):
        files = [{"bytes": encoded(sample(label, number)), "path": None} for label in range(100)]
        table = pa.table({"img": files, "fine_label": range(100)}, metadata=about)
        pq.write_table(table, tmp_path / f"in/data/{part}.parquet", row_group_size=30)
    data = prepared(tmp_path / "in", benchmark="fc100")
    assert [len(data.split(s).ids) for s in ("base", "val", "novel")] == [120, 40, 40]
    assert next(data.files([199])) == encoded(sample(99, 1))


def test_clutter_subfolders_and_link_loops(root):
    for name in (".DS_Store", "007/._00.png", "007/Thumbs.db", "__MACOSX/a.png", "007/notes.txt"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("clutter")
    (root / "007/more").mkdir()
    sample(0, 9).save(root / "007/more/really a PNG.JPG", "PNG")
    (root / "007/more/loop").symlink_to(root / "007")
    (root / "007/up").symlink_to(root)
    assert prepared(root).ids[:4] == [
        "007/00.png",
        "007/01.png",
        "007/more/really a PNG.JPG",
        "sea_lion/00.png",
    ]


def test_every_fault_is_named_at_once_unless_skipped(root, capsys):
    (root / "empty").mkdir()
    (root / "007/cut.png").write_bytes(encoded(sample(0, 9))[:200])
    (root / "zèbre/gone.png").symlink_to("nowhere")
    with pytest.raises(
        FewsightError, match=r"(?s)empty: .*cut.png: damaged.*gone.png.*skip_damaged"
    ):
        prepared(root)
    data = prepared(root, skip_damaged=True)
    assert (len(data.ids), len(data.classes)) == (7, 3)
    assert "Skipped (3)" in capsys.readouterr().err


def test_a_copy_is_reported_and_left_out(root, capsys):
    sample(0, 0).save(root / "zèbre/copy.bmp")
    assert len(prepared(root).ids) == 7
    assert "zèbre/copy.bmp = 007/00.png" in capsys.readouterr().err


def test_the_cap_counts_only_images_that_are_kept(root):
    sample(1, 0).save(root / "sea_lion/00a.png")
    data = prepared(root, max_per_class=2, sampling="first")
    assert data.ids[2:4] == ["sea_lion/00.png", "sea_lion/01.png"]


def test_a_linked_folder_that_dvc_would_not_watch_needs_consent(root, tmp_path):
    (root / "far").symlink_to(write_folders(tmp_path, {"elsewhere": 1}, first=9) / "elsewhere")
    with pytest.raises(FewsightError, match="DVC would not see changes"):
        prepared(root)
    assert "far/09.png" in prepared(root, follow_links=True).ids


TABLE = 'class_id,name,split\n007,"spy, famous",base\nsea_lion,,val\nzèbre,NA,novel\n'


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        "Title;;\n\nClass ID;Name;Split\n007;spy, famous;Train\n;;\nsea_lion;;val\nzèbre;NA;test",
        unicodedata.normalize("NFD", TABLE),
    ],
)
def test_classes_csv_as_people_save_it(root, text):
    (root / "classes.csv").write_bytes(text.encode())
    expected = [
        ("007", "spy, famous", "base"),
        ("sea_lion", "sea lion", "val"),
        ("zèbre", "NA", "novel"),
    ]
    assert prepared(root).classes == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABLE.encode("cp1252"), "Save it as 'CSV UTF-8'"),
        (TABLE.replace('"', "").encode(), "line 2: more values"),
        (TABLE.replace("007", "7").encode(), "class '7', which .* without a row: 007"),
        (TABLE.replace("novel", "novle").encode(), "Did you mean 'novel'"),
        (TABLE.replace("novel", "").encode(), "no split for 1 classes"),
        (TABLE.replace("class_id", "folder").encode(), "no header row with class_id"),
        ((TABLE + "007,spy,novel").encode(), "two different rows"),
    ],
)
def test_an_ambiguous_classes_csv_names_the_cause(root, content, message):
    (root / "classes.csv").write_bytes(content)
    with pytest.raises(FewsightError, match=message):
        prepared(root)


def test_captions_are_joined_by_path(tmp_path):
    (tmp_path / "captions.csv").write_text("caption,path\nsecond,b\\1.png\nfirst,./a/1.png\n")
    assert read_captions(tmp_path / "captions.csv", ["a/1.png", "b/1.png"]) == ["first", "second"]
    with pytest.raises(FewsightError, match=r"no caption for 1 pictures, such as 'c/1\.png'"):
        read_captions(tmp_path / "captions.csv", ["a/1.png", "c/1.png"])


def test_embeddings_are_joined_by_id_and_refused_when_they_do_not_match(tmp_path):
    write_embeddings(tmp_path, ["a", "b", "c"], [[[1.0], [2.0]], [[3.0]]], {})
    assert read_embeddings(tmp_path, ["c", "a"]).tolist() == [[3], [1]]
    with pytest.raises(FewsightError, match="no row for 'd'"):
        read_embeddings(tmp_path, ["a", "d"])
    part = tmp_path / "part-00001.npz"
    part.write_bytes(part.read_bytes()[:-40])
    with pytest.raises(FewsightError, match="damaged"):
        read_embeddings(tmp_path, ["a"])
