"""Groups, such as patients: reading, sampling, episodes, the audit and intervals."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from fewsight.data.dataset import Class, Dataset, Split
from fewsight.data.episodes import draw, draw_all, find_group_shortfall, read_episodes
from fewsight.data.groups import GroupSampler
from fewsight.data.prepare import DatasetSettings, prepare
from fewsight.errors import FewsightError
from fewsight.evaluation.audit import audited
from fewsight.evaluation.run import Runner
from fewsight.evaluation.statistics import accuracy, estimate
from fewsight.methods.base import Source
from fewsight.methods.prototype import Prototype
from fewsight.methods.registry import build
from fewsight.project.init import init
from fewsight.report.compare import compare
from fewsight.settings import Validation, read_yaml
from fewsight.training.schedules import episode_rows
from fewsight.training.validation import validator
from tests import synthetic, tiny
from tests.projects import ROOT, Project, StageError
from tests.test_statistics import nearest_mean


def make_layout(class_count, group_sizes, spans_classes=False):
    """Labels and groups, where each class has groups of `group_sizes` images."""
    labels = np.arange(class_count).repeat(sum(group_sizes))
    groups = np.tile(np.arange(len(group_sizes)).repeat(group_sizes), class_count)
    return labels, groups if spans_classes else groups + labels * len(group_sizes)


def write_patients(root, class_count, group_sizes, form="beside"):
    """An image's appearance depends on its patient alone, so the true accuracy is chance."""
    rows = []
    for index, (label, group) in enumerate(
        zip(*make_layout(class_count, group_sizes), strict=True)
    ):
        name = f"{'images' if form == 'table' else f'c{label:02}'}/p{group:03}_{index:04}.png"
        rows.append((name, f"c{label:02}", int(group), tiny.encoded(tiny.sample(group, index))))
    names, labels, groups, files = zip(*rows, strict=True)
    root.mkdir(parents=True)
    if form == "parquet":
        columns = {"image": [{"bytes": x} for x in files], "label": labels, "patient_id": groups}
        pq.write_table(pa.table(columns), root / "data.parquet")
        return root
    for name, file in zip(names, files, strict=True):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(file)
    # Splits of images, which episodes must ignore while they use the groups.
    lines = [
        f"{name},{label},{group},{'test' if group % 2 and form == 'beside' else 'train'}\n"
        for name, label, group, _ in rows
    ]
    (root / "metadata.csv").write_text("path,label,patient_id,split\n" + "".join(lines))
    if form == "table":
        (root / "metadata.csv").write_text(
            "path,label,patient_id\n" + "".join(x.rpartition(",")[0] + "\n" for x in lines)
        )
    return root


def prepare_dataset(root, all_classes=False, **settings):
    prepare(DatasetSettings(path=str(root), **settings), root.with_name("out"), all_classes)
    return Dataset(root.with_name("out"))


def count_shared_groups(episodes, groups):
    sides = zip(groups[episodes.support], groups[episodes.query], strict=True)
    return sum(len({*support} & {*query}) for support, query in sides)


@pytest.mark.parametrize("form", ["beside", "table", "parquet"])
def test_groups_are_stored_and_the_cap_takes_equally_from_each(tmp_path, form):
    root = write_patients(tmp_path / "in", 2, [7, 7, 7], form)
    novel = prepare_dataset(root, max_per_class=15).split("novel")
    assert np.bincount(novel.groups).tolist() == [5] * 6
    assert len(set(zip(novel.groups, novel.labels, strict=True))) == 6


def test_the_cap_samples_a_given_test_split_across_groups(tmp_path):
    data = prepare_dataset(write_patients(tmp_path / "in", 2, [4] * 6), True, max_per_class=6)
    novel = data.split("novel")
    assert list(Counter(novel.groups[data.is_test(novel)]).values()) == [2] * 6


def test_the_cap_is_a_random_sample_unless_it_is_set_or_has_no_effect(tmp_path):
    root = tiny.write_folders(tmp_path / "in", {"a": 20})
    all_ids = [f"a/{number:02}.png" for number in range(20)]
    sample = prepare_dataset(root, max_per_class=8).ids
    assert max(sample) > all_ids[12]
    assert prepare_dataset(root, max_per_class=10).ids[:8] == sample
    assert prepare_dataset(root, max_per_class=8, sampling="first").ids == all_ids[:8]
    assert prepare_dataset(root, max_per_class=20).ids == all_ids
    assert not (tmp_path / "out/groups.parquet").exists()


def test_the_clipart_set_keeps_its_first_images_and_has_no_groups(tmp_path):
    prepare(DatasetSettings(path=str(ROOT / "data/clipart"), max_per_class=12), tmp_path)
    data = Dataset(tmp_path)
    files = (sorted((ROOT / "data/clipart" / c.id).iterdir())[:12] for c in data.classes)
    assert data.ids == [f"{path.parent.name}/{path.name}" for paths in files for path in paths]
    assert not (tmp_path / "groups.parquet").exists()


@pytest.mark.parametrize("is_greedy", [True, False])
@pytest.mark.parametrize("imbalance", [None, 0.5])
@pytest.mark.parametrize("spans_classes", [False, True])
@pytest.mark.parametrize("group_sizes", [[6, 6], [1, 1, 1, 9], [2] * 8])
def test_no_group_is_on_both_sides(monkeypatch, group_sizes, spans_classes, imbalance, is_greedy):
    if not is_greedy:
        monkeypatch.setattr(GroupSampler, "_partition_greedily", lambda *_: None)
    labels, groups = make_layout(5, group_sizes, spans_classes)
    options = {"rng": np.random.default_rng(0), "imbalance": imbalance, "groups": groups}
    drawn = draw(labels, way=4, shot=3, queries=2, count=15, **options)
    assert count_shared_groups(drawn, groups) == 0
    for classes, support, support_labels, query, query_labels in zip(*drawn, strict=True):
        assert len({*support, *query}) == 4 * (3 + 2)
        assert (labels[support] == classes[support_labels]).all()
        assert (labels[query] == classes[query_labels]).all()
    assert (np.sort(drawn.query_labels) == np.arange(4).repeat(2)).all() == (not imbalance)


def test_groups_that_allow_each_class_but_no_episode_are_refused():
    labels, groups = np.arange(3).repeat(2), np.array([0, 1, 1, 2, 2, 0])
    split = Split([Class(x, x, "novel") for x in "abc"], [], np.arange(6), labels, groups)
    assert find_group_shortfall(split, 2, 1, 1) is None
    assert "groups span classes" in find_group_shortfall(split, 3, 1, 1)
    with pytest.raises(FewsightError, match="separate groups"):
        draw(labels, way=3, shot=1, queries=1, count=1, rng=np.random.default_rng(0), groups=groups)


@pytest.fixture
def patients():
    labels, groups = make_layout(5, [4] * 12)
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(60, 24, generator=generator)[groups]
    features += 0.1 * torch.randn(features.shape, generator=generator)
    return synthetic.Pool({"main": features}, torch.from_numpy(labels), groups=groups)


def test_the_audit_fails_episodes_that_share_a_group(patients):
    runner = Runner.on(Prototype(), {}, patients)
    verdict = audited(runner, synthetic.episodes(patients))[1]
    assert not verdict["audit_passed"]
    assert verdict["audit_shared_groups"] > 50
    verdict = audited(runner, synthetic.episodes(patients, groups=patients.groups))[1]
    assert (verdict["audit_passed"], verdict["audit_shared_groups"]) == (True, 0)


def test_validation_and_training_episodes_separate_groups(patients):
    def validate(pool):
        return validator(Prototype(), dict, pool, Validation(shots=[5]), 0)()

    assert validate(patients) < 26 < 35 < validate(replace(patients, groups=None))
    rows = episode_rows(patients, 5, [3], 4, 20, 0, 0)[0].numpy()
    assert not any({*groups[:15]} & {*groups[15:]} for groups in patients.groups[rows])


@pytest.mark.parametrize(("group_sizes", "is_fitted"), [([10, 2], True), ([12], False)])
def test_fusion_fits_its_weights_only_on_episodes_that_separate_groups(group_sizes, is_fitted):
    method, groups = build("fusion"), make_layout(8, group_sizes)[1]
    source = synthetic.source(method.reads)
    learned = method.learn(Source(source.base, replace(source.val, groups=groups)))
    assert ("scale.alone" in learned) == is_fitted


@pytest.mark.parametrize(
    ("class_count", "group_sizes", "spans_classes", "test_groups", "shot"),
    [
        (4, [6] * 6, False, 2, 4),  # 48 test images of 8 patients
        (3, [2] * 20, True, 8, 4),
        (4, [2, 4, 20] * 4, False, 6, 8),
        (5, [4] * 8, False, 0, 5),  # without test groups, these are episodes
        (5, [3] * 8, True, 0, 5),
    ],
)
def test_the_pool_interval_covers_fresh_groups(
    class_count, group_sizes, spans_classes, test_groups, shot
):
    labels, groups = make_layout(class_count, group_sizes, spans_classes)
    rng, is_test = np.random.default_rng(0), groups % len(group_sizes) < test_groups
    centres, results = 0.7 * rng.normal(size=(class_count, 8)), []
    for seed in range(300):
        features = centres[labels] + 0.9 * rng.normal(size=(groups.max() + 1, 8))[groups]
        features += 0.44 * rng.normal(size=features.shape)
        if test_groups:
            drawn = draw_all(labels, is_test, shot=shot, count=10, seed=seed)
        elif seed % 100 == 0:  # drawing is the slow part
            drawn = draw(labels, way=4, shot=shot, queries=5, count=300, rng=rng, groups=groups)
        correct = nearest_mean(features, drawn)
        differences = correct - nearest_mean(features[:, :5], drawn)
        results.append([estimate(values, drawn, groups) for values in (correct, differences)])
    for means, _, half_widths in np.transpose(results, (1, 2, 0)):
        assert 0.92 <= (np.abs(means - means.mean()) <= half_widths).mean() <= 0.995
        assert np.median(half_widths) < 2 * 1.96 * means.std()


@pytest.mark.parametrize(("test_groups", "expected"), [(1, 100), (8, 31.23)])
def test_a_few_groups_without_errors_prove_little(test_groups, expected):
    labels, groups = make_layout(2, [20] * 12, spans_classes=True)
    drawn = draw_all(labels, groups < test_groups, shot=1, count=3, seed=0)
    assert accuracy(np.ones(drawn.query.shape, bool), drawn, groups)["pool_ci95"] == expected


def test_init_fits_episodes_to_the_groups(tmp_path):
    init(tmp_path / "new", write_patients(tmp_path / "in", 15, [9, 3], "table"))
    episodes = read_yaml(tmp_path / "new/params.yaml")["episodes"]
    assert (episodes["shots"], episodes["queries"]) == ([1, 3], 4)


def test_a_project_scores_patients_at_chance(tmp_path, models):
    project = Project.new(tmp_path / "new")
    write_patients(project.root / "own", 15, [3] * 6)
    project.set(source="own", datasets={"own": {"path": "own"}}, methods=["prototype", "cose"])
    project.set(episodes={"ways": [5], "shots": [5], "count": 100}).repro()
    score = project.metrics["own"]["prototype"]["5way_5shot"]
    assert score["accuracy"] == pytest.approx(20, abs=score["pool_ci95"])
    assert (score["audit_passed"], score["audit_shared_groups"]) == (True, 0)
    for name in ("novel", "val"):
        split = Dataset(project.artifacts / "prepare/own").split(name)
        stored = read_episodes(project.artifacts / f"episodes/own/{name}.npz", split.ids)
        assert count_shared_groups(stored["5way_5shot"], split.groups) == 0
    assert all(row[-1].endswith("(pool interval)") for row in compare([project.root]).rows)

    table = project.root / "own/metadata.csv"
    table.write_text(table.read_text().replace(".png,c00,0,", ".png,c00,1,"))
    stages = project.repro()
    assert {"train_cose", "evaluate/own/prototype"} <= stages
    assert "features/own/main" not in stages


def test_check_names_the_classes_that_lack_groups(tmp_path):
    project = Project.new(tmp_path / "new")
    write_patients(project.root / "own", 15, [8])
    with pytest.raises(StageError) as error:
        project.set(source="own", datasets={"own": {"path": "own"}}).repro()
    for remedy in ("episodes.ways", "train_cose.way", "train_enhancer.validation"):
        assert f"Lower {remedy}" in str(error.value)
    assert "has 8 images in 1 group(s)" in str(error.value)
    assert project.started[-1] == "check"
