"""A trained network as weights that carry what is needed to build it again."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from fewsight.artifacts import Weights

_PREFIX = "network."


def pack(network: nn.Module, arguments: dict[str, Any]) -> Weights:
    """`arguments` are those of the network's constructor."""
    state = {_PREFIX + name: tensor for name, tensor in network.state_dict().items()}
    return state | {"arguments": arguments}


def unpack[Net: nn.Module](kind: Callable[..., Net], weights: Weights) -> Net:
    """The network in eval mode, on the weights' own memory and device."""
    with torch.device("meta"):
        network = kind(**weights["arguments"])
    state = {k.removeprefix(_PREFIX): v for k, v in weights.items() if k.startswith(_PREFIX)}
    network.load_state_dict(state, assign=True)
    return network.eval().requires_grad_(False)
