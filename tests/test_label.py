"""`fewsight label`, through the calls that its page makes."""

import csv
import io
import shutil
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

from fewsight.classifier.model import Model
from fewsight.errors import FewsightError
from fewsight.labelling.server import make_app
from fewsight.labelling.start import open_session
from tests.faults import disk_full_at
from tests.labelling import NAMES, write_pile
from tests.projects import ODD_NAMES
from tests.test_cli import TINY, fewsight, fit, in_a_scratch_folder, predict  # noqa: F401
from tests.tiny import sample, write_folders


class Page:
    def __init__(self, truth, names=(), encode=True):
        self.truth = truth
        self.session = open_session(Path("pile"), Path("m"), names, "tiny/dinov2", "tiny/clip")
        self.app, self.work = make_app(self.session), self.session.work()
        while next(self.work) and encode:
            pass

    def __call__(self, call, **arguments):
        response = self.app.test_client().post(f"/api/{call}", json=arguments)
        if response.status_code == 400:
            raise FewsightError(response.json["error"])
        assert response.status_code == 200
        return response.json

    def get(self, address):
        return self.app.test_client().get(address)

    def label(self, keys, name=None):
        self("label", labels={key: name or self.truth[key] for key in keys}, new_class=True)

    def answer(self, count, **options):
        asked = []
        for _ in range(count):
            asked.append(self("question", **options))
            self.label([asked[-1]["key"]])
            next(self.work)
        return asked

    def keys(self, name):
        return [key for key, own in self.truth.items() if own == name]

    @property
    def counts(self):
        return {known["name"]: known["count"] for known in self("state")["classes"]}


@pytest.fixture
def page():
    return Page(write_pile())


def saved():
    return Model.load(Path("m"))


def test_from_nothing_to_a_model_with_an_estimate(page):
    asked = page.answer(44)
    assert {page.truth[card["key"]] for card in asked[:4]} == set(NAMES)
    checks = [card for card in asked if card["reason"] == "check"]
    assert 8 <= len(checks) <= 11
    assert not any(card["guesses"] or card["similar"] for card in checks)
    last = next(card for card in asked[::-1] if card["reason"] == "suggestion")
    assert last["guesses"][0]["label"] == last["similar"][0]["label"] == page.truth[last["key"]]
    quality = page("quality", precision=0.95)
    assert quality["accuracy"]["share"] == 1
    assert quality["accuracy"]["low"] < 0.95
    assert not quality["promised"]
    assert f"on {quality['checks']} random spot checks" in fewsight("info", "m")
    rows = predict("pile")
    assert all(row["label"] == NAMES[int(Path(row["path"]).name[0])] for row in rows)
    assert Counter(row["labelled_by"] for row in rows) == {"person": 44, "model": 16}


def test_the_pictures_that_it_chose_give_no_estimate(page):
    page.label(page.session.pile.keys[1:])
    assert page("quality", precision=0.9)["checks"] == 0
    assert "No accuracy estimate" in fewsight("info", "m")
    page.answer(1, only_checks=True)  # now the whole random order is answered
    assert page("quality", precision=0.9)["checks"] == 60


def test_a_check_of_a_class_that_was_not_met_is_a_miss(page):
    keys = page.session.pile.keys
    page.label(keys[:19])
    page.label(keys[19:20], "tree")
    assert page("quality", precision=0.9)["accuracy"]["share"] == 0.95


def test_taking_out_easy_pictures_makes_a_promise_harder():
    page = Page(write_pile(40))
    page.label(page.session.pile.keys[:30])
    assert page("quality", precision=0.8)["acceptedShare"] > 0.8
    page.label(page.session.pile.keys[35:110])
    assert not page("quality", precision=0.8)["promised"]


def test_whether_labels_still_help():
    page = Page(write_pile(40))
    keys = page.session.pile.keys
    page.label([key for key in keys[50:] if page.truth[key] != "bird"][:40])
    page.label(keys[:40])
    assert page("quality", precision=0.9)["trend"]["verdict"] == "rising"
    page.label([key for key in keys if key not in saved().answers])
    assert page("quality", precision=0.9)["trend"]["verdict"] == "level"


def test_she_can_work_while_the_pile_is_read():
    page = Page(write_pile(), encode=False)
    assert page("state")["read"] == 16
    with pytest.raises(FewsightError, match="still being read"):
        page("sort", precision=0.9)
    page.answer(3)
    assert (page("state")["read"], page("state")["labelled"]) == (60, 3)


def test_starting_from_names_or_from_a_model():
    truth = write_pile()
    page = Page(truth, NAMES)
    assert len(page("question")["guesses"]) == 3
    Path("m").unlink()
    write_folders(Path("train"), dict.fromkeys(NAMES, 2), first=90)
    fit({})
    page = Page(truth, ["cat"])
    card = page("question")
    assert card["guesses"][0]["label"] == truth[card["key"]]
    # An example from outside the pile is shown from the model, and not from its file.
    shown = Image.open(io.BytesIO(page.get(f"/pictures/{card['similar'][0]['key']}/large").data))
    assert (shown.size, shown.mode) == ((40, 40), "L")
    page.answer(2)
    with pytest.raises(FewsightError, match="would be lost"):
        fit({})
    corrected = saved().examples[0]
    page.label([corrected.key], "dog")
    assert "Kept the labels" in fewsight("fit", "train", "-o", "m", "--update")
    assert saved().answers[corrected.key] == "dog" != corrected.label


def test_the_spot_checks_outlast_a_start_and_a_look_at_another_pile(page):
    page.label(page.session.pile.keys[:30])
    Page(page.truth, ["tree"], encode=False)("add_classes", names=["car"])
    assert len(saved().notes.sample) >= 30
    shutil.move("pile", "first")
    Page(write_pile(1, ["a", "b", "c", "tree"])).label(page.keys("cat")[:1])
    assert len(saved().notes.sample) >= 30


def test_a_model_from_fit_is_not_said_to_improve_when_it_does_not():
    write_folders(Path("train"), dict.fromkeys(NAMES, 20), first=100)
    fit({})
    page = Page(write_pile())
    page.label(page.session.pile.keys[:12])
    assert page("quality", precision=0.9)["trend"]["earlier_accuracy"] == 1


def test_skips_and_labels_outlast_the_session(page):
    page.answer(8)
    skipped = page("question")["key"]
    page("skip", key=skipped)
    again = Page(page.truth)
    assert again("state")["labelled"] == 8
    assert again("browse", show="skipped") == [skipped]
    assert skipped not in [card["key"] for card in again.answer(51)]
    assert again("question") is None


def test_every_change_can_be_undone(page):
    page.answer(9)
    before, key = saved(), page("question")["key"]
    changes = [
        ("label", {"labels": {key: "tree"}, "new_class": True}),
        ("unlabel", {"keys": [before.examples[0].key]}),
        ("add_classes", {"names": ["car"]}),
        ("rename_class", {"name": "cat", "to": "Cat"}),
        ("rename_class", {"name": "dog", "to": "bird", "merge": True}),
        ("delete_class", {"name": "Cat"}),
    ]
    for call, arguments in changes:
        page(call, **arguments)
    assert sorted(saved().classes) == sorted(page.counts) == ["bird", "car", "tree"]
    for _ in changes:
        page("undo", number=page("state")["undo"]["number"])
    assert saved().examples == before.examples
    assert saved().names.equal(before.names)
    assert page("question")["key"] == key
    again = page("question", again=[before.examples[0].key, "check"])
    assert (again["key"], again["guesses"]) == (before.examples[0].key, [])


def test_deleting_everything_leaves_a_model_that_says_so(page):
    page.answer(4)
    for name in page.counts:
        page("delete_class", name=name)
    assert page("question")["guesses"] == []
    assert page("quality", precision=0.9)["accuracy"] is None
    with pytest.raises(FewsightError, match="no classes yet"):
        predict("pile")
    assert Page(page.truth).answer(3)


def test_a_stale_tab_changes_nothing(page):
    page.answer(4)
    number, key = page("state")["undo"]["number"], page("question")["key"]
    page("delete_class", name="cat")
    counts = page.counts
    with pytest.raises(FewsightError, match="nothing was undone"):
        page("undo", number=number)
    with pytest.raises(FewsightError, match="no class 'cat' any more"):
        page("label", labels={key: "cat"})
    page("label", labels=dict.fromkeys(saved().answers, "dog"), only_new=True)
    assert page.counts == counts


def test_two_tabs_two_servers_and_fit_lose_nothing(page):
    other, keys = Page(page.truth), list(page.truth)
    page.label(keys[::20])
    write_folders(Path("more"), {"cat": 1}, first=90)
    fewsight("fit", "more", "-o", "m", "--update")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: [page, other][n % 2].label([keys[n]]), range(1, 13)))
    assert len(saved().examples) == 3 + 1 + 12


def test_an_answer_that_can_not_be_saved_is_not_acknowledged(page):
    page.answer(4)
    with disk_full_at(100), pytest.raises(FewsightError, match="Make room"):
        page.answer(1)
    assert page("state")["labelled"] == len(saved().examples) == 4


def test_a_wrong_label_comes_back_once(page):
    wrong, *cats = page.keys("cat")[:9]
    page.label([*cats, *page.keys("dog")[:8]])
    page.label([wrong], "dog")
    assert page("browse", show="doubtful") == [wrong]
    while (card := page("question"))["reason"] != "doubt":
        page.label([card["key"]])
    assert (card["key"], card["label"], card["guesses"][0]["label"]) == (wrong, "dog", "cat")
    page.label([wrong], "dog")
    assert Page(page.truth)("state")["doubtful"] == 0


def test_a_screenful_and_browsing(page):
    page.answer(6)
    screen = page("screenful", name="dog", count=12)
    assert [page.truth[key] for key in screen] == ["dog"] * 12
    assert page("browse") == list(page.truth)
    assert set(page("browse", label="dog")) == set(page.keys("dog"))
    assert len(page("browse", show="unlabelled")) == 54
    assert page("browse", search="1-07")[0] == page.keys("dog")[7]
    assert set(page("browse", like=screen[0])[:20]) == set(page.keys("dog"))
    cards = page("cards", keys=page("browse", show="unlabelled", order="least sure"))
    sure = [card["guesses"][0]["probability"] for card in cards]
    assert sure == pytest.approx(sorted(sure), abs=1e-4)
    assert len(page("browse", order="least familiar")) == 60


def test_the_table_and_the_folders_say_who_gave_each_label():
    truth = write_pile(15, ODD_NAMES)
    shutil.copy("pile/0-00.png", "pile/copy.png")
    Path("pile/broken.png").touch()
    page = Page(truth)
    page.label(page.session.pile.keys[:35])
    assert page("state")["faults"] == ["broken.png: an empty file"]
    Path("labels.csv").write_bytes(page.get("/table?precision=0.7").data)
    rows = list(csv.DictReader(Path("labels.csv").read_text("utf-8-sig").splitlines()))
    assert len(rows) == 62
    assert {row["label"] for row in rows} == {"", "'=SUM(A1)", *ODD_NAMES} - {"=SUM(A1)"}
    parts = Counter((row["labelled_by"], row["needs_review"]) for row in rows)
    root = Path(page("sort", precision=0.7))
    assert len(list(root.glob("by-person/*/*.png"))) == parts["person", "False"] >= 35
    assert len(list(root.glob("by-model-accepted/*/*.png"))) == parts["model", "False"] > 15
    assert Path(page("sort", precision=0.7)).name == "m-sorted-2"
    before = page("quality", precision=0.7)
    fewsight("fit", "labels.csv", "-o", "m", "--update")
    again = Page(truth)
    assert again("quality", precision=0.7)["accuracy"] == before["accuracy"]
    assert again.answer(2)


def test_outputs_inside_the_pile_are_not_read_as_pictures():
    write_pile(2)
    for name in ("m-sorted/by-person/cat/a.png", "m-sorted/mine.png"):
        Path("pile", name).parent.mkdir(parents=True, exist_ok=True)
        sample(5, 0).save(Path("pile", name))
    open_session(Path("pile"), Path("pile/m"), NAMES, "tiny/dinov2", "tiny/clip")
    assert len(open_session(Path("pile"), Path("pile/m"), []).pile.images) == 7


def test_a_file_that_has_changed_is_neither_shown_nor_labelled(page):
    key = next(iter(page.truth))
    sample(1, 99).save("pile/0-00.png")
    assert page.get(f"/pictures/{key}/large").status_code == 400
    with pytest.raises(FewsightError, match="has changed"):
        page.label([key])


@pytest.mark.parametrize(
    ("call", "arguments", "message"),
    [
        ("add_classes", {"names": ["CAT"]}, "upper and lower case"),
        ("add_classes", {"names": [" "]}, "one line of text"),
        ("add_classes", {"names": ["x" * 300]}, "200 bytes"),
        ("rename_class", {"name": "cat", "to": "dog"}, "Merge them"),
        ("label", {"labels": {"nothing": "cat"}}, "not in the pile"),
        ("label", {"labels": ["cat"]}, "valid dictionary"),
        ("quality", {"precision": 95}, "such as 0.98"),
    ],
)
def test_bad_calls_are_explained(page, call, arguments, message):
    page.answer(6)
    before = Path("m").read_bytes()
    with pytest.raises(FewsightError, match=message):
        page(call, **arguments)
    assert Path("m").read_bytes() == before


def test_what_it_refuses_to_start_on():
    write_pile(1)
    Path("notes.txt").write_text("mine")
    fit({"cat": 1, "dog": 1}, "--method", "tim")
    taken = socket.create_server(("127.0.0.1", 0))
    for words, message in [
        (["pile", "-o", "new.model", "--port", taken.getsockname()[1], *TINY], "Can't use port"),
        (["nowhere", "-o", "new.model"], "There is no .*nowhere"),
        (["notes.txt", "-o", "new.model"], "Give a folder"),
        (["pile", "-o", "notes.txt"], "is not a model"),
        (["pile", "-o", "m"], "too slow"),
        (["pile", "-o", "m", "--backbone", "tiny/vit"], "keeps its encoders"),
    ]:
        with pytest.raises(FewsightError, match=message):
            fewsight("label", *words)
    taken.close()
