"""GPUs that fail, as torch reports them, and the GPU benchmark at the size of a toy."""

import json
import sys

import numpy as np
import pytest
import torch

from benchmarks.gpu import cifar
from fewsight import machine
from fewsight.encoders.precision import nearest_precision, resolve_precision
from fewsight.errors import FewsightError
from fewsight.project.presets import descriptions, read_preset
from tests import synthetic
from tests.projects import ROOT, command

CPU, CUDA = torch.device("cpu"), torch.device("cuda")


@pytest.fixture
def broken_gpu(monkeypatch):
    """A GPU that is counted and can allocate, but whose kernels fail with a given message."""

    def install(message):
        class Allocated:
            def __matmul__(self, other):
                raise RuntimeError(message)

        monkeypatch.delenv("FEWSIGHT_DEVICE")
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch, "ones", lambda *_, device: Allocated())

    machine._working_device.cache_clear()
    yield install
    machine._working_device.cache_clear()


@pytest.mark.parametrize("cause", ["no kernel image is available", "The NVIDIA driver is too old"])
def test_an_unusable_gpu_is_named_with_its_remedy(broken_gpu, cause, monkeypatch, capsys):
    broken_gpu(f"{cause}\nA long hint")
    assert machine.find_device() == machine.find_device() == CPU
    (said,) = capsys.readouterr().err.splitlines()
    assert cause in said
    assert "CUDA 12.6" in said
    monkeypatch.setenv("FEWSIGHT_DEVICE", "cuda")
    with pytest.raises(FewsightError, match=f"{cause}.*CUDA 12.6.*FEWSIGHT_DEVICE"):
        machine.find_device()


def test_a_gpu_gets_no_kernel_that_needs_a_compiler(broken_gpu):
    native = pytest.importorskip("torch.backends.python_native")
    broken_gpu("anything")
    machine.find_device()
    assert not native.triton.enabled


def test_a_gpu_without_bf16_uses_fp16(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: False)
    assert resolve_precision("auto", CUDA, "facebook/dinov2-small") == "fp16"
    found = [nearest_precision(made, CUDA) for made in ("bf16", "int8", "fp16", "fp32")]
    assert found == ["auto", "auto", "fp16", "fp32"]
    assert nearest_precision("fp16", CPU) == "auto"


def test_no_paper_preset_runs_in_int8(monkeypatch):
    monkeypatch.setattr("fewsight.encoders.precision.has_int8", lambda device: True)
    assert resolve_precision("auto", CPU, "facebook/dinov2-small") == "int8"
    for name in (name for name in descriptions() if name.startswith("pmce-")):
        preset = read_preset(name)
        for block in (preset["caption"], preset["features"]["main"]):
            assert resolve_precision(block.get("precision", "auto"), CPU, block["model"]) != "int8"


def test_the_mosaic_keeps_each_image_in_its_place():
    pixels = synthetic.pool(classes=30).views["pixels"].numpy()
    back = cifar.from_mosaic(cifar.to_mosaic(pixels))[: len(pixels)]
    assert np.abs(back.astype(int) - pixels).max() <= 4


def test_the_gpu_benchmark_resumes_and_needs_no_hub_dvc_or_open_clip(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "empty"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    script = "import runpy, sys; sys.modules.update(dvc=None, open_clip=None); "
    script += "runpy.run_module('benchmarks.gpu', run_name='__main__')"
    words = [sys.executable, "-c", script, "--toy", "--folder", tmp_path]
    first = command(*words, "--seconds", 4, cwd=ROOT).stdout.splitlines()
    assert first[-1].startswith("Stopped in")
    second = command(*words, cwd=ROOT).stdout.splitlines()
    parts = [line.split()[0] for line in first[:-1] + second[:-2]]
    checks, steps = ["methods", "encoders", "trainers"], ["blip", "cose_step", "baseline_steps"]
    trainings = ["cose", "cose_control", "cose_paper", "resnet12", *synthetic.FROM_PIXELS]
    assert parts == [*checks, *steps, *trainings]
    results = json.loads(second[-1])
    assert results["trainers"]["cose"]["repeats"]
    assert 0 <= results["resnet12"]["fusion"]["5way_1shot"]["accuracy"] <= 100
