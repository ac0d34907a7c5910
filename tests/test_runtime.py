"""Compiled graphs against torch, and what is kept of them."""

import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn.functional import cosine_similarity
from torch.testing import assert_close

from fewsight.cache.contents import describe
from fewsight.cache.prune import prune
from fewsight.encoders import runtime
from fewsight.encoders.architectures import build
from fewsight.encoders.backbone import Backbone
from fewsight.encoders.captioner import Captioner
from fewsight.encoders.int8 import in_int8
from fewsight.encoders.openvino import Graph
from fewsight.encoders.precision import float_type
from fewsight.encoders.store import Store
from fewsight.errors import FewsightError
from tests import tiny
from tests.encoding import ASKING, IMAGES, embed, feature_maps, inputs
from tests.faults import disk_full_at
from tests.projects import command
from tests.test_cli import PETS, all_right, fewsight, fit, predict
from tests.test_layers import layers

pytestmark = pytest.mark.usefixtures("models")


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    """Even tiny models are compiled. Gives how often that has happened."""
    calls, compile_ = [], Graph.compile
    monkeypatch.setattr(runtime, "SMALL_BYTES", 0)
    monkeypatch.setattr(Graph, "compile", lambda *a, **k: calls.append(1) or compile_(*a, **k))
    return calls


@pytest.fixture
def stock(monkeypatch, tmp_path):
    def run(work, *arguments, **options):
        with monkeypatch.context() as patch:
            patch.setenv("FEWSIGHT_STOCK", "1")
            patch.setenv("FEWSIGHT_CACHE_DIR", str(tmp_path / "stock"))
            return work(*arguments, **options)

    return run


@pytest.mark.parametrize("name", ["vit", "fine-dinov2", "resnet", "clip"])
def test_a_graph_equals_torch(name, stock, compiled, capsys):
    model = f"tiny/{name}"
    assert_close(embed(model, layers=True), stock(embed, model), atol=1e-4, rtol=0)
    assert_close(layers(model), stock(layers, model), atol=0.01, rtol=0.002)
    assert len(compiled) == 1
    assert "torch" not in capsys.readouterr().err


def test_maps_checkpoints_and_augmented_views(stock, tmp_path, capsys):
    save_file(build("resnet12", 32, [4, 8, 8, 12]).state_dict(), file := tmp_path / "a.safetensors")
    options = {"checkpoint": {"architecture": "resnet12", "size": 32}}
    for work, own in [(feature_maps, options), (embed, options | {"view": 1})]:
        assert_close(work(file, **own), stock(work, file, **own), atol=1e-3, rtol=1e-3)
    assert "torch" not in capsys.readouterr().err


@pytest.mark.parametrize(("precision", "least"), [("bf16", 0.999), ("int8", 0.99)])
def test_lower_precisions_stay_close_and_ignore_the_batch(precision, least, stock, store):
    low = embed("tiny/fine-dinov2", precision=precision)
    assert cosine_similarity(low, stock(embed, "tiny/fine-dinov2")).min() > least
    for segment in store.rglob("*.parquet"):
        segment.unlink()
    assert torch.equal(embed("tiny/fine-dinov2", IMAGES[3:4], precision=precision), low[3:4])


@torch.no_grad()
def test_int8_survives_spikes_that_calibration_never_saw():
    torch.manual_seed(0)
    layer = torch.nn.Sequential(torch.nn.Linear(128, 32))
    x = torch.randn(2, 50, 128)
    x[1, 0, 5], x[1, :, 7] = 1000, 30
    expected = layer(x)
    with in_int8(layer, layer, x[:1]):
        assert all(x.numel() <= 32 for x in layer.state_dict().values() if x.is_floating_point())
        assert cosine_similarity(layer(x), expected, dim=2).min() > 0.999
    assert torch.equal(layer(x), expected)


def test_two_threads_each_get_their_own_embeddings():
    loaded = Backbone("tiny/vit", precision="fp32").loaded
    batches = [[loaded.preprocess(tiny.encoded(image))] for image in IMAGES] * 5
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(loaded.forward, batches)) == list(map(loaded.forward, batches))


@pytest.mark.parametrize("model", ["tiny/blip", "tiny/smolvlm"])
def test_captions_from_a_graph_equal_stock_generate(model, stock, compiled, capsys):
    def caption():
        return Captioner(model, **ASKING, size=48).caption(*inputs())

    assert caption() == stock(caption)
    assert compiled
    assert "torch" not in capsys.readouterr().err


def test_a_graph_is_kept_rebuilt_if_damaged_and_pruned(compiled, store):
    first = embed("tiny/vit", IMAGES[:2])
    embed("tiny/vit", IMAGES[2:4], crop=0.9)
    assert len(compiled) == 1
    (file,) = (store / "graphs").iterdir()
    file.write_bytes(file.read_bytes()[:-50] + bytes([255] * 50))
    assert np.isfinite(embed("tiny/vit", IMAGES[4:6]).numpy()).all()
    assert len(compiled) == 2
    assert "compiled models" in describe()
    prune(None, 0)
    assert not file.exists()
    assert torch.equal(embed("tiny/vit", IMAGES[:2]), first)


@pytest.mark.parametrize("fault", ["refused", "wrong"])
def test_a_model_that_can_not_be_compiled_runs_on_torch_and_says_so_once(
    fault, monkeypatch, stock, capsys
):
    def compile_(*_, **__):
        if fault == "refused":
            raise RuntimeError("no such operation")
        return lambda pixels: [torch.ones(1, 32)]

    monkeypatch.setattr(Graph, "compile", compile_)
    found = torch.cat([embed("tiny/vit", IMAGES[:5]), embed("tiny/vit", IMAGES[5:])])
    assert_close(found, stock(embed, "tiny/vit"), atol=1e-5, rtol=0)
    assert capsys.readouterr().err.count("runs on torch") == 1


@pytest.fixture(params=[RuntimeError, MemoryError])  # a recorded refusal, and a transient fault
def int8_fails(request, monkeypatch):
    def raise_error(*_):
        raise request.param("no int8")

    monkeypatch.setattr(runtime, "in_int8", raise_error)


@pytest.mark.parametrize(
    "create_encoder",
    [
        lambda precision: Backbone("tiny/vit", precision=precision),
        lambda precision: Captioner("tiny/blip", **ASKING | {"precision": precision}),
    ],
)
def test_the_float_fallback_of_int8_is_stored_under_the_float_config(
    create_encoder, int8_fails, store, encoded_rows, capsys
):
    expected = create_encoder(float_type(torch.device("cpu")))
    for _ in range(2):
        encoder = create_encoder("int8")
        config = encoder.config  # as a stage may hold it before any row exists
        assert list(encoder.rows(*inputs())) == list(expected.rows(*inputs()))
        assert config == expected.config
    assert encoded_rows.total() == len(IMAGES)
    assert list((store / "store").iterdir()) == [expected.store.folder]
    assert f"runs in {expected.precision}, as it can't be compiled" in capsys.readouterr().err


def test_a_model_file_records_the_float_fallback(int8_fails, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fewsight.encoders.precision.SAFE_IN_INT8", {"tiny/dinov2"})
    monkeypatch.setattr("fewsight.encoders.precision.has_int8", lambda device: True)
    fit(PETS)
    assert b"int8" not in Path("m").read_bytes()
    assert all_right(predict("new"))


def test_an_int8_graph_that_fails_after_its_config_is_in_use_stores_nothing(int8_fails, store):
    backbone = Backbone("tiny/vit", precision="int8")
    backbone.store = Store(backbone.config)
    with pytest.raises(FewsightError, match="can't be compiled in int8"):
        backbone.rows(*inputs())
    assert not list(store.rglob("*.parquet"))


def test_a_graph_is_used_if_the_disk_is_full(stock, capsys):
    with disk_full_at(2000):
        found = embed("tiny/vit")
    assert_close(found, stock(embed, "tiny/vit"), atol=1e-4, rtol=0)
    assert "Can't keep the compiled model" in (said := capsys.readouterr().err)
    assert "torch" not in said


def test_a_compiled_captioner_releases_the_weights_that_it_compiled(monkeypatch):
    modules, compile_ = [], runtime._compile

    def record_module(module, *arguments, **options):
        modules.append(weakref.ref(module))
        return compile_(module, *arguments, **options)

    monkeypatch.setattr(runtime, "_compile", record_module)
    captioner = Captioner("tiny/blip", **ASKING)
    assert len(captioner.caption(*inputs())) == len(IMAGES)
    assert [module() for module in modules] == [None]


def test_an_approximation_is_kept_apart_and_recorded(monkeypatch, tmp_path, encoded_rows):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fewsight.encoders.precision.SAFE_IN_INT8", {"tiny/dinov2"})
    monkeypatch.setattr("fewsight.encoders.precision.has_int8", lambda device: True)
    fit(PETS)
    assert Path("m").read_bytes().count(b"int8") == 1
    assert all_right(predict("new"))
    encoded_rows.clear()
    monkeypatch.setattr("fewsight.encoders.precision.has_int8", lambda device: False)
    assert all_right(predict("new"))
    assert encoded_rows["features"] == 6
    assert Backbone("tiny/dinov2").precision != "int8"


WATCHED = """
import sys
from fewsight.cli import main
from fewsight.encoders import runtime
runtime.SMALL_BYTES = 0
def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "os.fork"):
        print("network", event, file=sys.stderr)
sys.addaudithook(watch)
try:
    main()
finally:
    print("imported:", *{name.partition(".")[0] for name in sys.modules}, file=sys.stderr)
"""


def test_cached_models_open_no_connection_and_a_graph_needs_no_library(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("HF_HUB_OFFLINE", "CI"):  # either would hide a request
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    home.mkdir()
    tiny.write_folders(Path("train"), PETS)
    tiny.write_folders(Path("new"), {"cat": 1}, first=9)
    models = ["--backbone", "tiny/fine-dinov2", "--clip", "tiny/clip"]
    for words in (["fit", "train", "-o", "m", *models], ["predict", "m", "new"]):
        said = command(sys.executable, "-c", WATCHED, *words).stderr.split()
        assert "compiled" not in said, " ".join(said[:80])
        assert "openvino" in said
        assert not {"network", "openvino_telemetry"} & set(said)
    assert not {"transformers", "open_clip", "timm"} & set(said)
    assert not (home / "intel").exists()  # where OpenVINO keeps its consent and its id


def test_download_readies_a_model_file(monkeypatch, tmp_path, compiled):
    monkeypatch.chdir(tmp_path)
    fit(PETS)
    monkeypatch.setenv("FEWSIGHT_CACHE_DIR", str(tmp_path / "elsewhere"))
    fewsight("download", "m")
    assert len(compiled) == 4
    assert all_right(predict("new"))
    assert len(compiled) == 4
