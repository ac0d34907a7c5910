"""What `predict` writes, and what it may replace."""

import os
import shutil
from pathlib import Path

import pytest

from fewsight.classifier.inputs import read_examples
from fewsight.classifier.model import Model
from fewsight.classifier.sorting import sort_into_folders
from fewsight.data.dataset import content_key
from fewsight.errors import FewsightError
from tests.test_cli import fewsight, fit, in_a_scratch_folder  # noqa: F401
from tests.test_layouts import put

OUTPUTS = [("-o", "out.csv"), ("-o", "out.jsonl"), ("-o", "out.parquet"), ("--gallery", "out.html")]


@pytest.mark.parametrize(("option", "name"), OUTPUTS)
def test_only_an_unedited_output_is_replaced(option, name, encoded_rows):
    fit({"cat": 1, "dog": 1})
    out = Path(name)
    out.write_text("mine")
    encoded_rows.clear()
    with pytest.raises(FewsightError, match=r"may be your work.*--force"):
        fewsight("predict", "m", "new", option, out, "--sort-into", "to")
    assert (out.read_text(), encoded_rows, Path("to").exists()) == ("mine", {}, False)
    fewsight("predict", "m", "new/cat", option, out, "--force")
    first = out.read_bytes()
    fewsight("predict", "m", "new", option, out)
    assert out.read_bytes() != first
    out.write_bytes(edited := out.read_bytes().replace(b"cat", b"dog"))
    with pytest.raises(FewsightError, match="was edited after"):
        fewsight("predict", "m", "new", option, out)
    assert out.read_bytes() == edited


@pytest.mark.parametrize(("option", "name"), OUTPUTS)
def test_an_edit_during_the_run_is_kept(option, name, monkeypatch):
    fit({"cat": 1, "dog": 1})
    fewsight("predict", "m", "new", option, name)
    score = Model.predict

    def editing(*arguments):
        Path(name).write_text("mine")
        return score(*arguments)

    monkeypatch.setattr(Model, "predict", editing)
    with pytest.raises(FewsightError, match="was edited after"):
        fewsight("predict", "m", "new", option, name)
    assert Path(name).read_text() == "mine"


def test_a_pipe_is_no_output():
    os.mkfifo("out.csv")
    with pytest.raises(FewsightError, match="a pipe"):
        fewsight("predict", "m", "new", "-o", "out.csv", "--force")


def test_written_paths_resolve_from_any_folder(tmp_path, monkeypatch):
    fit({"cat": 1, "dog": 1})
    names = ["out.csv", "a/b/out.csv", "a/b/out.jsonl", "a/b/out.parquet"]
    for name in names:
        fewsight("predict", "m", "new", "-o", name)
    Path("a/b/piped.csv").write_text(fewsight("predict", "m", "new"))
    shutil.copytree("new", "elsewhere/new")
    monkeypatch.chdir("elsewhere")
    for name in [*names, "a/b/piped.csv"]:
        found = [Path(example.image.id) for example in read_examples(tmp_path / name).examples]
        assert found == sorted(tmp_path.glob("new/*/*"))


@pytest.mark.parametrize(("label", "start"), [("zèbre", b"\xef\xbb\xbfpath,"), ("zebra", b"path,")])
def test_a_csv_with_accents_tells_excel_its_encoding(label, start):
    fit({"cat": 1, label: 1})
    fewsight("predict", "m", "new", "-o", "out.csv")
    assert Path("out.csv").read_bytes().startswith(start)
    assert read_examples(Path("out.csv")).examples[-1].label == label


def sort(labels, root="to", link=False, labelled_by="model"):
    """Returns the files in `root`, each with its content."""
    rest = {"error": None, "labelled_by": labelled_by}
    rows = [{"path": path, "label": label, **rest} for path, label in labels.items()]
    with sort_into_folders(Path(root), ["cat", "dog"], list(labels), link=link) as write:
        write(rows)
    paths = filter(Path.exists, Path(root).glob("*/[!.]*"))
    return {str(path.relative_to(root)): path.read_text() for path in paths}


@pytest.fixture(params=[False, True], ids=["copies", "links"])
def link(request):
    put({"pile/1.jpg": "one", "pile/2.jpg": "two"})
    sort({"pile/1.jpg": "cat", "pile/2.jpg": "cat"}, link=request.param)
    return request.param


def test_a_second_sorting_moves_what_has_a_new_label(link):
    for label in ("dog", "dog", "cat"):
        found = sort({"pile/1.jpg": label, "pile/2.jpg": "cat"}, link=link)
        assert found == {f"{label}/1.jpg": "one", "cat/2.jpg": "two"}


@pytest.mark.parametrize("moved", ["dog/1.jpg", "dog/renamed.jpg", "fox/1.jpg"])
def test_what_the_user_has_moved_stays(link, moved, capsys):
    Path("to", moved).parent.mkdir()
    os.rename("to/cat/1.jpg", f"to/{moved}")
    for label in ("cat", "dog", "cat"):
        assert sort({"pile/1.jpg": label}, link=link) == {moved: "one", "cat/2.jpg": "two"}
    assert "1 pictures stay in other folders" in capsys.readouterr().err


def test_the_users_copy_outranks_ours(link):
    put({"to/dog/1.jpg": "one"})
    assert sort({"pile/1.jpg": "cat"}, link=link) == {"dog/1.jpg": "one", "cat/2.jpg": "two"}


def test_a_deleted_copy_comes_back_and_a_copy_replaces_a_link(link):
    os.remove("to/cat/1.jpg")
    sort({"pile/1.jpg": "cat", "pile/2.jpg": "dog"})
    shutil.rmtree("pile")
    assert sort({}) == {"cat/1.jpg": "one", "dog/2.jpg": "two"}


def test_edited_copies_and_those_of_other_originals_stay():
    put({"pile/1.jpg": "one", "pile/2.jpg": "two"})
    sort({"pile/1.jpg": "cat", "pile/2.jpg": "cat"})
    put({"to/cat/1.jpg": "ONE", "pile/2.jpg": "new"})
    assert sort({"pile/1.jpg": "dog", "pile/2.jpg": "dog"}) == {
        "cat/1.jpg": "ONE",
        "cat/2.jpg": "two",
        "dog/1.jpg": "one",
        "dog/2.jpg": "new",
    }


def test_sorting_resumes_after_a_move_without_the_cache(link, store):
    shutil.rmtree(store)
    os.rename("to", "moved")
    assert sort({"pile/1.jpg": "dog"}, "moved", link) == {"dog/1.jpg": "one", "cat/2.jpg": "two"}


def test_file_that_the_user_moved_back_stays(link):
    Path("to/dog").mkdir()
    os.rename("to/cat/1.jpg", "to/dog/1.jpg")
    sort({"pile/1.jpg": "cat"}, link=link)
    os.rename("to/dog/1.jpg", "to/cat/1.jpg")
    assert sort({"pile/1.jpg": "dog"}, link=link) == {"cat/1.jpg": "one", "cat/2.jpg": "two"}


def test_prediction_does_not_move_a_human_label(link):
    assert "dog/1.jpg" in sort({"pile/1.jpg": "dog"}, link=link, labelled_by="person")
    assert sort({"pile/1.jpg": "cat"}, link=link) == {"dog/1.jpg": "one", "cat/2.jpg": "two"}


def test_source_that_changed_after_prediction_is_not_sorted(capsys):
    put({"pile/1.jpg": "new"})
    row = {"label": "cat", "labelled_by": "model", "error": None, "key": content_key(b"old")}
    with sort_into_folders(Path("to"), ["cat"], [], link=False) as write:
        write([row | {"path": "pile/1.jpg"}, row | {"path": "pile/deleted.jpg"}])
    assert not list(Path("to").glob("*/[!.]*"))
    assert "2 files were overwritten or deleted" in capsys.readouterr().err


def test_inputs_inside_the_sorted_folder_are_never_moved(link):
    assert sort({"to/cat/1.jpg": "dog"}, link=link) == {"cat/1.jpg": "one", "cat/2.jpg": "two"}
    put({"to/inbox/3.jpg": "three"})
    assert sort({"to/inbox/3.jpg": "dog"}, link=link).keys() >= {"inbox/3.jpg", "dog/3.jpg"}


def test_clashing_names_take_a_few_tries_each(monkeypatch):
    files = {f"pile/{n}/1.jpg": f"{n:03}" for n in range(200)}
    put(files)
    tries, exists = [], os.path.lexists
    monkeypatch.setattr(os.path, "lexists", lambda path: tries.append(path) or exists(path))
    for label in ("cat", "cat", "dog"):
        assert sorted(sort(dict.fromkeys(files, label)).values()) == list(files.values())
    assert len(tries) < 10 * len(files)
