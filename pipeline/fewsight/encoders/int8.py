"""Rewrite a network's linear layers so that a runtime multiplies them in int8.

A few channels of a vision transformer have spikes that would take up the whole range of int8. So a
layer's input and its weights are rotated by the same Hadamard matrix, which spreads the spikes and
leaves their product as it is.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from fewsight.machine import has_int8

_GROUP = 32  # channels that are rotated together
_ROTATION = reduce(torch.kron, [torch.tensor([[1.0, 1], [1, -1]])] * 5) / _GROUP**0.5
_FEWEST_TOKENS = 16  # of an image: a layer that sees fewer costs too little to matter


@contextmanager
def in_int8(module: nn.Module, run: Callable[[Tensor], object], pixels: Tensor) -> Iterator[None]:
    """`run` puts `pixels` through the module, to show the range of each layer's input."""
    originals = {name: x for name, x in module.named_modules() if isinstance(x, nn.Linear)}
    try:
        _quantise(module, run, pixels)
        yield
    finally:
        for name, layer in originals.items():
            module.set_submodule(name, layer)


@torch.no_grad()
def _quantise(module: nn.Module, run: Callable[[Tensor], object], pixels: Tensor) -> None:
    for seen, names in _inputs(module, run, pixels):
        layers = [module.get_submodule(name) for name in names]
        weights = torch.cat([layer.weight for layer in layers])  # type: ignore[misc]
        # Layers that widen read a normalised input, whose range hardly depends on the image.
        widens = len(weights) > weights.shape[1]
        quantiser = _FixedRange(seen, weights) if widens else _OwnRange()
        for name, layer in zip(names, layers, strict=True):
            assert isinstance(layer, nn.Linear)
            module.set_submodule(name, _Linear(layer, quantiser, seen.mean(0)))


class _FixedRange(nn.Module):
    """One range for all tokens, which a runtime folds into the steps before and after."""

    def __init__(self, seen: Tensor, weights: Tensor) -> None:
        super().__init__()
        spread, pull = seen.std(0), weights.norm(dim=0)
        # Input and weights share the loud channels between them (Xiao et al., SmoothQuant).
        scales = (_floored(spread) / _floored(pull)).sqrt()
        self.centre = nn.Buffer(seen.mean(0))
        self.scales = nn.Buffer(scales * _rotated((seen - self.centre) / scales).abs().max() / 127)

    def forward(self, x: Tensor) -> tuple[Tensor, None]:
        return _rounded(_rotated(x * (1 / self.scales) - self.centre / self.scales)), None


class _OwnRange(nn.Module):
    """A range for each token, as a few tokens are hundreds of times as large as the others."""

    centre, scales = 0.0, 1.0

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = _rotated(x)
        peak = torch.maximum(x.amax(-1, keepdim=True), -x.amin(-1, keepdim=True))
        step = peak.clamp_min(1e-6) / 127
        return _rounded(x * (1 / step)), step


class _Linear(nn.Module):
    def __init__(self, layer: nn.Linear, quantiser: _FixedRange | _OwnRange, mean: Tensor) -> None:
        super().__init__()
        self.quantiser = quantiser  # shared by layers with one input, so it is computed once
        weights = _rotated(layer.weight * quantiser.scales)
        # Without VNNI, a CPU adds pairs of products in 16 bits, which full weights would overflow.
        most = 127 if has_int8(weights.device) else 63
        self.steps = nn.Buffer(weights.abs().amax(1, keepdim=True).clamp_min(1e-12) / most)
        self.rows = nn.Buffer((weights / self.steps).round().to(torch.int8))
        # The bias takes up what rounding the weights does to the mean input.
        moved = _rotated((mean - quantiser.centre) / quantiser.scales)
        self.bias = nn.Buffer(layer(mean) - (self.rows * self.steps) @ moved)

    def forward(self, x: Tensor) -> Tensor:
        x, step = self.quantiser(x)
        y = linear(x, self.rows.float() * self.steps)
        return (y if step is None else y * step) + self.bias


def _inputs(
    module: nn.Module, run: Callable[[Tensor], object], pixels: Tensor
) -> Sequence[tuple[Tensor, list[str]]]:
    """Each input of linear layers, as (tokens, channels), with the names of those that read it."""
    seen: dict[str, Tensor] = {}
    hooks = [
        layer.register_forward_pre_hook(lambda _, x, name=name: seen.__setitem__(name, x[0]))
        for name, layer in module.named_modules()
        if isinstance(layer, nn.Linear) and layer.in_features % _GROUP == 0
    ]
    run(pixels)
    for hook in hooks:
        hook.remove()
    readers = defaultdict(list)
    for name, x in seen.items():
        if x[..., 0].numel() >= _FEWEST_TOKENS * len(pixels):
            readers[id(x)].append(name)
    return [(seen[names[0]].flatten(0, -2), names) for names in readers.values()]


def _rotated(x: Tensor) -> Tensor:
    return linear(x.reshape(-1, _GROUP), _ROTATION).view(x.shape)


def _rounded(x: Tensor) -> Tensor:
    return torch.fake_quantize_per_tensor_affine(x, 1.0, 0, -128, 127)


def _floored(sizes: Tensor) -> Tensor:
    """A channel that is quiet in these images may not be in others."""
    return sizes.clamp_min(sizes.median() / 2 + 1e-12)
