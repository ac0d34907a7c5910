"""The store gives the right rows, whatever becomes of its files."""

import contextlib
import random
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fewsight.cache.leases import Lease
from fewsight.cache.prune import prune
from fewsight.encoders import base
from fewsight.encoders.graph_file import GraphFile
from fewsight.encoders.store import Store
from fewsight.errors import FewsightError
from fewsight.overwrite import Record
from fewsight.parallel import threaded
from fewsight.training import loop
from tests.faults import as_user, disk_full_at, needs_root
from tests.projects import use_hub
from tests.stand_in import Echo, numbers

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)

ASKING = {"revision": "main", "precision": "fp32", "prompt": "a", "prefix": "", "max_tokens": 2}
HARMS = {
    "delete": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:40]),
    "alter": lambda path: path.write_bytes(path.read_bytes().replace(b"|", b"!")),
}


@pytest.fixture
def echo(tmp_path, monkeypatch):
    """Makes encoders whose segments and chunks have 6 rows."""
    monkeypatch.setattr(base, "SEGMENT_ROWS", 6)
    monkeypatch.setattr(Echo, "chunk_rows", 6)
    return lambda: Echo(tmp_path)


def empty_cache(folder):
    return mock.patch.dict("os.environ", FEWSIGHT_CACHE_DIR=folder)


@seeded
@given(st.lists(st.binary(max_size=6) | st.sampled_from([b"PAR1", b"\0" * 700_000]), max_size=12))
def test_any_values_come_back_in_any_order(values):
    rows = {str(n): value for n, value in enumerate(values)}
    keys = [*reversed(rows), *rows]
    with tempfile.TemporaryDirectory() as folder, empty_cache(folder):
        (writer := Store({})).add(rows)
        assert writer.get(keys) == Store({}).get(keys) == [rows[key] for key in keys]
        assert Store({"other": 1}).get(keys) == (None if keys else [])


@seeded
@given(
    st.lists(
        st.tuples(st.sets(st.sampled_from("abcdef"), min_size=1), st.sampled_from([None, *HARMS])),
        max_size=6,
        unique_by=lambda segment: frozenset(segment[0]),
    )
)
def test_the_store_holds_exactly_the_rows_of_its_intact_segments(segments):
    with tempfile.TemporaryDirectory() as folder, empty_cache(folder):
        for keys, harm in segments:
            before = set(Path(folder).rglob("*.parquet"))
            Store({}).add({key: f"|{key}".encode() for key in sorted(keys)})
            (path,) = set(Path(folder).rglob("*.parquet")) - before
            if harm:
                HARMS[harm](path)
        kept = sorted({key for keys, harm in segments if not harm for key in keys})
        store = Store({})
        assert [key for key in "abcdef" if key in store] == kept
        assert store.get(kept) == [f"|{key}".encode() for key in kept]


@seeded
@given(st.integers(0, 100), st.integers(1, 40))
def test_threads_keep_the_order_and_stay_close(count, ahead):
    taken = []
    items = (taken.append(n) or n for n in range(count))
    results = [(n, len(taken)) for n in threaded(abs, items, ahead)]
    assert [n for n, _ in results] == list(range(count))
    assert all(seen - n <= 2 * ahead for n, seen in results)


def test_a_config_keeps_its_folder_from_release_to_release(store):
    Store({"task": "text", "version": 1}).add({"a": b"1"})
    assert [path.parent.name for path in store.rglob("*.parquet")] == [
        "6805d46030a445ccc028d3910b8d9001"
    ]


@pytest.mark.parametrize("harm", HARMS)
def test_a_segment_lost_while_it_is_read_is_encoded_again(echo, store, harm, encoded_rows):
    expected = echo().run(numbers(20))
    chunks = echo().chunks(numbers(20))
    first = next(chunks)
    for path in store.rglob("*.parquet"):
        if b"13|12" in path.read_bytes():
            HARMS[harm](path)
    assert [row for chunk in [first, *chunks] for row in chunk] == expected
    assert encoded_rows["echo"] == 20 + 6


def test_pruning_beside_a_running_encoder(echo, store):
    items, pruned = numbers(60), []
    expected = echo().run(items)
    shutil.rmtree(store)

    def read(positions):
        for position in positions:
            if position == 40 and not pruned:
                pruned.append(prune(None, 0))
            yield items[position]

    assert echo().run(items, read) == expected
    assert "which leaves 0B" in pruned[0]
    assert "Deleted 0B" not in pruned[0]


def test_a_store_that_keeps_nothing_ends_in_a_message(echo, monkeypatch):
    monkeypatch.setattr(Store, "_write", lambda *_: None)
    with pytest.raises(FewsightError, match="keeps losing"):
        echo().run(numbers(3))


def test_scattered_rows_cost_one_pass_over_each_segment(echo, monkeypatch):
    items = numbers(120)
    expected = dict(zip(items, echo().run(items), strict=True))
    random.Random(0).shuffle(items)
    with mock.patch.object(Path, "read_bytes", autospec=True, side_effect=Path.read_bytes) as reads:
        assert echo().run(items) == [expected[item] for item in items]
    assert reads.call_count == 120 / 6


def test_a_full_disk_only_costs_time(echo, store, capsys, encoded_rows):
    with disk_full_at(300):
        rows = echo().run(numbers(20))
    assert capsys.readouterr().err.count("Make room") == 1
    assert [path.name for path in store.rglob("*.*")] == ["recipe.json"]
    assert rows == echo().run(numbers(20))


@pytest.fixture
def shared(store, monkeypatch):
    """The cache folder by a path that other users can follow, since pytest's are private."""
    monkeypatch.chdir(store)
    monkeypatch.setenv("FEWSIGHT_CACHE_DIR", ".")
    Store({"imports": "what other users may not read"}).add({"a": b"1"})
    shutil.rmtree("store")
    return store


@needs_root
def test_two_users_share_a_store_that_their_group_may_write_to(echo, shared, encoded_rows, capsys):
    shared.chmod(0o2770)
    for user, count in [(1, 6), (2, 12), (1, 18)]:
        encoder = echo()
        with as_user(user):
            encoder.run(numbers(count))
    assert encoded_rows["echo"] == 18
    assert not capsys.readouterr().err
    assert all(path.stat().st_mode & 0o007 == 0 for path in shared.rglob("*"))
    with as_user(2):
        assert "leaves 0B" in prune(None, 0)


@needs_root
@pytest.mark.parametrize("mode", [0o2770, 0o770])
def test_two_users_write_to_every_cache_directory(shared, mode, capsys):
    shared.chmod(mode)
    config = dict.fromkeys(["task", "version", "model", "revision", "precision"], "")
    model = torch.nn.Linear(1, 1)
    job = SimpleNamespace(model=model, optimizer=torch.optim.SGD(model.parameters()))

    def write_everything(number):
        Record(Path("/output")).write([[str(number)]], append=True)
        Record(Path(f"/output{number}")).write([])
        loop._save(job, Path("training", f"{number}.safetensors"), loop._Progress(), {})
        GraphFile(config, {"number": number}).write_graph(memoryview(bytearray(8)), (1, 1), 0)
        Store({}).add({str(number): b"row"}, recent=True)
        with Lease():
            assert list(Path("leases").iterdir())

    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        write_everything(0)  # imports what other users may not read
    for user in (1, 2):
        with as_user(user):
            write_everything(user)
    assert not capsys.readouterr().err
    assert Record(Path("/output")).read() == [["1"], ["2"]]
    assert {path.stat().st_mode & 0o067 for path in shared.rglob("*")} == {0o060}


def test_a_read_only_store_is_read_and_a_damaged_segment_in_it_passed_over(
    echo, shared, encoded_rows, capsys
):
    expected, encoder = echo().run(numbers(18)), echo()
    first, second, _ = shared.rglob("*.parquet")
    HARMS["alter"](first)
    for path in [shared, *shared.rglob("*")]:
        path.chmod(0o555)
    second.chmod(0)
    with as_user(1):
        assert encoder.run(numbers(18)) == expected
        with pytest.raises(FewsightError, match="can't be deleted"):
            prune(None, 0)
    assert encoded_rows["echo"] == 18 + 12
    assert capsys.readouterr().err.count("Set FEWSIGHT_CACHE_DIR") == 1


def test_another_revision_or_precision_gets_its_own_rows(hub, tmp_path, monkeypatch, encoded_rows):
    model = shutil.copytree(hub / "models--tiny--vit", tmp_path / "models--tiny--vit")
    (old,) = (model / "snapshots").iterdir()
    shutil.copytree(old, old.with_name("f" * 40))
    use_hub(monkeypatch, tmp_path)
    for commit, precision in [(old.name, "fp32"), ("f" * 40, "fp32"), (old.name, "bf16")] * 2:
        (model / "refs/main").write_text(commit)
        Echo("tiny/vit", precision).run([b"x"])
    assert encoded_rows["echo"] == 3
