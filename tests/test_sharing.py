"""Remotes and experiments."""

import json
import re

import boto3
import pytest
from moto.server import ThreadedMotoServer

from tests.projects import Project, command, use_hub


@pytest.fixture(params=["folder", "s3"])
def remote(request, tmp_path, monkeypatch):
    if request.param == "folder":
        yield {"url": str(tmp_path / "remote")}
        return
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "testing")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    boto3.client("s3", endpoint_url=endpoint).create_bucket(Bucket="team")
    yield {"url": "s3://team/fewsight", "endpointurl": endpoint}
    server.stop()


def test_a_colleague_pulls_and_changes_alpha_without_any_model(
    project, remote, tmp_path, monkeypatch
):
    with project.dvc() as repo, repo.config.edit() as config:
        config["remote"]["team"], config["core"]["remote"] = remote, "team"
    with project.dvc() as repo:
        assert repo.push(run_cache=True) > 30
    project.commit()

    command("git", "clone", project.root, tmp_path / "clone")
    clone = Project(tmp_path / "clone")
    use_hub(monkeypatch, tmp_path / "no-models")
    monkeypatch.setenv("FEWSIGHT_CACHE_DIR", str(tmp_path / "no-store"))
    with clone.dvc() as repo:
        repo.pull()
    assert clone.files() == project.files()
    assert clone.set(pmce={"alpha": 0}).repro() == {"plan", "evaluate/toy/pmce", "report"}
    assert clone.metrics["toy"]["pmce"] != project.metrics["toy"]["pmce"]


def test_experiments_and_metrics_diff(project):
    project.run("git", "config", "user.name", "tests")
    project.run("git", "config", "user.email", "tests@example.com")
    project.commit()
    accuracy = "toy.pmce.3way_1shot.accuracy"

    project.run("dvc", "exp", "run", "--queue", "--name", "queued", "-S", "pmce.alpha=0.1")
    project.run("dvc", "exp", "run", "--run-all")
    project.run("dvc", "exp", "run", "-S", "pmce.alpha=0")
    for revisions in ([], ["HEAD", "queued"]):
        changes = json.loads(project.run("dvc", "metrics", "diff", "--json", *revisions).stdout)
        assert changes["artifacts/metrics.json"][accuracy]["diff"] < 0
        assert all(key.startswith("toy.pmce.") for key in changes["artifacts/metrics.json"])

    table = project.run("fewsight", "compare", "queued", "HEAD", ".").stdout
    assert sorted(re.findall(r"pmce\.alpha=\S+", table)) == [
        f"pmce.alpha={alpha}" for alpha in ("0.0", "0.1", "auto")
    ]
    assert "dvc exp show" in project.run("fewsight", "compare", "absent", check=False).stderr
