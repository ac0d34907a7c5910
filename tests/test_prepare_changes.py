"""`prepare` ends with the folder as DVC will hash it, and finds copies of large JPEGs."""

import os

import pytest
from PIL import Image

from fewsight.data import dataset
from fewsight.data import prepare as stage
from fewsight.data.dataset import content_key
from fewsight.data.inspection import check_images, inspect
from fewsight.data.source import ImageFile
from fewsight.errors import FewsightError
from tests.tiny import encoded, sample, write_folders


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(dataset, "SHARD_BYTES", 1)
    return write_folders(tmp_path / "in", {"train/a": 2, "val/b": 2, "test/c": 2})


def written(root, folder):
    stage.prepare(stage.DatasetSettings(path=str(root)), folder)
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.parquet")}


def before_each_call(monkeypatch, name, changes):
    """Make the next of `changes` whenever `prepare` calls its function `name`."""
    real, changes = getattr(stage, name), iter(changes)

    def call(*arguments):
        next(changes, lambda: None)()
        return real(*arguments)

    monkeypatch.setattr(stage, name, call)


def replace_keeping_its_date(path):
    status = path.stat()
    sample(7, 7).save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("moment", ["write_images", "write_classes"])
@pytest.mark.parametrize(
    "change",
    [
        lambda root: sample(7, 7).save(root / "train/a/new.png"),
        lambda root: write_folders(root, {"test/d": 1}, first=5),
        lambda root: (root / "train/a/00.png").unlink(),
        lambda root: (root / "train/a/00.png").rename(root / "val/b/moved.png"),
        lambda root: replace_keeping_its_date(root / "train/a/00.png"),
        lambda root: (root / "classes.csv").write_text("class_id,name\na,x\nb,y\nc,z\n"),
    ],
)
def test_a_change_meanwhile_is_in_the_result(root, tmp_path, monkeypatch, moment, change):
    before = written(root, tmp_path / "before")
    before_each_call(monkeypatch, moment, [lambda: change(root)])
    assert written(root, tmp_path / "during") == written(root, tmp_path / "after") != before


def test_a_folder_that_keeps_changing_is_refused(root, tmp_path, monkeypatch):
    changes = [lambda n=n: sample(7, n).save(root / f"val/b/new{n}.png") for n in range(9)]
    before_each_call(monkeypatch, "write_classes", changes)
    with pytest.raises(FewsightError, match=r"last at .*new2\.png.* Wait until"):
        written(root, tmp_path / "out")


def test_hidden_files_and_its_own_output_are_no_change(root, monkeypatch, capsys):
    before_each_call(monkeypatch, "write_classes", [(root / ".DS_Store").touch])
    assert written(root, root / "train/a/out")
    assert "changed" not in capsys.readouterr().err


def test_a_large_jpegs_lossless_copy_is_left_out(root, tmp_path, capsys):
    sample(7, 7).resize((1300, 1100)).save(root / "train/a/large.jpg")
    Image.open(root / "train/a/large.jpg").save(root / "test/c/copy.png")
    written(root, tmp_path / "out")
    assert "test/c/copy.png = train/a/large.jpg (novel and base)" in capsys.readouterr().err


def test_checking_for_damage_alone_does_not_decode_a_large_jpeg_in_full(monkeypatch):
    file = encoded(sample(0, 0).resize((2100, 2100)), "JPEG")
    sizes, new = [], Image.core.new
    monkeypatch.setattr(Image.core, "new", lambda mode, size: sizes.append(size) or new(mode, size))
    assert list(check_images([ImageFile("a", lambda: file)])) == [(content_key(file), "")]
    assert max(sizes) == (525, 525)


def test_the_pixel_hash_is_that_of_earlier_artifacts():
    image = sample(0, 0).resize((1300, 1100))
    expected = content_key(b"(1300, 1100)" + image.tobytes())
    assert inspect(ImageFile("a", lambda: encoded(image, "BMP"))).pixel_hash == expected
