"""`compare -o`, `preset`, `upgrade` and `init` never discard a user's work."""

import shutil

import pytest

from fewsight.cli.project import compare
from fewsight.errors import FewsightError
from fewsight.project import presets
from fewsight.project.editing import edit
from fewsight.project.init import init
from fewsight.project.template import DEFAULTS
from fewsight.project.upgrade import back_up
from fewsight.report.formats import Table


@pytest.fixture
def params(tmp_path):
    return shutil.copyfile(DEFAULTS, tmp_path / "params.yaml")


def test_compare_replaces_only_its_own_unedited_output(tmp_path, monkeypatch):
    monkeypatch.setattr("fewsight.report.compare.compare", lambda runs: Table(["Run"], [runs]))
    output = tmp_path / "table.md"
    output.write_text("notes")
    with pytest.raises(FewsightError, match=r"may be your work.*--force"):
        compare(["first"], output)
    assert output.read_text() == "notes"
    compare(["first"], output, force=True)
    compare(["second"], output)
    assert "second" in output.read_text()
    output.write_text(output.read_text() + "caption")
    with pytest.raises(FewsightError, match="was edited"):
        compare(["third"], output)


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_backup_keeps_permissions_and_earlier_backups(tmp_path, mode):
    path, backups = tmp_path / "pets.model", []
    for content in "abc":
        path.unlink(missing_ok=True)
        path.write_text(content)
        path.chmod(mode)
        backups.append(back_up(path))
    assert [backup.suffix for backup in backups] == [".before-upgrade", ".2", ".3"]
    assert [backup.read_text() for backup in backups] == list("abc")
    assert {backup.stat().st_mode & 0o777 for backup in backups} == {mode}


def test_a_preset_backs_up_and_lists_the_edited_values_that_it_replaces(params, capsys):
    edits = {"seed": 7, "train_cose": {"learning_rate": 0.02}, "datasets": {"own": {"path": "x"}}}
    edit(params, edits)
    params.chmod(0o640)
    edited = params.read_bytes()
    presets.apply("cose-cifar-fs", params)
    message = capsys.readouterr().err
    assert "values of yours (2):" in message
    assert "train_cose.learning_rate: 0.02 -> 0.0005" in message
    assert 'datasets.own: {"path": "x"' in message
    for _ in range(2):  # the second call changes nothing, and so needs no backup
        presets.apply("cose-paper", params)
    first, _ = sorted(params.parent.glob("params.yaml.before-preset*"))
    assert first.read_bytes() == edited
    assert params.stat().st_mode & 0o777 == 0o640


def test_an_unknown_preset_changes_nothing(params):
    with pytest.raises(FewsightError, match="no preset"):
        presets.apply("unknown", params)
    assert list(params.parent.iterdir()) == [params]
    assert params.read_bytes() == DEFAULTS.read_bytes()


@pytest.mark.parametrize("name", ["artifacts/report/notes.txt", "dvc.lock"])
def test_init_refuses_files_that_the_first_run_would_replace(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("notes")
    with pytest.raises(FewsightError, match=f"already has {name.split('/')[0]}"):
        init(tmp_path)
