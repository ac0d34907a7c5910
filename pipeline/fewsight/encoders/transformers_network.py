"""Load a transformers backbone, and learn from its processor how to feed it."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from fewsight.artifacts import read_json
from fewsight.encoders.hub import load_whole
from fewsight.encoders.loading import silence_transformers
from fewsight.encoders.network import Network


def has_unusual_processor(folder: Path) -> bool:
    """Whether it does more to a pixel than its `image_mean` and `image_std` say."""
    file = folder / "preprocessor_config.json"
    own = read_json(file) if file.is_file() else {}
    kind = own.get("image_processor_type") or own.get("feature_extractor_type") or ""
    scale = own.get("rescale_factor", 1 / 255) if own.get("do_rescale", True) else 1
    return kind.startswith(("MobileViT", "EfficientNet")) or abs(255 * scale - 1) > 0.01


@silence_transformers()
def load_transformers(folder: Path, *, as_processor: bool) -> Network:
    """Without `as_processor`, pixels are only normalised by `image_mean` and `image_std`."""
    from transformers import AutoImageProcessor, AutoModel

    # A classifier's checkpoint, such as ViT's, has no pooler: its class token is the embedding.
    model, has_pooler = load_whole(AutoModel, folder, optional="pooler.")
    if hasattr(model.config, "mask_ratio"):
        model.config.mask_ratio = 0.0  # a masked autoencoder would drop patches at random
    own = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    forward = getattr(model, "get_image_features", model)
    has_token = any("cls_token" in name for name, _ in model.named_parameters())

    def embedding(output: Any) -> Tensor:
        if has_pooler and output.get("pooler_output") is not None:
            return output.pooler_output.flatten(1)
        last = output.last_hidden_state  # a map of channels, or tokens
        return last.mean((2, 3)) if last.ndim == 4 else last[:, 0] if has_token else last.mean(1)

    def run(pixels: Tensor, **options: bool) -> Any:
        return forward(**_inputs(model, own, pixels), **options)

    def with_blocks(pixels: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        output = run(pixels, output_hidden_states=True)
        states = output.get("reshaped_hidden_states") or output.get("hidden_states") or ()
        return embedding(output), states[1:] or [output.last_hidden_state]  # without the stem

    unusual = as_processor and has_unusual_processor(folder)
    mean, std, bgr = _measure(own) if unusual else _stated(own)
    return Network(
        model,
        lambda pixels: embedding(run(pixels)),
        with_blocks,
        _size(own),
        mean,
        std,
        int(own.resample),
        bgr,
        lambda pixels: run(pixels).last_hidden_state,
    )


def _is_naflex(processor: Any) -> bool:
    """SigLIP 2's NaFlex models take a list of patches, in place of an image."""
    return "spatial_shapes" in processor.model_input_names


def _size(processor: Any) -> tuple[int, int]:
    if _is_naflex(processor):
        return (math.isqrt(processor.max_num_patches) * processor.patch_size,) * 2
    sizes = processor.crop_size if processor.do_center_crop else processor.size
    height, width = (sizes.get(side) or sizes["shortest_edge"] for side in ("height", "width"))
    return height, width


def _inputs(model: Any, processor: Any, pixels: Tensor) -> dict[str, Tensor]:
    if hasattr(model.config, "mask_ratio"):  # it sorts the patches by this, or else shuffles them
        places = torch.arange(model.embeddings.patch_embeddings.num_patches, device=pixels.device)
        return {"pixel_values": pixels, "noise": places.expand(len(pixels), -1)}
    if not _is_naflex(processor):
        return {"pixel_values": pixels}
    side = processor.patch_size
    grid = pixels.unfold(2, side, side).unfold(3, side, side).permute(0, 2, 3, 4, 5, 1)
    patches = grid.flatten(3).flatten(1, 2)
    return {
        "pixel_values": patches,
        "pixel_attention_mask": patches.new_ones(patches.shape[:2], dtype=torch.int32),
        "spatial_shapes": torch.tensor(grid.shape[1:3]).expand(len(pixels), 2),
    }


def _stated(processor: Any) -> tuple[Sequence[float], Sequence[float], bool]:
    if processor.do_normalize:
        return processor.image_mean, processor.image_std, False
    return [0.0], [1.0], False


def _measure(processor: Any) -> tuple[Sequence[float], Sequence[float], bool]:
    """The mean and deviation that its steps amount to, and whether it swaps red and blue."""
    plain = [Image.new("RGB", _size(processor), colour) for colour in ("black", "white", "red")]
    black, white, red = processor(plain, return_tensors="pt")["pixel_values"][:, :, 0, 0].double()
    std = 1 / (white - black)
    return (-black * std).tolist(), std.tolist(), bool(red[2] > black[2])
