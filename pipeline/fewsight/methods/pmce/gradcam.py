"""PMCE's Fig. 4: where a backbone looks when an image matches its class, with captions or not."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from fewsight.artifacts import Meta, Weights, write_arrays
from fewsight.data.images import pixels
from fewsight.encoders.hub import snapshot
from fewsight.encoders.network import Network
from fewsight.encoders.networks import load_network
from fewsight.errors import FewsightError
from fewsight.inputs.artifacts import Loader
from fewsight.methods.base import Pool
from fewsight.methods.pmce.method import Pmce

SUPPORTS = 5
OTHERS = 100


def write_maps(path: Path, inputs: Loader, dataset: str, backbone: Meta, count: int) -> None:
    """Maps of `count` novel images, spread evenly over the classes."""
    found = snapshot(backbone["model"], backbone["revision"], "features.main.model")
    network = load_network(found.folder, backbone["checkpoint"])
    network.module.to(inputs.device)
    learned, pool = Pmce().learn(inputs.source()), inputs.pool(dataset, "novel")
    data = inputs.dataset(dataset)
    novel = data.split("novel")
    rows = np.unique(np.linspace(0, len(novel.ids) - 1, count, dtype=int))
    maps = [
        class_maps(network, learned, pool, row, pixels(file, network.size, backbone["crop"]))
        for row, file in zip(rows, data.files(novel.rows[rows]), strict=True)
    ]
    arrays = {kind: np.stack([both[kind] for both in maps]) for kind in maps[0]}
    write_arrays(path, arrays | {"ids": np.array(novel.ids)[rows]}, {"crop": backbone["crop"]})


def class_maps(
    network: Network, learned: Weights, pool: Pool, row: int, array: np.ndarray
) -> dict[str, np.ndarray]:
    """Maps for the image at `row`: what draws it to its class's prototype, not to the others."""
    same = pool.labels == pool.labels[row]
    mates, others = same.nonzero()[:, 0], (~same).nonzero()[:, 0]
    own, rest = (
        Pmce().embed(learned, pool.take(rows))
        for rows in (mates[mates != row][:SUPPORTS], others[:: 1 + len(others) // OTHERS])
    )

    def match(view: str) -> Callable[[Tensor], Tensor]:
        # Straight through Tukey's square root, whose steep slope near 0 would drown the map.
        return lambda features: features @ (own[view].mean(0) - rest[view].mean(0))

    image = torch.tensor(array[None], dtype=torch.float32, device=pool.labels.device)
    views = {"plain": "main", "enhanced": "enhanced"}
    return {kind: gradcam(network, image, match(view)) for kind, view in views.items()}


def gradcam(network: Network, image: Tensor, score: Callable[[Tensor], Tensor]) -> np.ndarray:
    """Selvaraju et al. (2017), at the last normalisation layer whose positions reach the score."""
    outputs: list[tuple[Tensor, bool]] = []

    def keep(layer: nn.Module, _: object, output: Tensor) -> Tensor:
        channels_last = (
            isinstance(layer, nn.LayerNorm) and output.shape[-1] == layer.normalized_shape[0]
        )
        outputs.append((output, channels_last))
        return output.clone()  # the next layer may work in place

    layers = [m for m in network.module.modules() if isinstance(m, nn.LayerNorm | nn.BatchNorm2d)]
    hooks = [layer.register_forward_hook(keep) for layer in layers]
    try:
        value = score(network.embed(image.clone().requires_grad_())).sum()
    finally:
        for hook in hooks:
            hook.remove()
    for output, channels_last in reversed(outputs):
        (gradient,) = torch.autograd.grad(value, output, retain_graph=True, materialize_grads=True)
        active, slope = (
            x.flatten(0, -2) if channels_last else x[0].flatten(1).T for x in (output, gradient)
        )
        side = math.isqrt(len(active))  # class and register tokens come first
        active, slope = active[-(side**2) :].detach(), slope[-(side**2) :]
        if side > 1 and slope.any():
            heat = (active @ slope.mean(0)).relu().view(side, side)
            return (heat / heat.max().clamp_min(1e-12)).cpu().numpy()
    raise FewsightError(
        "Grad-CAM found no map of positions in this backbone. Set gradcam.images to 0."
    )
