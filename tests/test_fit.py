"""`fewsight fit` over a model that exists, and on data with a test split."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
from PIL import Image, ImageOps

from fewsight import FewShotClassifier
from fewsight.artifacts import read_weights, write_weights
from fewsight.classifier import migration
from fewsight.classifier.choice import choose
from fewsight.classifier.model import Model
from fewsight.errors import FewsightError
from tests.test_cli import (
    PETS,
    TINY,
    all_right,
    fewsight,
    fit,
    in_a_scratch_folder,  # noqa: F401
    predict,
)
from tests.tiny import sample, write_folders


def stored(path="m"):
    return sorted(example.path for example in Model.load(Path(path)).examples)


def update(source, *options):
    return fewsight("fit", source, "-o", "m", "--update", *options)


def table(*rows):
    Path("fixes.csv").write_text("\n".join(["path,label", *rows]))
    return "fixes.csv"


def as_the_first_release_wrote_it():
    weights = read_weights(Path("m"))
    copy_keys = [key for key in weights if key.startswith("copies/")]
    for key in ("locations", "decoding", "declared", *copy_keys):
        del weights[key]
    write_weights(Path("m"), weights)


def test_a_refit_refuses_to_lose_examples_from_elsewhere():
    fit(PETS)
    before, fixes = Path("m").read_bytes(), table("new/cat/50.png,cat", "new/dog/50.png,dog")
    with pytest.raises(FewsightError, match=r"(?s)would be lost \(15\).*--update.*--force"):
        fewsight("fit", fixes, "-o", "m", *TINY)
    assert Path("m").read_bytes() == before
    fewsight("fit", fixes, "-o", "m", "--force", *TINY)
    assert stored() == ["new/cat/50.png", "new/dog/50.png"]


def test_a_refit_refuses_to_lose_a_correction():
    fit(PETS)
    assert "train/cat/00.png from cat to dog" in update(table("train/cat/00.png,dog"))
    with pytest.raises(FewsightError, match=r"\(1\):\n  train/cat/00.png: dog"):
        fit(PETS)


def test_a_table_that_is_used_again_keeps_its_earlier_batch():
    fewsight(
        "fit",
        table(*(f"{write_folders(Path('t'), PETS)}/{c}/00.png,{c}" for c in PETS)),
        "-o",
        "m",
        *TINY,
    )
    update(table("t/cat/01.png,cat", "t/dog/01.png,dog"))
    assert len(stored()) == 5
    with pytest.raises(FewsightError, match=r"would be lost \(3\)"):
        fewsight("fit", "fixes.csv", "-o", "m", *TINY)


@pytest.mark.parametrize("first_release", [False, True])
def test_a_folder_is_the_same_by_any_path(first_release, tmp_path, monkeypatch):
    fit(PETS)
    if first_release:
        as_the_first_release_wrote_it()
    Path("link").symlink_to("train")
    monkeypatch.chdir("new")
    for n, spelling in enumerate(["../train/", tmp_path / "train", "../link", "../link/cat/.."]):
        (tmp_path / f"train/dog/0{n}.png").unlink()
        assert f"{14 - n} examples" in fewsight(
            "fit", spelling, "-o", "../m", "--update", "--prune"
        )


def test_a_model_moves_with_its_folder_and_names_no_other(tmp_path):
    fewsight("fit", write_folders(Path("here/train"), PETS), "-o", "here/m", *TINY)
    assert os.fsencode(tmp_path) not in Path("here/m").read_bytes()
    os.rename("here", "there")
    os.remove("there/train/cat/00.png")
    assert "14 examples" in fewsight("fit", "there/train", "-o", "there/m", "--update", "--prune")
    os.rename("there/train", "renamed")
    assert "14 examples" in fewsight("fit", "renamed", "-o", "there/m", *TINY)
    assert sorted(os.listdir("there")) == [".m.history", "m"]


def test_prune_follows_its_directory_and_keeps_the_rest():
    fit(PETS)
    update(write_folders(Path("train 2"), {"cat": 1}, first=20))
    shutil.rmtree("train 2")
    shutil.rmtree("train/bird")
    os.remove("train/cat/00.png")
    sample(0, 30).save("train/cat/01.png")
    Path("train/cat/02.png").write_text("damaged")
    os.remove("train/cat/03.png")
    Path("train/cat/03.png").symlink_to("nowhere")
    Path("train/fox").mkdir()
    os.rename("train/dog/00.png", "train/fox/00.png")
    told = update("train", "--prune", "--skip-damaged")
    assert "deleted from train or replaced (7)" in told
    assert "New classes, with their examples: fox (1)." in told
    assert "no examples left: bird." in told
    kept = [f"train/{name}/0{n}.png" for name in ("cat", "dog") for n in range(1, 5)]
    assert stored() == ["train 2/cat/20.png", *kept, "train/fox/00.png"]


def test_a_class_folder_on_a_missing_disk_is_not_deleted():
    write_folders(Path("disk"), {"fox": 2}, first=20)
    write_folders(Path("train"), PETS)
    Path("train/fox").symlink_to("../disk/fox")
    fit(PETS)
    os.rename("disk", "unplugged")
    assert "17 examples" in update("train", "--prune", "--skip-damaged")


@pytest.mark.parametrize("remaining_count", [0, 1, 14])
def test_update_keeps_examples_whose_files_were_cleared_out(remaining_count):
    fit(PETS)
    for path in sorted(Path("train").glob("*/*.png"))[remaining_count:]:
        path.unlink()
    write_folders(Path("train"), PETS, first=20)
    with pytest.raises(
        FewsightError, match=rf"(?s)would be lost \({15 - remaining_count}\).*--prune"
    ):
        fewsight("fit", "train", "-o", "m", *TINY)
    assert "30 examples" in update("train")
    assert f"{15 + remaining_count} examples" in update("train", "--prune")


def test_update_keeps_the_example_of_an_overwritten_file():
    fit(PETS)
    sample(0, 30).save("train/cat/00.png")
    assert "16 examples" in update("train")


def test_refit_of_a_reused_table_refuses_and_prune_follows_it():
    write_folders(Path("t"), PETS)
    fewsight("fit", table(*(f"t/{c}/00.png,{c}" for c in PETS)), "-o", "m", *TINY)
    table("t/cat/00.png,cat", "t/cat/01.png,cat", "t/dog/01.png,dog")
    with pytest.raises(FewsightError, match=r"would be lost \(2\)"):
        fewsight("fit", "fixes.csv", "-o", "m", *TINY)
    Path("t/cat/00.png").write_text("damaged")
    update("fixes.csv", "--prune", "--skip-damaged")
    assert stored() == ["t/cat/00.png", "t/cat/01.png", "t/dog/01.png"]


def test_refit_reports_the_labels_that_its_own_source_changed():
    fit(PETS)
    os.rename("train/cat/00.png", "train/dog/moved.png")
    assert "changes or removes 1 labels" in fewsight("fit", "train", "-o", "m", *TINY)


def test_prune_needs_update():
    with pytest.raises(FewsightError, match="--prune needs"):
        fit(PETS, "--prune")


def test_unchanged_source_does_not_undo_a_later_correction():
    fit(PETS)
    update(table("train/cat/00.png,dog"))
    assert "Kept the labels that you gave these" in update("train")
    assert predict("train/cat/00.png")[0]["label"] == "dog"
    assert "from dog to cat" in update(table("train/cat/00.png,cat"))
    update(table("train/cat/00.png,dog"))
    assert "from dog to cat" in update("train", "--checked")


def test_an_update_names_every_new_class_and_refuses_a_lookalike():
    fit(PETS)
    with pytest.raises(FewsightError, match="'Cat' and the model's class 'cat'"):
        update(table("new/cat/50.png,Cat"))
    names = [f"kind {n}" for n in range(12)]
    told = update(write_folders(Path("more"), dict.fromkeys(names, 1), first=20))
    assert all(f"{name} (1)" in told for name in names)
    os.rename("train/cat", "train/Cat")
    assert "no examples left: cat." in update("train")


def test_a_model_of_the_first_release_predicts_the_same_and_takes_updates():
    fit(PETS)
    before = predict("new")
    as_the_first_release_wrote_it()
    assert predict("new") == before
    shutil.rmtree("train/dog")
    ImageOps.mirror(sample(0, 0)).save("mirrored.png")
    told = update(table("mirrored.png,cat"))
    assert "train/cat/00.png and mirrored.png" in told
    assert "Near-copies of 5 examples can't be found" in told
    assert len(stored()) == 16


@pytest.mark.parametrize("options", [["--update"], TINY])
def test_a_run_that_another_overtakes_loses_nothing(options, monkeypatch):
    fit(PETS)
    write_folders(Path("train"), {"cat": 1}, first=20)
    save = Model.save

    def overtaken(model, path):
        monkeypatch.setattr(Model, "save", save)
        FewShotClassifier.load(path).partial_fit(["new/dog/50.png"], ["dog"]).save(path)
        save(model, path)

    monkeypatch.setattr(Model, "save", overtaken)
    if options is TINY:
        with pytest.raises(FewsightError, match="Another run wrote m"):
            fewsight("fit", "train", "-o", "m", *options)
    else:
        update("train")
        assert "train/cat/20.png" in stored()
    assert "new/dog/50.png" in stored()


def test_of_simultaneous_saves_one_lands_and_the_others_fail():
    fit(PETS)
    Path("link").symlink_to("m")
    writers = {
        label: FewShotClassifier.load("m").partial_fit([f"new/{label}/50.png"], [label])
        for label in PETS
    }
    start = Barrier(len(writers))

    def save(label, path):
        start.wait()
        writers[label].save(path)

    with ThreadPoolExecutor(len(writers)) as pool:
        runs = {
            c: pool.submit(save, c, path)
            for c, path in zip(PETS, ["m", "link", "./m"], strict=True)
        }
    (winner,) = (label for label, run in runs.items() if not run.exception())
    assert sum("has changed since" in str(run.exception()) for run in runs.values()) == 2
    writers[winner].partial_fit([f"new/{winner}/51.png"], [winner]).save("m")
    assert stored()[:2] == [f"new/{winner}/50.png", f"new/{winner}/51.png"]


def test_fit_scores_itself_on_the_other_splits_without_copies_or_untaught_classes():
    write_folders(Path("data/train"), PETS)
    write_folders(Path("data/valid"), dict.fromkeys(PETS, 1), first=20)
    write_folders(Path("data/test"), {"cat": 2, "dog": 2, "fox": 1}, first=30)
    sample(1, 40).save("data/test/cat/wrong.png")
    shutil.copy("data/train/cat/00.png", "data/test/cat/copy.png")
    ImageOps.mirror(sample(1, 0)).save("data/test/dog/mirrored.png")
    told = fewsight("fit", "data", "-o", "m", *TINY)
    assert "3 classes, 15 examples" in told
    assert "Accuracy on valid: 100.0% (95% interval 29.2% to 100.0%), on 3 of 3 pictures." in told
    assert "Accuracy on test: 80.0% (95% interval 28.4% to 99.5%), on 5 of 8 pictures." in told
    assert "no examples of: fox. With them as errors it is 66.7%" in told
    assert "(2):\n  data/test/cat/copy.png\n  data/test/dog/mirrored.png" in told
    assert len(Model.load(Path("m")).copies.keys) == 15


def test_a_test_split_of_copies_gets_no_score():
    for split in ("train", "test"):
        write_folders(Path("data", split), PETS)
    assert "No accuracy on test" in fewsight("fit", "data", "-o", "m", *TINY)


@pytest.fixture
def deep_model():
    """12-bit files, in a model that has the nearly black images which the first release saw."""
    files = sorted(write_folders(Path("train"), PETS).glob("*/*.png"))
    for file in files:
        Image.fromarray(np.asarray(Image.open(file).convert("L"), np.uint16) * 16).save(file)
    labels = [file.parent.name for file in files]
    fewsight("fit", "train", "-o", "m", *TINY)
    expected = FewShotClassifier.load("m").predict_proba(files)
    dark = [(np.asarray(Image.open(file)) // 257).astype(np.uint8) for file in files]
    model = FewShotClassifier.load("m").fit(dark, labels).model_
    views = {f"views/{name}": x for name, x in model.views.items()}
    write_weights(Path("m"), read_weights(Path("m")) | views | {"temperature": model.logit_scale})
    as_the_first_release_wrote_it()
    return files, expected


def test_an_earlier_model_reads_its_deep_examples_again(deep_model, capsys):
    files, expected = deep_model
    before = Path("m").read_bytes()
    assert FewShotClassifier.load("m").predict_proba(files) == pytest.approx(expected, abs=0.02)
    assert "15 of its examples are read again" in capsys.readouterr().err
    assert Path("m").read_bytes() == before
    update(table("train/cat/00.png,cat"))
    capsys.readouterr()
    assert FewShotClassifier.load("m").predict_proba(files) == pytest.approx(expected, abs=0.02)
    assert "earlier fewsight" not in capsys.readouterr().err


def test_an_earlier_model_without_its_files_warns_only_of_deep_images(deep_model, capsys):
    _, expected = deep_model
    Path("train").rename("moved")
    classifier = FewShotClassifier.load("m")
    classifier.predict([sample(0, 0)])
    assert "earlier fewsight" not in capsys.readouterr().err
    found = classifier.predict_proba(sorted(Path("moved").glob("*/*.png")))
    assert found != pytest.approx(expected, abs=0.002)
    assert "put the examples back" in capsys.readouterr().err


def test_a_model_moves_to_the_default_encoders(monkeypatch):
    fit(PETS)
    before, file = Model.load(Path("m")), Path("m").read_bytes()
    newer = partial(choose, backbone="tiny/vit", clip="tiny/unusual-clip")
    monkeypatch.setattr(migration, "choose", newer)
    Path("train").rename("moved")
    with pytest.raises(FewsightError, match=r"(?s)have moved or changed \(15\).*--pictures"):
        fewsight("upgrade", "m")
    assert Path("m").read_bytes() == file

    assert "Leave-one-out accuracy" in fewsight("upgrade", "m", "--pictures", "moved")
    after = Model.load(Path("m"))
    assert after.choice.encoders["fusion"]["model"] == "tiny/vit"
    assert after.examples == before.examples
    assert all_right(predict("new"))
    assert "up to date" in fewsight("upgrade", "m", "--pictures", "moved")
    assert Path("m.before-upgrade").read_bytes() == file


@pytest.mark.parametrize("transfer", [os.rename, shutil.copytree])
def test_moved_or_copied_source_does_not_undo_a_later_correction(transfer):
    fit(PETS)
    update(table("train/cat/00.png,dog"))
    transfer("train", "elsewhere")
    assert "Kept the labels" in update("elsewhere")
    assert predict("elsewhere/cat/00.png")[0]["label"] == "dog"


def test_refit_keeps_groups():
    paths = write_folders(Path("train"), PETS).glob("*/*")
    rows = [f"{path},{path.parent.name},{path.stem}" for path in paths]
    Path("groups.csv").write_text("\n".join(["path,label,group", *rows]))
    fewsight("fit", "groups.csv", "-o", "m", *TINY)
    groups = Model.load(Path("m")).groups
    fewsight("fit", "train", "-o", "m", *TINY)
    assert Model.load(Path("m")).groups == groups != {}
