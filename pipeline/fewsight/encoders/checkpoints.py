"""Load a backbone's checkpoint from another code base: completely, or not at all."""

import argparse
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from fewsight.encoders.architectures import build
from fewsight.errors import FewsightError

State = dict[str, Tensor]

_CONTAINERS = (
    "params",
    "state_dict",
    "model",
    "model_sd",
    "model_state_dict",
    "network",
    "net",
    "embedding",
)
_FIRST = {
    "conv4": "layer1.conv.weight",
    "resnet12": "layer1.conv1.weight",
    "swin_t": "patch_embed.proj.weight",
}
# A classifier, and what follows from the architecture.
_SPARE = re.compile(r"^\w*(fc|head|classifier|linear)\w*\.|relative_position_index|attn_mask")
# Training scripts save their options and scores beside the weights. None of these runs code.
_PLAIN: list[Any] = [
    argparse.Namespace,
    np.dtype,
    *(type(np.dtype(kind)) for kind in ("f4", "f8", "i8")),
    *((np.float64().__reduce__()[0], f"numpy.{at}.multiarray.scalar") for at in ("core", "_core")),
]


def load_checkpoint(path: Path, architecture: str, size: int) -> nn.Module:
    state = _backbone(_read(path), architecture)
    firsts = [state.get(_FIRST[architecture].replace("1", n, 1), torch.empty(1)) for n in "1234"]
    network = build(architecture, size, list(map(len, firsts)))  # a Swin-T has its own widths
    own = network.state_dict()
    # Older PyTorch kept no count of batches, which only training reads.
    state = {k: x for k, x in own.items() if k.endswith("num_batches_tracked")} | state
    faults = {
        "lacks": own.keys() - state.keys(),
        "has no place for": {k for k in state.keys() - own.keys() if not _SPARE.search(k)},
        "has another shape for": {k for k in own if k in state and own[k].shape != state[k].shape},
    }
    for fault, names in faults.items():
        if names:
            raise FewsightError(
                f"as a {architecture} at {size} pixels, it {fault} {len(names)} weights, "
                f"such as {min(names)}"
            )
    network.load_state_dict({name: state[name] for name in own})
    return network.eval()


def _read(path: Path) -> State:
    if path.suffix == ".safetensors":
        return load_file(path)
    try:
        with torch.serialization.safe_globals(_PLAIN):
            saved = torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise FewsightError(
            "it holds more than weights, and loading the rest could run code. "
            "Save its state dict alone: torch.save(model.state_dict(), path)"
        ) from None
    if not isinstance(saved, Mapping):
        raise FewsightError("it is not a state dict")
    state = next((saved[k] for k in _CONTAINERS if isinstance(saved.get(k), Mapping)), saved)
    return {name: x for name, x in state.items() if isinstance(x, Tensor)}


def _backbone(state: State, architecture: str) -> State:
    """The weights under the backbone's prefix, such as `module.encoder.`, by our names."""
    # Most ResNet-12s wrap each block in a sequence of one.
    state = {re.sub(r"\b(layer\d)\.0\.", r"\1.", name): x for name, x in state.items()}
    first = _FIRST[architecture]
    prefixes = sorted(name.removesuffix(first) for name in state if name.endswith(first))
    if not prefixes:
        raise FewsightError(f"it is not a {architecture}: it has no {first}")
    if len(prefixes) > 1:
        raise FewsightError(f"it holds several networks ({', '.join(prefixes)}). Save one alone")
    state = {k.removeprefix(prefixes[0]): x for k, x in state.items() if k.startswith(prefixes[0])}
    if "layers.0.downsample.reduction.weight" in state:
        # Swin's authors merge patches at the end of a stage; timm, at the start of the next.
        merge = re.compile(r"(?<=layers\.)\d(?=\.downsample)")
        state = {merge.sub(lambda n: str(int(n[0]) + 1), name): x for name, x in state.items()}
    return state
