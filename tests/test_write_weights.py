"""`write_weights` streams the file that safetensors would build in memory."""

import sys

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save

from fewsight.artifacts import write_weights
from tests.projects import command

MEMORY_PROGRAM = """
import re, sys, safetensors.torch, torch
from pathlib import Path
from fewsight.artifacts import write_weights
def get_peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
tensor = torch.ones(10**8, dtype=torch.uint8)
before = get_peak()
write_weights(Path(sys.argv[1]), {"tensor": tensor})
print(get_peak() - before)
"""


def test_the_bytes_equal_those_of_safetensors(tmp_path):
    matrix = torch.arange(12.0).view(3, 4)
    tensors = {"z": matrix, "view": matrix[1:], "transposed": matrix.T, "empty": matrix[:0]}
    tensors |= {"é\n": matrix.bfloat16(), "a": matrix > 3, "scalar": torch.tensor(7)}
    write_weights(path := tmp_path / "weights", tensors | {"text": 'é "\n'})
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    copies = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
    assert path.read_bytes() == save(copies, metadata)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_tensor_is_not_copied(tmp_path):
    assert int(command(sys.executable, "-c", MEMORY_PROGRAM, tmp_path / "weights").stdout) < 5e7
