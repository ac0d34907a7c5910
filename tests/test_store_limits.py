"""The store and its index stay bounded, and eviction spares what is in use or expensive."""

import os
import time

import numpy as np
import pytest

from fewsight import FewShotClassifier
from fewsight.cache import eviction
from fewsight.cache.contents import describe, list_store_entries
from fewsight.cache.leases import Lease, find_oldest_lease_start
from fewsight.cache.prune import prune
from fewsight.encoders import base
from fewsight.encoders import store as store_module
from fewsight.encoders.store import Store
from fewsight.errors import FewsightError
from tests.stand_in import Echo, numbers
from tests.test_cache import HASH, aged, config


def create_frames(seed, count=1):
    return list(np.random.default_rng(seed).integers(0, 256, (count, 32, 32, 3), np.uint8))


def create_classifier():
    classifier = FewShotClassifier(backbone="tiny/vit", clip="tiny/clip")
    return classifier.fit(create_frames(0, 4), ["cat", "dog"] * 2)


def write_segment(name, days, task="features", recent=False):
    (store := Store(config(name) | {"task": task})).add({"key": bytes(100_000)}, recent=recent)
    return aged(next(store.folder.rglob("*.parquet")), days)


def test_frames_replace_only_each_other_on_disk_and_in_the_index(models, monkeypatch, encoded_rows):
    monkeypatch.setattr(eviction, "MAX_RECENT_FILE_COUNT", 3)
    monkeypatch.setattr(store_module, "_SYNC_INTERVAL", 2)
    classifier, dataset = create_classifier(), create_frames(1, 40)
    classifier.predict(dataset)
    for seed in range(2, 20):
        classifier.predict(create_frames(seed))
    assert len(list_store_entries()) == 2 * (1 + 3) + 1  # and the class names
    for backbone in classifier.model_.embedder.backbones.values():
        assert len(backbone.store._segments) <= 1 + 3 + 1
        assert len(backbone.store._addresses) <= 40 + 3 + 1
    encoded_rows.clear()
    classifier.predict(dataset + create_frames(19))
    assert not encoded_rows
    assert "unknown" not in describe()
    assert "leaves 0B" in prune(None, 0)


def test_a_stream_of_large_requests_is_bounded_and_encoded_once(models, monkeypatch, encoded_rows):
    monkeypatch.setenv("FEWSIGHT_STORE_SIZE", "1kB")
    classifier = create_classifier()
    encoded_rows.clear()
    for seed in range(1, 5):
        for entry in list_store_entries():
            aged(entry.path, 1)
        classifier.predict(create_frames(seed, 70))
        assert len(list_store_entries()) == 2 * 2  # only this request's
    assert encoded_rows["features"] == 2 * 4 * 70


def test_rows_that_can_not_be_written_are_bounded_in_memory(models, monkeypatch, tmp_path):
    monkeypatch.setattr(store_module, "MAX_UNSAVED_ROW_COUNT", 3)
    (tmp_path / "file").touch()
    monkeypatch.setenv("FEWSIGHT_CACHE_DIR", str(tmp_path / "file"))
    classifier = create_classifier()
    for seed in range(1, 10):
        classifier.predict(create_frames(seed))
    backbones = classifier.model_.embedder.backbones.values()
    assert [len(backbone.store.unsaved) for backbone in backbones] == [3 + 1] * 2


def test_eviction_order(store):
    paths = [
        write_segment("frame", 1, recent=True),
        write_segment("older", 3),
        write_segment("newer", 2),
        write_segment("captioner", 9, task="caption"),
        aged(store / f"graphs/{HASH}.safetensors", 99, size=10**6),
        aged(store / f"training/{HASH}.safetensors", 99, size=10**6),
    ]
    for count in range(1, 5):
        eviction.evict_segments(450_000 - count * 100_000)
        assert [path for path in paths if path.exists()] == paths[count:]


def test_the_file_count_is_bounded(monkeypatch):
    monkeypatch.setattr(eviction, "MAX_FILE_COUNT", 5)
    store = Store({})
    for number in range(20):
        store.add({str(number): b"row"})
    assert len(list_store_entries()) == 5


def test_a_stage_larger_than_the_limit_encodes_each_row_once(monkeypatch, tmp_path, encoded_rows):
    monkeypatch.setenv("FEWSIGHT_STORE_SIZE", "1kB")
    monkeypatch.setattr(base, "SEGMENT_ROWS", 6)
    monkeypatch.setattr(Echo, "chunk_rows", 6)
    Echo(tmp_path).run(numbers(30))
    for entry in list_store_entries():
        aged(entry.path, 1)
    encoder = Echo(tmp_path)
    for _ in range(2):  # as for embeddings, then layers
        for _ in encoder.chunks(numbers(60)):
            eviction.evict_segments(0)  # as another process would
    assert encoded_rows["echo"] == 60
    del encoder
    eviction.evict_segments(0)
    assert not list_store_entries()


def test_a_lease_ends_with_its_process(store):
    start = int(time.time()) - 3600
    with Lease():
        (active,) = (store / "leases").iterdir()
        os.utime(active, (start, start))
        abandoned = aged(active.with_stem("killed"), 1, size=0)
        assert find_oldest_lease_start() == start
        assert not abandoned.exists()
    assert find_oldest_lease_start() == float("inf")


def test_an_invalid_size_names_its_variable(monkeypatch):
    monkeypatch.setenv("FEWSIGHT_STORE_SIZE", "lots")
    with pytest.raises(FewsightError, match=r"FEWSIGHT_STORE_SIZE.*such as 5GB"):
        Store({})
