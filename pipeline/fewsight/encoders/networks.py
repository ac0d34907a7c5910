"""Load an image network with its own input form: from a library's folder, or from bare weights."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor, nn

from fewsight.artifacts import Meta, read_json, read_weights
from fewsight.encoders.checkpoints import load_checkpoint
from fewsight.encoders.clip import load_clip
from fewsight.encoders.hub_cache import CLIP_CONFIG
from fewsight.encoders.loading import isolate_loading
from fewsight.encoders.network import Network
from fewsight.encoders.transformers_network import load_transformers
from fewsight.errors import FewsightError

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def plain_network(module: nn.Module, size: int, form: Meta | None = None) -> Network:
    """`form` may hold `mean` and `std`, in the order in which the channels go in, and `bgr`."""
    form = _IMAGENET | (form or {})
    network = _from_config(module, size, form | {"interpolation": "bicubic"})
    return replace(network, bgr=bool(form.get("bgr")))


@isolate_loading()
def load_network(
    folder: Path, checkpoint: Meta | None = None, *, as_processor: bool = True
) -> Network:
    """`folder` is a file of weights if, and only if, `checkpoint` says what they are."""
    own = folder / "weights.safetensors"
    if own.exists() and not (folder / "config.json").exists():  # from the `pretrain` stage
        folder, checkpoint = own, read_weights(own)["checkpoint"]
    if folder.is_file() != bool(checkpoint):
        raise FewsightError("`checkpoint` must be set for a file of weights, and only for one")
    if checkpoint:
        module = load_checkpoint(folder, checkpoint["architecture"], checkpoint["size"])
        return plain_network(module, checkpoint["size"], checkpoint)
    if (folder / CLIP_CONFIG).exists():
        return _open_clip(folder)
    if not (folder / "config.json").exists():
        raise FewsightError(f"it has neither config.json nor {CLIP_CONFIG}")
    if "model_type" in read_json(folder / "config.json"):
        return load_transformers(folder, as_processor=as_processor)
    return _timm(folder)


def _open_clip(folder: Path) -> Network:
    visual = load_clip(folder).visual
    return _from_config(visual, visual.preprocess_cfg["size"], visual.preprocess_cfg)


def _timm(folder: Path) -> Network:
    import timm

    # The head comes off afterwards: with num_classes=0, timm overlooks any missing weight.
    model: Any = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    model.reset_classifier(0)
    return _from_config(model, model.pretrained_cfg["input_size"][1:], model.pretrained_cfg)


def _from_config(module: nn.Module, size: Any, config: dict[str, Any]) -> Network:
    height, width = (size, size) if isinstance(size, int) else size
    resample = Image.Resampling[config["interpolation"].upper()]
    form = (height, width), config["mean"], config["std"], resample
    with_blocks, unpooled = partial(_with_blocks, module), partial(_unpooled, module)
    return Network(module, module, with_blocks, *form, unpooled=unpooled)


def _with_blocks(module: Any, pixels: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
    """Of one of our own networks, or of timm's or open_clip's."""
    if hasattr(module, "with_blocks"):
        return module.with_blocks(pixels)
    if not hasattr(getattr(module, "trunk", module), "forward_intermediates"):  # a few of timm's
        return module(pixels), [_unpooled(module, pixels)]
    found = module.forward_intermediates(pixels)
    if isinstance(found, dict):
        return found["image_features"], found["image_intermediates"]
    return module.forward_head(found[0]), found[1]


def _unpooled(module: Any, pixels: Tensor) -> Tensor:
    """The last feature map or tokens of a timm or open_clip network, or of our ResNet."""
    module = getattr(module, "trunk", module)  # open_clip's wrapper around a timm model
    if not hasattr(module, "forward_features"):
        found = module.forward_intermediates(
            pixels, indices=1, normalize_intermediates=True, intermediates_only=True
        )
        return found["image_intermediates"][-1]
    found = module.forward_features(pixels)
    if found.ndim == 3:
        return found[:, getattr(module, "num_prefix_tokens", 0) :]
    return found.permute(0, 3, 1, 2) if getattr(module, "output_fmt", "") == "NHWC" else found
