"""The DVC pipeline on tiny models: what runs, what reruns, and what comes out."""

import csv
import json
import re
import shutil
from dataclasses import replace

import pytest
from PIL import Image

from fewsight import FewShotClassifier
from fewsight.artifacts import read_json, read_table
from fewsight.errors import FewsightError
from fewsight.inputs.table import INPUTS
from fewsight.project.dvc import dvc
from tests import tiny
from tests.projects import DEFAULT_METHODS, PMCE_ONLY, Project, StageError, use_hub

CHEAP = {"plan", "report"}  # they read all of params.yaml
ENHANCED = {"train_enhancer/main", "evaluate/toy/pmce"}


def evaluations(*methods):
    return {f"evaluate/toy/{method}" for method in methods}


def test_every_method_is_scored_and_audited(finished):
    metrics = finished.metrics["toy"]
    assert metrics.keys() == set(DEFAULT_METHODS)
    for scores in metrics.values():
        assert scores.keys() == {"3way_1shot", "3way_2shot"}
        assert all(s["audit_passed"] and 0 <= s["ci95"] <= s["pool_ci95"] for s in scores.values())
    assert metrics["prototype"]["3way_1shot"]["accuracy"] > 80
    assert metrics["cose"]["3way_1shot"]["regime"] == "base only + transductive"
    assert metrics["pmce"]["3way_1shot"]["regime"] == "pretrained + names + captions"


def test_each_stage_depends_on_its_own_plan_and_on_all_that_it_reads(project):
    write_captions(project)
    project.set(gradcam={"images": 2}, caption={"model": "captions.csv"})
    project.set(features={"fusion": {"model": "artifacts/pretrain"}})
    project.set(features_augmented={"views": 1}).repro()
    assert "Grad-CAM" in (project.artifacts / "report/index.html").read_text("utf-8")
    with project.dvc() as repo:
        stages = [s for s in repo.index.stages if s.cmd.split()[-1].startswith("artifacts/")]
        watched = {s.cmd.split()[-1].removeprefix("artifacts/"): s.deps for s in stages}
    for name, deps in watched.items():
        paths = {dep.def_path.removeprefix("artifacts/") for dep in deps}
        assert {f"plan/{name}.json", f"plan/{name}"} & paths
        file = project.artifacts / f"plan/{name}.json"
        if f"manifests/{name}.json" not in paths and name.startswith(("bank", "train", "distill")):
            for needed in read_json(file).get("inputs", []):
                assert any(needed.startswith(path) for path in paths), (name, needed)


@pytest.mark.parametrize("stage", ["prepare/toy", "evaluate/toy/pmce", "report"])
def test_the_planned_code_is_what_python_really_imports(project, stage):
    program = f"""
import sys, stages.{stage.split("/")[0]} as stage
stage.run(stage.main)
print(*(name for name in sys.modules if name.startswith(("fewsight", "stages"))))
"""
    done = project.run("python", "-c", program, f"artifacts/{stage}")
    code = read_json(project.artifacts / f"plan/{stage}.json")["code"]
    modules = (re.sub(r"^pipeline/|(/__init__)?\.py$", "", file).replace("/", ".") for file in code)
    assert set(modules) == set(done.stdout.splitlines()[-1].split())


def test_editing_the_library_reruns_cheap_stages_that_import_it_and_nothing_else(project):
    project.set(methods=["bd_cspn", "laplacian_shot", "pmce", "cose"])
    project.set(features={"main": {"model": "artifacts/pretrain"}}).repro()
    library = project.own_library()

    def edit(name, line):
        with (library / name).open("a") as file:
            file.write(f"{line}\n")
        return project.repro()

    assert edit("errors.py", "# a comment") == {"plan"}
    assert edit("project/params.py", "EDITED = 1") == {"plan"}
    assert edit("methods/bd_cspn.py", "EDITED = 1") == {"plan"} | evaluations(
        "bd_cspn", "laplacian_shot"
    )
    ran = {name.split("/")[0] for name in edit("errors.py", "EDITED = 1")}
    assert ran == CHEAP | {"prepare", "check", "episodes", "evaluate"}


def test_a_new_version_makes_an_input_again(project, monkeypatch):
    newer = replace(INPUTS["train_enhancer"], version=INPUTS["train_enhancer"].version + 1)
    monkeypatch.setitem(INPUTS, "train_enhancer", newer)
    project.repro(targets=["plan"], force=True)
    assert project.repro() == {"train_enhancer/main"}  # the same weights, so nothing follows


def write_captions(project):
    images = sorted((project.root / "toy").glob("*/*.png"))
    rows = [
        f"{p.parent.name}/{p.name},a <b>{p.parent.name}</b> {'very ' * int(p.stem)}\n"
        for p in images
    ]
    (project.root / "toy/captions.csv").write_text("path,caption\n" + "".join(rows))


def test_a_change_reruns_exactly_the_stages_downstream(project, encoded_rows):
    """The table in docs/pipeline.md."""
    assert project.repro() == set()
    assert project.set(pmce={"alpha": 0.5}).repro() == CHEAP | evaluations("pmce")
    assert project.set(train_enhancer={"lambda_rec": 0.5}).repro() == CHEAP | ENHANCED

    project.set(methods=PMCE_ONLY).repro()
    assert project.metrics["toy"].keys() == {"prototype", "pmce"}
    assert project.is_off("train_cose")
    assert project.is_off("features/toy/clip")

    drawn = CHEAP | {"episodes/toy"} | evaluations("prototype", "pmce")
    assert project.set(episodes={"count": 20}).repro() == drawn
    assert project.set(seed=1).repro() == drawn | ENHANCED | {"bank/main"}
    assert not encoded_rows
    ran = project.set(features={"main": {"model": "tiny/other-vit"}}).repro()
    assert ran == CHEAP | ENHANCED | {"features/toy/main", "bank/main"} | evaluations("prototype")
    assert encoded_rows == {"features": 72}
    ran = project.set(caption={"model": "tiny/other-blip"}).repro()
    assert ran == CHEAP | ENHANCED | {"caption/toy", "encode_captions/toy"}


def test_layers_reach_fusion_and_a_model_from_the_project(project):
    def parts():
        images = sorted(project.root.glob("toy/c0[89]/*.png"))
        model = FewShotClassifier(project=project.root).fit(images, ["a"] * 6 + ["b"] * 6).model_
        return sorted(model.views), len(model.choice.learned["shares"])

    assert parts() == (["clip", "clip.layers", "fusion"], 8)
    ran = project.set(features={"clip": {"layers": False}, "fusion": {"layers": True}}).repro()
    assert {"features/toy/clip", "features/toy/fusion", "evaluate/toy/fusion"} <= ran
    assert parts() == (["clip", "fusion", "fusion.layers"], 8)


def test_a_method_runs_once_for_each_backbone_and_one_table_names_them(project, encoded_rows):
    more = {"resnet": {"model": "tiny/resnet"}, "other": {"model": "tiny/unusual-clip"}}
    entries = {
        "prototype_resnet": {"method": "prototype", "backbone": "resnet"},
        "prototype_far": {"method": "prototype", "distance": "euclidean"},
        "pmce_resnet": {"method": "pmce", "backbone": "resnet"},
        "zero_shot_other": {"method": "zero_shot", "backbone": "other"},
        "fusion_both": {"method": "fusion", "backbone": {"fusion": "resnet", "clip": "other"}},
    }
    ran = project.set(features=more, methods=[*DEFAULT_METHODS, *entries], **entries).repro()
    made = {"features/toy/resnet", "features/toy/other", "bank/resnet", "train_enhancer/resnet"}
    assert ran == CHEAP | made | {"check", "encode_names/toy"} | evaluations(*entries)
    assert encoded_rows == {"features": 2 * 72, "text": 12}

    tables = project.artifacts / "report/tables/toy"
    for table in ("summary.csv", "leaderboard-3way_1shot.csv"):
        rows = csv.DictReader((tables / table).read_text("utf-8-sig").splitlines())
        assert {
            "prototype": "tiny/vit",
            "prototype_resnet": "tiny/resnet",
            "pmce_resnet": "tiny/resnet, tiny/blip, tiny/clip",
            "zero_shot_other": "tiny/unusual-clip",
            "fusion_both": "tiny/unusual-clip, tiny/resnet",
            "cose": "none",
        }.items() <= {(row["Method"], row["Encoders"]) for row in rows}
    assert "Encoders: tiny/resnet" in (project.artifacts / "report/index.html").read_text("utf-8")
    assert (tables / "pmce_resnet-neighbours.csv").exists()

    # The same as with that backbone in the place of `main`.
    expected = project.metrics["toy"]["pmce_resnet"]
    project.set(methods=["pmce"], features={"main": more["resnet"]}).repro()
    assert project.metrics["toy"]["pmce"] == expected


def test_features_of_another_revision_than_the_banks_are_refused(project, hub, tmp_path):
    """As when `main` moves on the hub between the source's run and a new dataset's."""
    cache = shutil.copytree(hub, tmp_path / "hub")
    tiny.backbone(cache / "models--tiny--vit/snapshots" / ("f" * 40), seed=5)
    (cache / "models--tiny--vit/refs/main").write_text("f" * 40)
    tiny.write_folders(project.root / "far", dict.fromkeys("abc", 5), first=20)
    project.set(methods=["pmce"], datasets={"toy": {"path": "toy"}, "far": {"path": "far"}})
    with pytest.MonkeyPatch.context() as patch:
        use_hub(patch, cache)
        with pytest.raises(
            StageError, match=r"'main' embeddings of far and bank .* revision f+ and"
        ):
            project.repro()


def test_a_run_has_no_warnings_and_names_its_device_once(tmp_path, models):
    done = Project.new(tmp_path / "new").set(methods=["prototype"]).run("dvc", "repro")
    said = done.stdout + done.stderr
    assert "warning" not in said.lower()
    assert said.count("Device: cpu") == 1


def test_the_remedy_for_a_lock_file_that_a_kill_left_empty(project):
    (project.root / ".dvc/tmp/rwlock").write_text("")
    with pytest.raises(FewsightError, match=r"delete \.dvc/tmp/rwlock"):
        dvc(project.root, "repro")
    (project.root / ".dvc/tmp/rwlock").unlink()
    assert project.repro() == set()


def test_adding_ten_images_captions_ten(project, encoded_rows):
    tiny.write_folders(project.root / "toy", {f"c{n:02}": 1 for n in range(10)}, first=6)
    project.repro(targets=["caption"])
    assert encoded_rows == {"caption": 10}
    assert len(read_table(project.artifacts / "caption/toy/captions.parquet")[0]) == 82


def test_two_clean_runs_give_the_same_bytes(finished, models, tmp_path):
    again = Project.new(tmp_path / "elsewhere")
    again.repro()
    ours, theirs = again.files(), finished.files()
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if ours[name] != theirs[name]] == []


def test_another_dataset_reruns_nothing_for_the_source(project):
    tiny.write_folders(project.root / "leak", dict.fromkeys("abc", 5))
    for path in (project.root / "leak").glob("*/*.png"):  # other bytes, and the same pixels
        Image.open(path).save(path, compress_level=0)
    with pytest.raises(StageError, match=r"pictures of 'far', such as a/00\.png, are base or val"):
        project.set(datasets={"toy": {"path": "toy"}, "far": {"path": "leak"}}).repro()
    tiny.write_folders(project.root / "far", dict.fromkeys("abc", 5), first=20)
    ran = project.set(datasets={"toy": {"path": "toy"}, "far": {"path": "far"}}).repro()
    assert {stage for stage in ran if "far" not in stage} == CHEAP | {"check"}
    assert project.metrics["far"].keys() == set(DEFAULT_METHODS)
    project.set(datasets={"toy": {"path": "toy"}}).repro()
    assert project.metrics.keys() == {"toy"}


def test_pmces_prior_alone_needs_no_captions(project):
    project.set(methods=PMCE_ONLY, pmce={"enhance_support": False, "enhance_query": False}).repro()
    assert project.is_off("caption/toy")
    assert project.metrics["toy"]["pmce"]["3way_1shot"]["regime"] == "pretrained + names"


def test_token_level_captions_of_the_users_own(project, encoded_rows):
    write_captions(project)
    project.set(
        methods=PMCE_ONLY, caption={"model": "captions.csv"}, encode_captions={"tokens": True}
    )
    project.repro()
    assert encoded_rows.keys() == {"text"}
    assert (project.artifacts / "encode_captions/toy/tokens.npz").exists()
    assert project.metrics["toy"]["pmce"]["3way_2shot"]["accuracy"] > 60


def test_new_weights_in_a_local_model_rerun_it(project, encoded_rows):
    tiny.backbone(project.root / "models/mine", seed=2)
    project.set(features={"main": {"model": "models/mine"}}).repro(targets=["features"])
    shutil.rmtree(project.root / "models/mine")
    tiny.backbone(project.root / "models/mine", seed=3)
    assert "features/toy/main" in project.repro(targets=["features"])
    assert encoded_rows == {"features": 2 * 72}


@pytest.mark.parametrize("model", ["elsewhere", "models/linked"])
def test_a_model_that_dvc_would_not_watch_is_refused(project, model):
    (project.root / "elsewhere").mkdir()
    (project.root / "models/linked").symlink_to("../elsewhere")
    with pytest.raises(StageError, match=r"features\.main\.model .* `cp -rs .*elsewhere models/`"):
        project.set(features={"main": {"model": model}}).repro()


def test_curves_reach_dvc_plots(finished, tmp_path):
    shown = json.loads(finished.run("dvc", "plots", "show", "--json", "--out", tmp_path).stdout)
    assert not shown.get("errors")
    assert {"enhancer_losses", "cose_validation"} <= shown["data"].keys()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"pmce": {"alhpa": 0.5}}, ["pmce.alhpa", "Did you mean 'alpha'"]),
        ({"pmce": {"alpha": 2}}, ["pmce.alpha", "less than or equal to 1", "'auto'"]),
        (
            {"datasets": {"toy": {"path": "nowhere"}}},
            ["datasets.toy.path", "'nowhere'", "Give the"],
        ),
        ({"episodes": {"ways": [5]}}, ["novel split", "has 4 classes", "Lower episodes.ways"]),
        ({"episodes": {"queries": 5}}, ["needs 7 pictures", "'c08' has 6", "or add data"]),
        ({"episodes": {"imbalance": 2}}, ["needs 11 pictures", "imbalance needs room"]),
        ({"train_cose": {"way": 9}}, ["base split", "train_cose.way"]),
    ],
)
def test_a_mistake_stops_before_any_model_loads(tmp_path, change, words):
    project = Project.new(tmp_path / "new").set(**change)
    with pytest.raises(StageError) as stop:
        project.repro()
    assert all(word in str(stop.value) for word in words), stop.value
    assert {name.split("/")[0] for name in project.started} <= {
        "plan",
        "prepare",
        "check",
        "episodes",
    }


def test_a_mistake_prints_no_traceback(tmp_path):
    done = Project.new(tmp_path / "new").set(sede=1).run("dvc", "repro", check=False)
    assert done.returncode
    assert "Error: 'sede' is not a setting. Did you mean 'seed'?" in done.stderr
    assert "Traceback" not in done.stdout + done.stderr
