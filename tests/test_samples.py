"""Files written by each format version must open, whole, in every later release."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

from fewsight import FewShotClassifier, artifacts
from fewsight.artifacts import read_json, read_table
from fewsight.classifier.model import Model
from fewsight.errors import FewsightError
from fewsight.evaluation.evaluate import evaluate
from fewsight.inputs.artifacts import Loader
from fewsight.inputs.table import resolve
from fewsight.labelling import edits, server
from fewsight.labelling.start import open_session
from fewsight.methods.registry import build
from fewsight.project.params import check_params
from fewsight.project.template import DEFAULTS, link
from fewsight.project.upgrade import upgrade
from fewsight.report.compare import compare
from fewsight.settings import read_yaml
from tests import tiny
from tests.projects import ROOT, SMALL, Project, StageError, command

SAMPLE = ROOT / "tests/samples/format-1"
METHODS = ["prototype", "zero_shot", "pmce", "fusion", "cose", "cose_distilled"]


@pytest.fixture
def old(tmp_path, models, monkeypatch):
    """A project that format 1 has run to its end, after a newer fewsight was installed."""
    with tarfile.open(SAMPLE / "project.tar.xz") as archive:
        archive.extractall(root := tmp_path / "old", filter="data")
    link(root)
    command("git", "init", cwd=root)
    monkeypatch.chdir(root)
    return Project(root)


def evaluate_again(folder, name, scratch):
    stored, meta = read_table(folder / f"evaluate/toy/{name}/predictions.parquet")
    params = check_params(read_yaml(DEFAULTS) | {"text": SMALL["text"]})
    params["features"]["clip"] = params["text"]
    method = build(name, meta["settings"])
    loader = Loader(folder, resolve(method.reads, {}, params), "toy", torch.device("cpu"))
    evaluate(method, loader, "toy", scratch, 0, {})
    return stored, read_table(scratch / "predictions.parquet")[0]


def assert_same_predictions(folder, name, scratch):
    stored, again = evaluate_again(folder, name, scratch)
    assert again["predicted"] == stored["predicted"]
    assert again["confidence"].to_pylist() == pytest.approx(
        stored["confidence"].to_pylist(), abs=1e-3
    )


def test_artifacts_give_their_stored_predictions(old, tmp_path):
    assert_same_predictions(SAMPLE, "pmce", tmp_path)
    for name in set(METHODS) - {"fusion"}:
        assert_same_predictions(old.artifacts, name, tmp_path)
    stored, again = evaluate_again(old.artifacts, "fusion", tmp_path)  # which has been rebuilt
    assert np.mean(again["correct"]) >= np.mean(stored["correct"])


@pytest.mark.parametrize("name", ["fitted", "one-class", "page"])
def test_format_2_model_predicts_the_same_and_takes_an_update(name, models, tmp_path):
    samples, path = ROOT / "tests/samples/format-2", tmp_path / "m"
    shutil.copy(samples / f"{name}.model", path)
    images = [tiny.sample(label, number) for label in (2, 0, 1) for number in (50, 51)]
    classifier = FewShotClassifier.load(path)
    assert classifier.predict(images).tolist() == read_json(samples / "labels.json")[name]
    before = classifier.model_
    classifier.partial_fit([tiny.sample(0, 60)], before.classes[:1]).save(path)
    after = Model.load(path)
    assert (after.examples[:-1], after.notes) == (before.examples, before.notes)


def test_a_model_still_knows_its_examples():
    model = Model.load(SAMPLE / "pets.model")
    assert model.classes == ["bird", "cat", "dog"]
    assert len(model.held_out) == len(model.examples) == 9
    assert torch.equal(model.head.fitted.logits(model.head.encoded).argmax(1), model.head.labels)


@pytest.mark.parametrize("method", ["fusion", "pmce"])
def test_a_model_can_be_taught_on_the_page(old, tmp_path, method):
    path = shutil.copy(old.root / f"fitted/{method}.model", tmp_path)
    before = len(Model.load(Path(path)).examples)
    pile = tiny.write_folders(tmp_path / "pile", {"a": 2, "b": 2}, first=70)
    session = open_session(pile, Path(path), [])
    next(session.work())
    card = server.question(session)
    edits.label(session, {card["key"]: card["guesses"][0]["label"]})
    assert server.state(session)["labelled"] == 1
    assert server.quality(session, 0.9)["accuracy"] is None
    assert len(Model.load(Path(path)).examples) == before + 1


@pytest.mark.parametrize("method", ["pmce", "cose"])
def test_a_model_gives_its_stored_probabilities(old, method):
    stored = read_json(old.root / "fitted/probabilities.json")[method]
    found = FewShotClassifier.load(f"fitted/{method}.model").predict_proba(list(stored))
    assert found.tolist() == [pytest.approx(row, abs=0.03) for row in stored.values()]


def test_a_fusion_model_is_calibrated_anew_and_gives_its_stored_labels(old):
    stored = read_json(old.root / "fitted/probabilities.json")["fusion"]
    classifier = FewShotClassifier.load("fitted/fusion.model")
    found = classifier.predict_proba(list(stored))
    assert found.argmax(1).tolist() == np.argmax(list(stored.values()), 1).tolist()
    assert classifier.model_.held_out != Model.load(old.root / "fitted/fusion.model").held_out


def test_fit_and_compare_read_a_project_before_and_after_its_upgrade(old):
    images = sorted(old.root.glob("toy/c0[89]/*.png"))

    def read():
        fitted = [
            FewShotClassifier(method, project=old.root).fit(images, ["a"] * 6 + ["b"] * 6)
            for method in ("pmce", "fusion", "cose_distilled")
        ]
        return [one.predict_proba(images).tolist() for one in fitted], compare([old.root])

    before = read()
    assert {row[1] for row in before[1].rows} == {*METHODS, "nearest", "mapped"}
    list(upgrade(old.root))
    assert read() == before


def test_compare_refuses_an_unfinished_run(old):
    plan = read_json(old.artifacts / "plan/report.json")
    plan["params"]["seed"] = 1
    artifacts.write_json(old.artifacts / "plan/report.json", plan)
    with pytest.raises(FewsightError, match="not finished its latest run"):
        compare([old.root])


@pytest.mark.parametrize("dvc_file", ["dvc.yaml", ROOT / "dvc.yaml"], ids=["init", "clone"])
def test_a_run_says_to_upgrade(old, dvc_file):
    (old.root / "dvc.yaml").write_bytes((old.root / dvc_file).read_bytes())
    (old.root / "methods").mkdir()
    with pytest.raises(StageError, match="Run `fewsight upgrade`"):
        old.repro()
    list(upgrade(old.root))
    assert old.repro(targets=["plan"]) == {"plan"}


def test_an_upgrade_keeps_settings_comments_and_long_training(old):
    text, before, metrics = (old.root / "params.yaml").read_text(), old.files(), old.metrics
    settings = read_yaml(old.root / "params.yaml")
    with old.dvc() as repo:  # the sample leaves out DVC's cache, which only repeats its artifacts
        for output in repo.index.outs:
            output.commit()
    with (old.root / "dvc.yaml").open("a") as file:
        file.write("  - mine: {y: {mine.json: value}}\nvars: [{answer: 42}]\n")
    stages = (old.root / "dvc.yaml").read_text()
    stages = stages.replace(
        "  report:\n", "  mine:\n    cmd: python -m this\n    frozen: true\n  report:\n"
    )
    (old.root / "dvc.yaml").write_text(stages)

    said = old.run("fewsight", "upgrade").stdout
    assert "Kept what pretrain, train_cose, distill_cose trained" in said
    assert (old.root / "params.yaml.before-upgrade").read_text() == text
    params, new_text = read_yaml(old.root / "params.yaml"), (old.root / "params.yaml").read_text()
    assert params == settings | {
        "methods": [*METHODS, "nearest", "mapped"],
        "nearest": {"scale": 5, "method": "methods/nearest.py:Nearest"},
        "mapped": {"steps": 10, "method": "methods/mapped.py:Projected"},
    }
    comments = [line[line.index("#") :] for line in text.splitlines() if "#" in line]
    assert [comment[:12] for comment in comments if comment not in new_text] == [
        "# grouped by",
        "# your own: ",
    ]
    stages = read_yaml(old.root / "dvc.yaml")
    assert stages["stages"].keys() == {"mine", *read_yaml(ROOT / "dvc.yaml")["stages"]}
    assert (list(stages["plots"][-1]), stages["vars"]) == (["mine"], [{"answer": 42}])
    assert "up to date" in old.run("fewsight", "upgrade").stdout

    ran, trained = old.repro(), ["pretrain", "train_cose", "distill_cose"]
    for name in trained:
        assert name not in ran
        file = f"artifacts/{name}/weights.safetensors"
        assert old.files()[file] == before[file]
    for name in ("prototype", "zero_shot", "cose", "nearest"):
        accuracy = metrics["toy"][name]["3way_1shot"]["accuracy"]
        assert old.metrics["toy"][name]["3way_1shot"]["accuracy"] == accuracy

    # The user's file is still the one that counts, and `seed` reaches the training in its `learn`.
    file = old.root / "mine/nearest.py"
    file.write_text(file.read_text().replace("self.scale *", "-self.scale *"))
    assert old.repro() == {"plan", "evaluate/toy/nearest", "report"}
    old.set(seed=3).repro(targets=["plan"])
    assert read_json(old.artifacts / "plan/evaluate/toy/mapped.json")["settings"]["seed"] == 3


def test_an_upgrade_keeps_no_training_whose_params_have_changed(old):
    old.set(distill_cose={"steps": 3}, pretrain={"epochs": 2})
    assert "Kept what train_cose trained." in "\n".join(upgrade(old.root))


def test_an_upgrade_of_params_as_people_save_them(old):
    file = old.root / "params.yaml"
    text = file.read_text().replace(
        "  clip: [zero_shot]", "  clip:\n  # - tip_adapter\n  - zero_shot"
    )
    file.write_text("\ufeff" + text.replace("captions: []", "captions:"), "utf-8", newline="\r\n")
    list(upgrade(old.root))
    assert read_yaml(file)["methods"][:6] == METHODS
    assert "# - tip_adapter" in file.read_text()


def test_an_upgrade_that_can_not_finish_changes_nothing(old):
    (old.root / "mine/projected.py").unlink()
    before = old.run("git", "status", "--short", "--untracked-files=all").stdout, old.files()
    with pytest.raises(FewsightError, match=r"no .*projected\.py\. Restore it"):
        list(upgrade(old.root))
    assert (
        old.run("git", "status", "--short", "--untracked-files=all").stdout,
        old.files(),
    ) == before


def test_a_newer_format_asks_for_an_upgrade(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(artifacts, "FORMAT", artifacts.FORMAT + 1)
        artifacts.write_table(tmp_path / "table", {"id": ["a"]})
    with pytest.raises(FewsightError, match="newer fewsight"):
        artifacts.read_table(tmp_path / "table")
