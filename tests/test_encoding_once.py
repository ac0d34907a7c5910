"""Encoders work only on what the store lacks, and go on after a fault."""

import multiprocessing
import os
import shutil
import signal

import pytest
import torch
from safetensors.torch import load_file, save_file

from fewsight.encoders import base
from fewsight.encoders.backbone import Backbone
from fewsight.encoders.captioner import Captioner
from fewsight.encoders.store import Store
from fewsight.errors import FewsightError
from tests.encoding import ASKING, IMAGES, embed, folder_of, inputs

pytestmark = pytest.mark.usefixtures("models")


def test_nan_features_stop_the_work_and_are_not_stored(tmp_path, store):
    path = shutil.copytree(folder_of("tiny/vit"), tmp_path / "vit") / "model.safetensors"
    save_file({name: x * torch.nan for name, x in load_file(path).items()}, path, {"format": "pt"})
    with pytest.raises(FewsightError, match="NaN"):
        embed(path.parent)
    assert not list(store.rglob("*.parquet"))


def test_only_new_inputs_and_new_configs_are_encoded(encoded_rows):
    first = embed("tiny/vit", IMAGES[:4] * 2)
    assert torch.equal(embed("tiny/vit")[:4], first[4:])
    assert encoded_rows["features"] == 10
    embed("tiny/vit", crop=0.5)
    embed("tiny/other-vit")
    assert encoded_rows["features"] == 30
    for change in [{}, {}, {"prefix": "a"}, {"prompt": "an"}, {"max_tokens": 2}, {"size": 48}]:
        Captioner("tiny/blip", **ASKING | change).caption(*inputs())
    assert encoded_rows["caption"] == 50


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_killed_captioner_loses_one_batch_and_ends_the_same(monkeypatch, tmp_path, encoded_rows):
    monkeypatch.setenv("FEWSIGHT_BATCH_SIZE", "3")
    monkeypatch.setattr(base, "SAVE_SECONDS", 0)

    def die_in_the_third_batch():
        captioner = Captioner("tiny/blip", **ASKING)
        forward = captioner._forward
        captioner._forward = lambda batch: (
            os.kill(os.getpid(), signal.SIGKILL) if encoded_rows["caption"] == 6 else forward(batch)
        )
        captioner.caption(*inputs())

    child = multiprocessing.get_context("fork").Process(target=die_in_the_third_batch, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == -signal.SIGKILL
    resumed = Captioner("tiny/blip", **ASKING).caption(*inputs())
    assert encoded_rows["caption"] == 4
    monkeypatch.setenv("FEWSIGHT_CACHE_DIR", str(tmp_path))
    assert resumed == Captioner("tiny/blip", **ASKING).caption(*inputs())


def test_a_device_out_of_memory_halves_the_batch(monkeypatch):
    monkeypatch.setenv("FEWSIGHT_BATCH_SIZE", "8")
    backbone, sizes = Backbone("tiny/vit"), []

    def forward(batch):
        sizes.append(len(batch))
        if len(batch) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return [b"row"] * len(batch)

    backbone.loaded = base.Loaded(bytes, forward)
    assert list(backbone.rows(*inputs())) == [[b"row"] * 10]
    assert sizes == [8, 4, 2, 2, 2, 2, 2]


@pytest.mark.parametrize(
    "harm", [lambda data: data[:-20], lambda data: data.replace(b"one", b"two")]
)
def test_a_damaged_segment_is_encoded_again(store, harm):
    Store({}).add({"a": b"one"})
    (segment,) = store.rglob("*.parquet")
    segment.write_bytes(harm(segment.read_bytes()))
    assert "a" not in Store({})
    Store({}).add({"a": b"one", "b": b"other"})
    assert "a" in (again := Store({}))
    assert again.get(["a"]) == [b"one"]


def test_two_runs_share_a_store():
    one, other = Store({}), Store({})
    one.add({"a": b"1", "b": b"2"})
    other.add({"b": b"2", "c": b"3"})
    assert Store({}).get(["c", "a", "b", "a"]) == [b"3", b"1", b"2", b"1"]


def test_a_store_that_can_not_be_written_only_costs_time(monkeypatch, tmp_path, capsys):
    expected = embed("tiny/vit")
    (tmp_path / "file").touch()
    monkeypatch.setenv("FEWSIGHT_CACHE_DIR", str(tmp_path / "file"))
    assert torch.equal(embed("tiny/vit"), expected)
    assert "Set FEWSIGHT_CACHE_DIR" in capsys.readouterr().err
