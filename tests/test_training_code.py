"""An edit to the library retrains what it affects, and `upgrade` keeps the weights of a release."""

import shutil

import pytest

from fewsight.project import plan as planning
from fewsight.project.template import DEFAULTS, LIBRARY
from fewsight.project.upgrade import upgrade
from fewsight.settings import read_yaml
from fewsight.training import loop
from tests.projects import ROOT, VALIDATION, Project, StageError, quick_yaml
from tests.synthetic import FROM_PIXELS
from tests.test_custom_methods import replace_in

BASELINES = {f"train/{name}" for name in FROM_PIXELS}
COSE = {"train_cose", "distill_cose"}
LOOPED = BASELINES | COSE | {"pretrain", "train_enhancer/main", "train/projected"}
FEAT = {"train": {"steps": 6, "widths": [8] * 4, "validation": VALIDATION}}
LOSS_EDIT = ("methods/feat.py", 'found["episode"] + extra', 'found["episode"] + 9 * extra')


@pytest.fixture(scope="module")
def library_copy(tmp_path_factory):
    root = tmp_path_factory.mktemp("library")
    shutil.copytree(LIBRARY, root / "pipeline/fewsight", ignore=shutil.ignore_patterns("*.pyc"))
    shutil.copytree(ROOT / "methods", root / "methods")
    (root / "data/clipart").mkdir(parents=True)
    return root


def plan_trainings():
    params = read_yaml(DEFAULTS)
    params["methods"] = [*FROM_PIXELS, "pmce", "cose_distilled", "projected"]
    params["features"]["main"]["model"] = "artifacts/pretrain"
    return {name: plan for name, plan in planning.plan(params).items() if "training_code" in plan}


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        (*LOSS_EDIT, {"train/feat"}),
        (
            "methods/protonet.py",
            "self.temperature =",
            "self.temperature = 2 *",
            {"train/feat", "train/protonet"},
        ),
        ("methods/from_pixels.py", "4 * rgb - 2", "2 * rgb - 1", BASELINES),
        ("methods/cose/training.py", "4, 0.1)", "2, 0.1)", COSE),
        ("methods/cose/training.py", "attention=False", "attention=True", {"distill_cose"}),
        ("methods/pmce/training.py", "DECAY_AT = 0.6", "DECAY_AT = 0.5", {"train_enhancer/main"}),
        ("methods/pmce/bank.py", ".sqrt_()", ".log1p_()", {"bank/main", "train_enhancer/main"}),
        ("training/pretrain.py", "momentum=0.9", "momentum=0.8", {"pretrain"}),
        (
            "training/pretrain.py",
            "import cross_entropy",
            "import nll_loss as cross_entropy",
            {"pretrain"},
        ),
        ("training/loop.py", "accuracy > progress", "accuracy >= progress", LOOPED),
        ("evaluation/run.py", "argmax(2) ==", "argmin(2) ==", LOOPED),
        ("randomness.py", "(1)[0]", "(2)[1]", LOOPED | {"bank/main"}),
        ("methods/feat.py", "Eq. 7: adapted", "Equation 7:\n\n        adapted", set()),
        ("methods/feat.py", "# the paper's lambda", "# lambda", set()),
        ("methods/pmce/method.py", "[1, 3, 5, 7, 10, 15]", "[1, 3]", set()),
        ("training/loop.py", "The loss is", "Loss:", set()),
        ("data/episodes.py", "MAX_QUERIES = 20", "MAX_QUERIES = 30", set()),
        ("data/images.py", "def _draft(", "def _reduce(", set()),
        ("methods/registry.py", '"tim":', '"new": "a:B", "tim":', set()),
        ("evaluation/statistics.py", "bins: int = 15", "bins: int = 10", set()),
    ],
)
def test_an_edit_changes_the_plans_of_exactly_the_affected_trainings(
    library_copy, monkeypatch, file, old, new, expected
):
    monkeypatch.chdir(library_copy)
    monkeypatch.setattr(planning.Code, "of", lambda *_: {})  # of cheap stages, and slow here
    before, path = plan_trainings(), library_copy / "pipeline/fewsight" / file
    assert before.keys() == LOOPED | {"bank/main"}
    replace_in(path, old, new)
    after = plan_trainings()
    shutil.copyfile(LIBRARY / file, path)
    assert {name for name in before if before[name] != after[name]} == expected


def test_an_edited_loss_retrains_and_does_not_resume(tmp_path, monkeypatch):
    project = Project.new(tmp_path / "new").set(methods=["feat"], feat=FEAT)
    run_step, steps = loop._step, []

    def run_step_or_exit(job, step, *arguments):
        steps.append(step)
        if len(steps) == 4:
            raise SystemExit("killed")
        return run_step(job, step, *arguments)

    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    monkeypatch.setattr(loop, "_step", run_step_or_exit)
    with pytest.raises(StageError, match="killed"):
        project.repro()
    file = project.own_library() / LOSS_EDIT[0]
    replace_in(file, *LOSS_EDIT[1:])
    project.repro()
    assert steps[4:] == list(range(6))
    replace_in(file, "9 * extra", "8 * extra")
    assert "train/feat" in project.repro()

    # The commands in docs/pipeline.md, for an edit that is known to change no result.
    replace_in(file, "8 * extra", "extra * 8")
    project.repro(targets=["plan"])
    quick_yaml(monkeypatch)
    with project.dvc() as repo:
        repo.commit("train@feat", force=True)
    assert "train/feat" not in project.repro()


@pytest.fixture
def released(project, monkeypatch):
    """A finished project whose plans are as 0.2.0 wrote them."""
    current_plan = planning.plan

    def make_released_plan(raw):
        plans = current_plan(raw)
        del plans["prepare/toy"]["settings"]["sampling"]
        plans["train/feat"]["version"][1] = 1
        plans["train/projected"]["code"] = [
            "",
            plans["evaluate/toy/projected"]["about"]["own_code"],
        ]
        return {
            name: {k: v for k, v in plan.items() if k != "training_code"}
            for name, plan in plans.items()
        }

    project.set(
        methods=["pmce", "cose", "feat", "projected"], feat=FEAT, projected={"train": {"steps": 5}}
    )
    project.set(datasets={"toy": {"path": "toy", "max_per_class": 5}})
    with monkeypatch.context() as patch:
        patch.setattr(planning, "plan", make_released_plan)
        patch.setattr("fewsight.data.prepare.is_clipart", lambda _: True)  # takes the first images
        project.repro()
    return project


def test_upgrade_keeps_a_releases_samples_and_the_weights_that_are_current(released):
    released.set(train_enhancer={"epochs": 3})
    message = "\n".join(upgrade(released.root))
    assert "Set `sampling: first` for toy" in message
    assert list(upgrade(released.root)) == ["The project is up to date."]
    trainings = {name for name in released.repro() if name.startswith(("train", "bank"))}
    assert trainings == {"train_enhancer/main"}


def test_upgrade_keeps_no_weights_of_an_edited_trainer(released):
    replace_in(released.root / "methods/projected.py", "(128,)", "(64,)")
    message = next(upgrade(released.root))
    assert "train/feat" in message
    assert "projected" not in message
