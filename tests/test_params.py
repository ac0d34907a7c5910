"""params.yaml, presets and new projects."""

import re
import shutil
import sys

import pytest

from fewsight.errors import FewsightError
from fewsight.project import presets
from fewsight.project.download import download
from fewsight.project.editing import edit
from fewsight.project.entries import read_entries
from fewsight.project.init import init
from fewsight.project.params import check_params
from fewsight.project.plan import plan
from fewsight.project.template import DEFAULTS, LIBRARY
from fewsight.settings import read_yaml
from tests import tiny
from tests.layouts import refusals_under_caps
from tests.projects import SMALL, Project, command


@pytest.fixture
def params(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copyfile(DEFAULTS, tmp_path / "params.yaml")


def checked(path):
    params = check_params(read_yaml(path))
    return params, [(entry.method, entry.reads) for entry in read_entries(params)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("epochs:", "epocs:", "pretrain.epocs: is not a setting. Did you mean 'epochs'"),
        ("max_per_class:", "max_per_clas:", "clipart.max_per_clas: .* mean 'max_per_class'"),
        ("count: 600", "count: '600'", r'episodes.count: should be a valid integer \(it is "600"'),
        ("count: 600", "count: 6000000", "limited to 20,000,000"),
        ("shots: [1, 5]\n", "shots: 5\n", "episodes.shots: should be a valid array"),
        ("  tukey: true", "  tukey: yes", "bank.tukey: should be a valid boolean"),
        ("  tau_c: 0.1\n", "", "train_enhancer.tau_c: is missing"),
        ("tau: 1.0", "tau: .nan", "pmce holds .nan"),
        ("seed: 0 ", "seed: 0\nseed: 1 ", "duplicate key"),
        ("source: clipart", "source: clipard", "Did you mean 'clipart'"),
        ("  clipart:", "  a;b:", "Rename 'a;b'"),
        ("benchmark: null", "benchmark: cifarfs", "Did you mean 'cifar_fs'"),
        (" zero_shot,", " zeroshot,", "Did you mean 'zero_shot'"),
        (" zero_shot,", " tim,", "methods has 'tim' twice. For a second row"),
        (" zero_shot,", " episodes,", "'episodes' in methods is taken"),
        ("{c: 1.0}", "{backbone: dino}", "logistic reads 'dino', which is not in features"),
        ("{c: 1.0}", "{method: tim}", "'logistic' is a built-in method"),
        ("{c: 1.0}", "3", "'logistic' must hold"),
        ("cose: {}", "cose: {backbone: main}", "The method reads none"),
        ("zero_shot: {}", "mine: {backbone: main}", "name of your own needs `method`"),
        ("  fusion:\n", "  names:\n", "'names' in features is taken"),
        ("base_only: []", "base_only: [mian]", "Did you mean 'main'"),
        ("of a {}", "of a", "needs {} where"),
    ],
)
def test_a_bad_param_is_named_with_its_remedy(params, old, new, message):
    params.write_text(params.read_text().replace(old, new, 1))
    with pytest.raises(FewsightError, match=message):
        checked(params)


@pytest.mark.skipif(sys.platform != "linux", reason="the caps read /proc")
def test_a_huge_episode_is_refused_in_little_memory_and_time(params):
    edit(params, {"episodes": {"shots": [10**9]}})
    said = refusals_under_caps("check_params(read_yaml(path))", [params])
    assert "limited to 20,000 pictures" in said["params.yaml"]


def test_captions_and_clip_can_share_names_only_if_one_model_reads_both(params):
    edit(params, {"features": {"clip": {"model": "another/clip"}}})
    checked(params)
    edit(params, {"fusion": {"views": ["clip", "captions"]}})
    with pytest.raises(FewsightError, match="must be the same model"):
        checked(params)


def test_default_models_are_pinned_and_no_other_model_gets_their_commits(params):
    before = checked(params)[0]
    pinned = [*before["features"].values(), before["text"], before["caption"]]
    assert all(re.fullmatch("[0-9a-f]{40}", block["revision"]) for block in pinned)
    dino = {"model": before["features"]["fusion"]["model"]}
    changes = {"main": dino, "fusion": {"model": "my/own"}, "new": dino, "clip": {"revision": "v2"}}
    edit(params, {"features": changes})
    revisions = {name: x["revision"] for name, x in checked(params)[0]["features"].items()}
    commit = before["features"]["fusion"]["revision"]
    assert revisions == {"main": commit, "fusion": "main", "new": commit, "clip": "v2"}


def test_a_clones_params_are_not_its_defaults(tmp_path):
    clone = tmp_path / "clone"
    shutil.copytree(LIBRARY, clone / "pipeline/fewsight")
    params = shutil.copyfile(DEFAULTS, clone / "params.yaml")
    edit(params, {"features": {"fusion": {"model": "an/experiment"}}})
    program = """
import pathlib, sys
sys.path.insert(0, "pipeline")
from fewsight.classifier.choice import _defaults
from fewsight.project import presets
for name in ("cose-paper", "cose-cifar-fs"):
    presets.apply(name, pathlib.Path("params.yaml"))
print(presets.__file__, _defaults(None, None)["features"]["fusion"]["model"])
"""
    file, backbone = command(sys.executable, "-c", program, cwd=clone).stdout.rsplit(maxsplit=1)
    assert "clone" in file
    assert backbone == "facebook/dinov2-small"
    assert read_yaml(params)["train_cose"]["matrix_loss"] == "log"


def test_a_preset_in_a_new_project_can_be_undone(tmp_path):
    init(tmp_path)
    before = (tmp_path / "params.yaml").read_bytes()
    presets.apply("cose-paper", tmp_path / "params.yaml")
    command("git", "checkout", "params.yaml", cwd=tmp_path)
    assert (tmp_path / "params.yaml").read_bytes() == before


def test_a_preset_keeps_the_users_own_methods_and_resets_a_backbone(params):
    mine = {"methods": ["tim", "nearest", "b"], "b": {"method": "tim"}}
    edit(params, mine | {"pmce": {"backbone": "fusion"}})
    presets.apply("pmce-fc100", params)
    assert read_yaml(params)["methods"][-2:] == ["pmce", "nearest"]
    assert "backbone" not in read_yaml(params)["pmce"]


def test_params_as_people_save_them(params):
    clean, text = checked(params), params.read_text()
    params.write_text("\ufeff" + text.replace("0.0001", "1e-4"), "utf-8", newline="\r\n")
    assert checked(params) == clean


def test_params_are_checked_without_torch():
    command(
        sys.executable, "-c", "import sys, fewsight.project.plan; assert 'torch' not in sys.modules"
    )


def test_a_file_of_weights_needs_its_description(params):
    params.with_name("mine.pth").touch()
    edit(params, {"features": {"main": {"model": "mine.pth"}}})
    edit(params, {"datasets": {"clipart": {"path": "."}}})
    with pytest.raises(
        FewsightError, match=r"features\.main: 'mine\.pth' is a file .* `checkpoint: "
    ):
        plan(read_yaml(params))


@pytest.mark.parametrize("name", presets.descriptions())
def test_a_preset_validates_and_keeps_comments(params, name):
    comments = params.read_text().count("#")
    presets.apply(name, params)
    assert checked(params)[0]["source"] == presets.read_preset(name).get("source", "clipart")
    assert params.read_text().count("#") == comments


def test_a_preset_leaves_nothing_of_the_one_before(params):
    presets.apply("cose-cifar-fs", params)
    alone = read_yaml(params)
    presets.apply("cose-paper-meta-inat-cross", params)
    presets.apply("cose-cifar-fs", params)
    assert read_yaml(params) == alone
    presets.apply("resnet12-cifar-fs", params)
    presets.apply("fusion-fc100", params)
    assert "artifacts/pretrain" not in str(read_yaml(params))


def test_a_preset_can_empty_a_list_of_lines(params):
    params.write_text(params.read_text().replace("base_only: []", "base_only:  # mine\n- main\n"))
    presets.apply("all-fc100", params)
    assert read_yaml(params)["base_only"] == []


def test_init_keeps_the_targets_of_a_cross_domain_preset(tmp_path):
    init(tmp_path / "new", tmp_path / "mini", "pmce-mini-imagenet-cross")
    datasets = read_yaml(tmp_path / "new/params.yaml")["datasets"]
    assert [block["path"] for block in datasets.values()] == [str(tmp_path / "mini"), "data/cub"]


def test_a_preset_keeps_the_users_path(params):
    edit(params, {"datasets": {"cifar_fs": {"path": "/my/copy"}}})
    presets.apply("cose-paper", params)
    assert read_yaml(params)["datasets"]["cifar_fs"]["path"] == "/my/copy"


@pytest.mark.parametrize(("classes", "images", "way", "pmce"), [(2, 2, 2, False), (15, 4, 5, True)])
def test_init_fits_the_episodes_to_the_data(tmp_path, models, capfd, classes, images, way, pmce):
    data = tiny.write_folders(tmp_path / "my pictures", {f"a {n}": images for n in range(classes)})
    init(tmp_path / "new", data)
    assert (
        "Episodes: 5 ways" if pmce else "All 2 classes are scored at once"
    ) in capfd.readouterr().err
    project = Project(tmp_path / "new").set(
        **{block: SMALL[block] for block in ("features", "text", "caption", "distill_cose")},
        episodes={"count": 20},
        train_enhancer={"epochs": 2},
        train_cose={"steps": 2},
    )
    project.repro()
    assert ("pmce" in project.metrics["own"]) == pmce
    assert project.metrics["own"]["fusion"][f"{way}way_1shot"]["accuracy"] > 60
    with project.dvc() as repo:
        assert repo.status() == {}


def test_init_never_overwrites_and_leaves_nothing_after_bad_data(tmp_path):
    (tmp_path / "params.yaml").write_text("mine")
    with pytest.raises(FewsightError, match=r"already has params\.yaml"):
        init(tmp_path)
    data = tiny.write_folders(tmp_path / "data", {"a": 1, "b": 1})
    with pytest.raises(FewsightError, match="fewsight fit"):
        init(tmp_path / "new", data)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "params.yaml"]
    assert (tmp_path / "params.yaml").read_text() == "mine"


def test_init_points_a_colleagues_clone_at_their_own_installation(tmp_path):
    init(tmp_path)
    (tmp_path / "stages").unlink()
    (tmp_path / "stages").symlink_to("somewhere else")
    (tmp_path / "params.yaml").write_text("edited")
    init(tmp_path)
    assert (tmp_path / "stages/plan.py").is_file()
    assert (tmp_path / "params.yaml").read_text() == "edited"


def test_download_fetches_what_the_methods_need_and_names_all_that_fails(params, models, capsys):
    data = tiny.write_folders(params.with_name("toy"), {"a": 1})
    edit(params, SMALL | {"caption": {"model": "tiny/absent"}})
    edit(params, {"datasets": {"toy": {"path": str(data)}, "far": {"path": "nowhere"}}})
    with pytest.raises(FewsightError, match=r"(?s)tiny/absent.*caption\.model.*datasets\.far"):
        download(read_yaml(params))
    edit(params, {"datasets": SMALL["datasets"], "methods": ["prototype", "fusion"]})
    capsys.readouterr()
    download(read_yaml(params))
    fetched = [line.split(":")[0] for line in capsys.readouterr().err.splitlines()]
    assert fetched == ["features.clip", "features.fusion", "features.main", "text", "datasets.toy"]
