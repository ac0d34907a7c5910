"""Scoring all classes at once: the data, the draws, their intervals, and a whole project."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from fewsight.data.dataset import Dataset
from fewsight.data.episodes import draw_all, read_episodes
from fewsight.data.prepare import DatasetSettings, prepare
from fewsight.errors import FewsightError
from fewsight.evaluation.audit import audited
from fewsight.evaluation.statistics import accuracy, estimate
from fewsight.methods.prototype import Prototype
from fewsight.methods.registry import build
from fewsight.project.init import init
from fewsight.project.presets import apply
from fewsight.settings import read_yaml
from tests import synthetic, tiny
from tests.projects import SMALL, Project, StageError
from tests.test_statistics import ReadsPosition, nearest_mean

CLASSES = tiny.WORDS[-3:]


def write_splits(root, **counts):
    for number, (split, count) in enumerate(counts.items()):
        tiny.write_folders(root / split, dict.fromkeys(CLASSES, count), first=30 * number)
    return root


def divided(root, **settings):
    """The ids of the training images and of the test images."""
    prepare(DatasetSettings(path=str(root), **settings), root.with_name("out"), all_classes=True)
    data = Dataset(root.with_name("out"))
    novel = data.split("novel")
    ids, test = np.array(novel.ids), data.is_test(novel)
    return set(ids[~test]), set(ids[test])


def tops(ids):
    return {name.split("/")[0] for name in ids}, len(ids)


@pytest.mark.parametrize(
    ("counts", "last"),
    [
        ({"train": 4, "test": 2}, "test"),
        ({"train": 4, "val": 2}, "val"),
        ({"train": 4, "valid": 3, "test": 2}, "test"),
    ],
)
def test_the_datas_own_test_split_is_the_queries(tmp_path, counts, last):
    training, test = divided(write_splits(tmp_path / "in", **counts))
    assert (tops(training), tops(test)) == (({"train"}, 12), ({last}, 6))


def test_lists_and_parquet_files_keep_their_splits(tmp_path):
    images = write_splits(tmp_path / "all", train=4, test=2)
    for form in ("lists", "parquet"):
        (tmp_path / form / "images").mkdir(parents=True)
    for split in ("train", "test"):
        files = sorted(images.glob(f"{split}/*/*"))
        names, labels = (
            [f"{split}{n}.png" for n in range(len(files))],
            [f.parent.name for f in files],
        )
        for file, name in zip(files, names, strict=True):
            shutil.copy(file, tmp_path / "lists/images" / name)
        rows = "".join(f"{name},{label}\n" for name, label in zip(names, labels, strict=True))
        (tmp_path / f"lists/{split}.csv").write_text("filename,label\n" + rows)
        table = pa.table({"image": [{"bytes": f.read_bytes()} for f in files], "label": labels})
        pq.write_table(table, tmp_path / f"parquet/images/{split}-00000-of-00001.parquet")
    for form in ("lists", "parquet"):
        training, test = divided(tmp_path / form)
        assert (len(training), len(test)) == (12, 6)
        assert all("test" in name for name in test)


def test_init_keeps_the_test_files_of_a_hub_dataset_with_many_classes(tmp_path):
    data = tiny.write_folders(tmp_path / "all", {f"kind {chr(97 + n)}": 3 for n in range(15)})
    (tmp_path / "hub").mkdir()
    for split, pattern in [("train", "*/0[01].png"), ("test", "*/02.png")]:
        files = sorted(data.glob(pattern))
        images, labels = [{"bytes": f.read_bytes()} for f in files], [f.parent.name for f in files]
        table = pa.table({"image": images, "label": labels})
        pq.write_table(table, tmp_path / f"hub/{split}-00000-of-00001.parquet")
    init(tmp_path / "new", tmp_path / "hub")
    episodes = read_yaml(tmp_path / "new/params.yaml")["episodes"]
    assert (episodes["ways"], episodes["shots"]) == ("all", [1, 2])


def test_a_test_picture_that_copies_a_training_one_is_left_out(tmp_path, capsys):
    root = write_splits(tmp_path / "in", train=4, test=2)
    shutil.copy(next(root.glob(f"train/{CLASSES[2]}/*")), root / "test" / CLASSES[0] / "again.png")
    assert list(map(len, divided(root))) == [12, 6]
    assert "copies of a picture in another split (1)" in capsys.readouterr().err


def test_without_a_test_split_a_share_is_held_out(tmp_path):
    root = tiny.write_folders(tmp_path / "in", dict.fromkeys(CLASSES, 10))
    training, test = divided(root)
    assert (len(training), len(test)) == (18, 12)
    assert divided(root, split_seed=1)[1] != test
    assert list(map(len, divided(root, test_share=0.2, max_per_class={"novel": 5}))) == [15, 6]


@pytest.mark.parametrize("table", ["labels.csv", "train.csv"])
def test_a_groups_pictures_stay_on_one_side_whatever_their_class(tmp_path, table):
    folder = tiny.write_folders(tmp_path / "in/images", dict.fromkeys(CLASSES, 12))
    files = enumerate(sorted(folder.glob("*/*")))
    groups = {f"images/{path.parent.name}/{path.name}": n % 12 // 2 for n, path in files}
    rows = "".join(f"{name},{name.split('/')[1]},g{group}\n" for name, group in groups.items())
    (tmp_path / "in" / table).write_text("path,label,group\n" + rows)
    for cap in (None, 3):
        sides = divided(tmp_path / "in", max_per_class=cap)
        training, test = ({groups[name] for name in side} for side in sides)
        assert len(training) == len(test) == 3
        assert not training & test


def test_a_test_picture_of_a_training_group_is_left_out(tmp_path, capsys):
    root = tiny.write_folders(tmp_path / "in", dict.fromkeys(CLASSES, 3))

    def write(*groups):
        own = list(enumerate(zip(groups, ["train", "test", "test"], strict=True)))
        rows = [f"{c}/{n:02}.png,{c},{g},{split}\n" for c in CLASSES for n, (g, split) in own]
        (root / "metadata.csv").write_text("path,label,group,split\n" + "".join(rows))

    write("a", "a", "b")
    assert divided(root)[1] == {f"{c}/02.png" for c in CLASSES}
    assert "their group is in the training split too (3)" in capsys.readouterr().err
    write("a", "a", "a")
    with pytest.raises(FewsightError, match="none is a fair test"):
        divided(root)


def test_a_class_without_test_pictures_is_named(tmp_path, capsys):
    root = write_splits(tmp_path / "in", train=2, test=2)
    shutil.rmtree(root / "test" / CLASSES[0])
    assert len(divided(root)[1]) == 4
    assert f"for want of a test picture (1):\n  {CLASSES[0]}" in capsys.readouterr().err


def test_a_picture_that_a_table_of_splits_leaves_out_is_for_training(tmp_path):
    root = tiny.write_folders(tmp_path / "in", dict.fromkeys(CLASSES, 3))
    splits = [(1, "train"), (2, "test")]
    rows = "".join(f"{c}/{n:02}.png,{c},{split}\n" for c in CLASSES for n, split in splits)
    (root / "metadata.csv").write_text("path,label,split\n" + rows)
    training, test = divided(root)
    assert (len(training), test) == (6, {f"{c}/02.png" for c in CLASSES})


def test_splits_that_do_not_fit_the_protocol_are_refused(tmp_path):
    root = write_splits(tmp_path / "in", train=2, test=2)
    with pytest.raises(FewsightError, match="`ways: all` and `queries: all`"):
        prepare(DatasetSettings(path=str(root)), tmp_path / "out")
    (root / "test" / CLASSES[0]).rename(root / "test/other")
    with pytest.raises(FewsightError, match="class 'other' is not in the training split"):
        divided(root)


def test_draws_are_nested_and_never_take_a_test_image():
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.arange(4).repeat([12, 20, 15, 30]))
    test = rng.random(len(labels)) < 0.3
    few, many = (draw_all(labels, test, shot=k, count=n, seed=0) for k, n in [(2, 3), (4, 5)])
    assert np.array_equal(few.support.reshape(3, 4, 2), many.support.reshape(5, 4, 4)[:3, :, :2])
    assert len({frozenset(row) for row in many.support}) == 5
    assert not test[many.support].any()
    assert (np.sort(many.query) == np.flatnonzero(test)).all()
    assert (many.support_labels == np.arange(4).repeat(4)).all()
    assert (many.query_labels == labels[many.query]).all()
    assert many.same_queries
    assert not synthetic.episodes().same_queries


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize(
    ("training", "tests", "shot", "draws"),
    [(18, 12, 1, 3), (18, 12, 16, 3), (18, 12, 8, 10), (64, 200, 16, 10), (64, 200, 2, 3)],
)
def test_the_pool_interval_covers_fresh_pictures(training, tests, shot, draws, paired):
    rng, labels = np.random.default_rng(0), np.arange(6).repeat(training + tests)
    centres, test = 0.7 * rng.normal(size=(6, 8)), np.tile(np.arange(training + tests) < tests, 6)

    def experiment(seed):
        features = centres[labels] + rng.normal(size=(len(labels), 8))
        drawn = draw_all(labels, test, shot=shot, count=draws, seed=seed)
        values = nearest_mean(features, drawn) - paired * nearest_mean(features[:, :5], drawn)
        return estimate(values, drawn)

    means, _, wide = np.transpose([experiment(seed) for seed in range(300)])
    assert (np.abs(means - means.mean()) <= wide).mean() >= 0.92
    assert np.median(wide) < 2 * 1.96 * means.std()  # or covering would be easy


def test_a_few_right_answers_prove_little():
    drawn = draw_all(np.arange(24) % 3, np.arange(24) < 12, shot=1, count=3, seed=0)
    score = accuracy(np.ones(drawn.query.shape, bool), drawn)
    assert (1 - score["pool_ci95"] / 100) ** 12 == pytest.approx(0.05, abs=1e-4)


def test_the_preset_keeps_the_projects_data(tmp_path):
    init(tmp_path / "new", write_splits(tmp_path / "data", train=5, test=4))
    before = read_yaml(file := tmp_path / "new/params.yaml")
    apply("all-classes", file)
    after = read_yaml(file)
    assert (after["source"], after["datasets"]) == ("own", before["datasets"])
    assert "lora" in after["methods"]
    with pytest.raises(FewsightError, match="cifar_fs"):
        init(tmp_path / "other", tmp_path / "data", "baselines-cifar-fs")


def test_the_audit_allows_for_uneven_classes():
    pool = synthetic.pool(classes=3, images=300)
    kept = (pool.labels == 0) | (torch.arange(900) % 300 < 20)
    pool = synthetic.Pool({"main": pool.views["main"][kept]}, pool.labels[kept])
    drawn = draw_all(pool.labels.numpy(), np.arange(340) % 4 > 0, shot=2, count=5, seed=0)
    honest = audited(synthetic.runner(Prototype(), pool), drawn)[1]
    assert honest["audit_passed"]
    assert honest["audit_accuracy"] > 60
    assert not audited(synthetic.runner(ReadsPosition(weight=1000), pool), drawn)[1]["audit_passed"]


def test_many_queries_are_scored_in_parts_with_the_same_result(monkeypatch):
    runner, drawn = synthetic.runner(build("logistic")), synthetic.episodes(queries=9)
    whole = runner.logits(drawn)
    monkeypatch.setattr(type(runner.method), "rows", 7)
    assert np.allclose(runner.logits(drawn), whole, atol=1e-4)


def test_init_makes_a_project_that_scores_all_classes(tmp_path, models, capfd):
    init(tmp_path / "new", write_splits(tmp_path / "data", train=5, test=4))
    said = capfd.readouterr().err
    assert "10 draws of 1, 2, 4 examples a class, each on the same 12 test pictures" in said
    assert "Switched off pmce, cose, cose_distilled" in said
    assert "The first run encodes 27 pictures" in said
    project = Project(tmp_path / "new").set(**{key: SMALL[key] for key in ("features", "text")})
    project.repro()
    scores = project.metrics["own"]["fusion"]
    assert list(scores) == ["3way_1shot", "3way_2shot", "3way_4shot"]
    assert scores["3way_4shot"]["accuracy"] > 80
    assert all(one["audit_passed"] and one["episodes"] == 10 for one in scores.values())
    ids = Dataset(project.artifacts / "prepare/own").split("novel").ids
    drawn = read_episodes(project.artifacts / "episodes/own/novel.npz", ids)["3way_4shot"]
    assert tops({ids[row] for row in drawn.support.ravel()})[0] == {"train"}
    assert tops({ids[row] for row in drawn.query.ravel()}) == ({"test"}, 12)
    page = (project.artifacts / "report/index.html").read_text("utf-8")
    assert "3-way accuracy by examples a class" in page

    assert "Every draw has the same examples" not in page
    project.set(episodes={"shots": [5]}).repro()
    page = (project.artifacts / "report/index.html").read_text("utf-8")
    assert "Every draw has the same examples" in page

    with pytest.raises(StageError, match=r"needs 8 pictures a class for shots.*episodes\.shots"):
        project.set(episodes={"shots": [8]}).repro()
    with pytest.raises(StageError, match="set both ways and queries to all"):
        project.set(episodes={"queries": 5}).repro()


def test_trained_methods_still_learn_from_base_classes(project):
    episodes = {"ways": "all", "queries": "all", "count": 3}
    project.set(methods=["pmce", "cose"], episodes=episodes).repro()
    assert list(project.metrics["toy"]["pmce"]) == ["4way_1shot", "4way_2shot"]


@pytest.mark.parametrize(("classes", "ways"), [(6, "all"), (14, "all"), (15, [5])])
def test_init_splits_classes_only_if_there_are_enough(tmp_path, classes, ways):
    data = tiny.write_folders(tmp_path / "data", {f"kind {chr(97 + n)}": 4 for n in range(classes)})
    init(tmp_path / "new", data)
    params = read_yaml(tmp_path / "new/params.yaml")
    assert params["episodes"]["ways"] == ways
    assert ("pmce" in params["methods"]) == (ways != "all")


def test_init_counts_a_copy_once(tmp_path):
    root = write_splits(tmp_path / "data", train=4, test=2)
    shutil.copy(root / "train" / CLASSES[0] / "00.png", root / "train" / CLASSES[0] / "01.png")
    init(tmp_path / "new", root)
    assert read_yaml(tmp_path / "new/params.yaml")["episodes"]["shots"] == [1, 2]


@pytest.mark.parametrize("preset", [None, "all-classes"])
def test_init_switches_off_names_for_numbered_classes(tmp_path, preset):
    init(tmp_path / "new", tiny.write_folders(tmp_path / "data", dict.fromkeys("012", 4)), preset)
    params = read_yaml(tmp_path / "new/params.yaml")
    naming = {"zero_shot", "tip_adapter", "tip_adapter_tuned", "gda", "caption_match"}
    assert not naming & set(params["methods"])
    assert params["fusion"]["names"] is False
