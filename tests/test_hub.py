"""Models from a stand-in for the hub, and from caches that other programs filled in part."""

import hashlib
import json
import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlsplit

import pytest
from huggingface_hub import constants, hf_api, hf_hub_download

from fewsight.encoders.hub import announce_downloads, snapshot, snapshot_for_offline
from fewsight.encoders.networks import load_network
from fewsight.encoders.text import TextEncoder
from fewsight.errors import FewsightError

COMMIT = "c0" * 20
TIMM = {"config.json": '{"pretrained_cfg": {}}', "model.safetensors": "weights"}
OPEN_CLIP = {
    "open_clip_config.json": '{"hf_tokenizer_name": "own"}',
    "open_clip_model.safetensors": "clip weights",
    "tokenizer_config.json": "{}",
}
CAPTIONER = {
    "config.json": '{"model_type": "blip", "architectures": ["BlipForConditionalGeneration"]}',
    "preprocessor_config.json": "{}",
    "tokenizer_config.json": "{}",
    "model.safetensors.index.json": '{"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}',
    "1.safetensors": "first",
    "2.safetensors": "second",
}
REPOSITORIES = {
    "own/clip": TIMM | OPEN_CLIP,
    "own/towers": TIMM | OPEN_CLIP,
    "own/resnet": TIMM,
    "own/clip-tower": TIMM,
    "own/old": {"config.json": TIMM["config.json"], "pytorch_model.bin": "old weights"},
    "own/captioner": CAPTIONER,
    "own/gated": TIMM,
    "own/bert-clip": OPEN_CLIP
    | {"open_clip_config.json": '{"model_cfg": {"text_cfg": {"hf_model_name": "own/resnet"}}}'},
    "own/empty": {"config.json": "{}"},
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.agents.add(self.headers["User-Agent"])
        parts = urlsplit(self.path).path.removeprefix("/api/models").strip("/").split("/")
        name, (action, revision, file) = "/".join(parts[:2]), [*parts[2:], "", "", ""][:3]
        files = REPOSITORIES.get(name)
        if self.server.failure:
            self.refuse(*self.server.failure)
        elif files is None:
            self.refuse(401, "RepoNotFound", "Repository not found")
        elif revision not in ("main", COMMIT):
            self.refuse(404, "RevisionNotFound", f"Invalid rev id: {revision}")
        elif action == "revision":
            self.reply(json.dumps({"id": name, "sha": COMMIT, "siblings": listed(files)}))
        elif action == "tree":
            self.reply(json.dumps(listed(files)))
        elif name == "own/gated":
            self.refuse(403, "GatedRepo", "You are not in the authorized list")
        else:
            self.reply(files[file])

    do_HEAD = do_GET

    def refuse(self, status, code, message):
        self.reply("", status, {"X-Error-Code": code, "X-Error-Message": message})

    def reply(self, text, status=200, headers=None):
        self.send_response(status)
        usual = {"Content-Length": len(text), "ETag": oid(text), "X-Repo-Commit": COMMIT}
        for key, value in (usual | (headers or {})).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def oid(text):
    return hashlib.sha1(text.encode()).hexdigest()


def listed(files):
    return [
        {"type": "file", "path": name, "rfilename": name, "size": len(text), "oid": oid(text)}
        for name, text in files.items()
    ]


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, server.agents, server.failure = [], set(), None
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(hf_api.api, "endpoint", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def fetch(model, files):
    """File by file, as timm, transformers and open_clip do."""
    for file in files:
        hf_hub_download(model.removeprefix("hf-hub:"), file)


def files_of(model, revision="main"):
    found = snapshot(model, revision, "text.model")
    assert found.revision == COMMIT
    return {path.name for path in found.folder.iterdir()}


@pytest.mark.parametrize(
    ("model", "revision", "message"),
    [
        ("own/gated", "main", "not in the authorized list.*Ask for access"),
        ("own/gated", COMMIT, "not in the authorized list.*Ask for access"),
        ("own/mistyped", "main", "Repository not found.*Check the name"),
        ("own/mistyped", COMMIT, "Repository not found.*Check the name"),
        ("own/resnet", "mian", "Invalid rev id: mian.*Correct the revision"),
        ("own/resnet", "0" * 40, "Invalid rev id: 0.*Correct the revision"),
        ("own/empty", "main", "no safetensors or PyTorch weights"),
        ("./no/such/folder", "main", "not a folder or a file.*Check the name"),
    ],
)
def test_the_hubs_reason_is_passed_on(server, model, revision, message):
    for _ in range(2):  # the first try may leave part of a copy
        with pytest.raises(FewsightError, match=f"(?i){message}.*change text.model") as caught:
            files_of(model, revision)
        assert "network" not in str(caught.value)


PARTS = [
    ("own/clip", TIMM),
    ("hf-hub:own/towers", TIMM),
    ("own/clip", ["model.safetensors"]),
    ("own/clip", ["open_clip_config.json"]),
    ("own/clip", [*TIMM, "open_clip_config.json", "tokenizer_config.json"]),
    ("own/clip", ["open_clip_config.json", "open_clip_model.safetensors"]),
    *[
        ("own/captioner", set(CAPTIONER) - {file})
        for file in ("preprocessor_config.json", "tokenizer_config.json", "2.safetensors")
    ],
]


@pytest.mark.parametrize("revision", ["main", COMMIT])
@pytest.mark.parametrize(("model", "files"), PARTS)
def test_part_of_a_copy_is_named_offline_and_completed_online(
    server, monkeypatch, model, files, revision
):
    fetch(model, files)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(FewsightError, match=r"lacks .* only part of it.*Unset HF_HUB_OFFLINE"):
        files_of(model, revision)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    assert files_of(model, revision) == set(REPOSITORIES[model.removeprefix("hf-hub:")])


def test_part_of_a_copy_does_not_hide_the_hubs_reason(server):
    fetch("own/clip", TIMM)
    server.failure = (401, "", "The token has expired")
    with pytest.raises(FewsightError, match=r"lacks open_clip_config\.json.*token has expired"):
        files_of("own/clip", COMMIT)


def test_a_text_towers_own_repository_is_fetched_without_its_weights(server, tmp_path):
    snapshot_for_offline("hf-hub:own/bert-clip", "main", "text.model")
    assert hf_hub_download("own/resnet", "config.json", local_files_only=True)
    assert not list(tmp_path.glob("models--own--resnet/**/*.safetensors"))


def test_what_will_be_downloaded_is_said_first(server, capsys):
    blocks = [{"model": f"own/{name}", "revision": "main"} for name in ("resnet", "old", "typo")]
    files_of("own/old")
    capsys.readouterr()  # its progress bar
    announce_downloads(blocks)
    assert capsys.readouterr().err == "This downloads 0.0 GB of models, once: own/resnet (0.0).\n"
    files_of("own/resnet")
    capsys.readouterr()
    server.requests.clear()
    announce_downloads(blocks[:2])
    assert not server.requests
    assert not capsys.readouterr().err


def test_an_interrupted_download_is_completed(server):
    folder = snapshot("own/clip", COMMIT, "text.model").folder
    (folder / "open_clip_model.safetensors").unlink()
    assert files_of("own/clip", COMMIT) == set(REPOSITORIES["own/clip"])


@pytest.mark.parametrize("revision", ["main", COMMIT])
@pytest.mark.parametrize("model", ["own/clip", "own/clip-tower", "own/old", "own/captioner"])
def test_a_downloaded_model_makes_no_request(server, model, revision):
    assert files_of(model, revision) == set(REPOSITORIES[model])
    server.requests.clear()
    assert files_of(model, revision) == set(REPOSITORIES[model])
    assert not server.requests


@pytest.mark.parametrize("revision", ["main", COMMIT])
@pytest.mark.parametrize(
    ("model", "files"),
    [("own/resnet", TIMM), ("hf-hub:own/clip", OPEN_CLIP), ("own/captioner", CAPTIONER)],
)
def test_a_whole_copy_from_another_program_makes_no_request(server, model, files, revision):
    fetch(model, files)
    server.requests.clear()
    assert files_of(model, revision) == set(files)
    assert not server.requests


@pytest.mark.parametrize("first", ["fewsight", "huggingface_hub.constants"])
def test_the_hub_gets_no_telemetry(server, tmp_path, first):
    environment = {name: x for name, x in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": constants.ENDPOINT, "HF_HOME": str(tmp_path)}
    code = f"import {first}, fewsight.encoders.hub as hub; hub.snapshot('own/resnet', 'main', '')"
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert all("own/resnet" in path for path in server.requests)
    assert server.agents
    assert not any("torch" in agent for agent in server.agents)


@pytest.fixture(params=["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
def huge_timeout(request, monkeypatch):
    monkeypatch.setattr(constants, request.param, 15_000_000_000)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    yield
    assert getattr(constants, request.param) == 15_000_000_000
    assert not constants.HF_HUB_DISABLE_TELEMETRY


def test_downloads_cap_a_huge_timeout(server, huge_timeout, capsys):
    announce_downloads([{"model": "own/clip", "revision": "main"}])
    assert "own/clip" in capsys.readouterr().err
    assert files_of("own/clip") == set(REPOSITORIES["own/clip"])
    assert snapshot_for_offline("hf-hub:own/bert-clip", "main", "text.model").revision == COMMIT


@pytest.mark.parametrize(
    "load_model", [load_network, lambda directory: TextEncoder(str(directory)).loaded]
)
def test_requests_of_model_libraries_cap_a_huge_timeout(
    server, huge_timeout, tmp_path, monkeypatch, load_model
):
    def create_model(*_, **__):
        fetch("own/resnet", ["config.json"])
        raise FewsightError("the config was downloaded")

    monkeypatch.setattr("open_clip.create_model", create_model)
    (tmp_path / "open_clip_config.json").write_text('{"model_cfg": {"embed_dim": 8}}')
    with pytest.raises(FewsightError, match="the config was downloaded"):
        load_model(tmp_path)
    assert not any("torch" in agent for agent in server.agents)
