"""Encoders on a real Ray cluster of several nodes, all on loopback."""

import os
import shutil
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import fewsight
from fewsight.encoders import cluster
from fewsight.encoders.base import Loaded
from fewsight.encoders.cluster import Pool, plan_pool
from fewsight.errors import FewsightError
from tests import stand_in
from tests.stand_in import Echo, numbers

# Read when Ray is imported. Without the first, Ray finds its address by a route to a public host.
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}

NODE = {"node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20}
ALERT = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 300}  # to a dead node


@pytest.fixture(scope="module")
def nodes():
    """A head that does no work, and one node that does."""
    import ray
    from ray.cluster_utils import Cluster

    assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported too early."
    # Not under pytest's folders, which are too long for the path of a socket.
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", scratch)
        # Even with the dashboard and usage reporting off, this process asks for cloud metadata.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        for module in (stand_in, sys.modules[__name__]):
            ray.cloudpickle.register_pickle_by_value(module)
        running = Cluster(enable_token_auth=False)
        try:
            running.add_node(num_cpus=0, no_monitor=True, _system_config=ALERT, **NODE)
            running.add_node(num_cpus=1, **NODE)
            yield running
        finally:
            running.shutdown()


@pytest.fixture
def on_ray(nodes, monkeypatch):
    monkeypatch.setenv("FEWSIGHT_RAY", nodes.address)


class Witness(Echo):
    """Tells what its worker sees."""

    cuda_batch = 5

    def load(self):
        model, gpu = self.snapshot.folder, os.environ["CUDA_VISIBLE_DEVICES"]
        facts = [fewsight.__file__, model, model.name, model.read_text(), self.precision, gpu]
        return Loaded(bytes, lambda batch: ["|".join(map(str, [*facts, len(batch)])).encode()] * 5)


def test_the_stages_write_the_same_bytes(project, finished, store, on_ray, encoded_rows):
    shutil.rmtree(store)
    stages = ["features@toy-clip", "caption@toy", "encode_captions@toy"]
    assert len(project.repro(targets=stages, force=True, single_item=True)) == 3
    assert project.files() == finished.files()
    assert not encoded_rows
    assert len(list(store.glob("store/*"))) == 3


def test_a_worker_gets_a_gpu_and_the_drivers_code_model_and_precision(nodes, tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSIGHT_RAY", "auto")
    monkeypatch.setenv("RAY_ADDRESS", nodes.address)  # or it could find somebody else's cluster
    monkeypatch.setattr(cluster, "PIECE_BYTES", 3)
    (tmp_path / "mine.pt").write_text("weights")
    witness = Witness(tmp_path, precision="bf16")
    witness.snapshot = witness.snapshot._replace(folder=tmp_path / "mine.pt")
    node = nodes.add_node(num_cpus=1, num_gpus=1, **NODE)  # Ray takes a node's word for it
    try:
        (row,) = set(witness.run(numbers(40)))
    finally:
        nodes.remove_node(node)
    code, model, *facts, gpu, batch = row.decode().split("|")
    assert (facts, batch) == (["mine.pt", "weights", "bf16"], "5")
    assert gpu
    assert Path(code).is_relative_to(os.environ["RAY_TMPDIR"])
    assert not Path(model).exists()


class Team(Echo):
    """Waits until two workers are ready, so that both have work when one is killed."""

    def load(self):
        (self.ready / str(os.getpid())).touch()
        while len(list(self.ready.iterdir())) < 2:
            time.sleep(0.1)
        return super().load()


def test_a_node_killed_midway_loses_and_duplicates_nothing(
    nodes, on_ray, tmp_path, monkeypatch, store, capsys
):
    items, sent, arrived = numbers(300), [], []
    with monkeypatch.context() as local:
        local.delenv("FEWSIGHT_RAY")
        Echo(tmp_path).run(items[:30])
        local.setenv("FEWSIGHT_CACHE_DIR", str(tmp_path / "other"))
        expected = Echo(tmp_path).run(items)
    doomed, attempt = [nodes.add_node(num_cpus=1, **NODE)], cluster._attempt

    def read(positions):
        for position in positions:
            sent.append(position)
            yield items[position]

    def watched(*arguments):
        before = len(sent) - len(arrived)
        for block, rows in attempt(*arguments):
            arrived.extend(block)
            assert len(sent) - len(arrived) - before <= 2 * 3 * 12  # 3 blocks for each worker
            if len(arrived) > 100 and doomed:
                nodes.remove_node(doomed.pop(), allow_graceful=False)
            yield block, rows

    monkeypatch.setattr(cluster, "_attempt", watched)
    team = Team(tmp_path)
    team.ready = tmp_path / "ready"
    team.ready.mkdir()
    assert team.run(items, read) == expected
    assert "A Ray worker failed" in capsys.readouterr().err
    assert min(sent) == 30
    assert sorted(arrived) == list(range(30, 300))
    assert sum(pq.read_metadata(path).num_rows for path in store.rglob("*.parquet")) == 300


class Broken(Echo):
    def load(self):
        if self.config["deadly"]:
            os.kill(os.getpid(), signal.SIGKILL)
        raise OSError("no weights")


def test_a_workers_fault_is_told_plainly(on_ray, tmp_path, monkeypatch):
    with pytest.raises(FewsightError, match=r"^Can't load '.*': no weights\. Change echo\.$"):
        Broken(tmp_path, deadly=False).run([b"x"])
    monkeypatch.setattr(cluster, "ATTEMPTS", 1)
    with pytest.raises(FewsightError, match=r"workers failed .* enough memory"):
        Broken(tmp_path, deadly=True).run([b"x"])


def test_a_cluster_that_is_not_there(tmp_path, monkeypatch):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        monkeypatch.setenv("FEWSIGHT_RAY", f"127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(FewsightError, match=r"Can't join the Ray cluster at FEWSIGHT_RAY=127"):
            Echo(tmp_path).run([b"x"])


def test_without_ray_only_stored_rows_can_be_had(tmp_path, monkeypatch):
    rows = Echo(tmp_path).run([b"x"])
    monkeypatch.setitem(sys.modules, "ray.data", None)
    monkeypatch.setenv("FEWSIGHT_RAY", "auto")
    assert Echo(tmp_path).run([b"x"]) == rows
    with pytest.raises(FewsightError, match="its extra `ray`"):
        Echo(tmp_path).run([b"y"])
    for address in ["1", "local", "ray://127.0.0.1:10001"]:
        monkeypatch.setenv("FEWSIGHT_RAY", address)
        with pytest.raises(FewsightError, match="Set it to auto, or to the HOST:PORT"):
            Echo(tmp_path).run([b"y"])


def test_one_worker_per_gpu_or_per_few_cores(capsys):
    mixed = [{}, {"CPU": 8}, {"CPU": 32, "GPU": 4}, {"CPU": 6, "GPU": 1}]
    assert plan_pool(mixed, "bf16") == Pool(workers=5, cpus=6, gpus=1)
    assert plan_pool(mixed, "int8") == Pool(workers=11, cpus=4, gpus=0)
    assert "Set the precision to bf16" in capsys.readouterr().err
    assert plan_pool([{"CPU": 2}, {"CPU": 5}], "fp32") == Pool(workers=3, cpus=2, gpus=0)
    with pytest.raises(FewsightError, match="has no CPUs"):
        plan_pool([{"memory": 1}], "fp32")
