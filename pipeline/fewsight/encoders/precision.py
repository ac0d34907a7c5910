"""Run a frozen model's matrix products in the cheapest type that the hardware has natively."""

import torch
from torch import Tensor, nn

from fewsight.errors import FewsightError
from fewsight.machine import chosen_precision, has_bf16, has_int8, ray_address, wants_stock

HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}
# int8 is an approximation, so `auto` picks it only where docs/performance.md shows that it is safe.
SAFE_IN_INT8 = {
    "facebook/dinov2-small",
    "timm/ViT-B-16-SigLIP2",
    "Salesforce/blip-image-captioning-large",
}


def resolve_precision(precision: str, device: torch.device, model: str = "") -> str:
    """What `auto` means for this model on this device."""
    if precision == "auto":
        return "int8" if model in SAFE_IN_INT8 and _prefers_int8(device) else float_type(device)
    if precision == "int8" and device.type != "cpu":
        raise FewsightError("int8 is for a CPU. Set precision to auto.")
    return precision


def float_type(device: torch.device) -> str:
    """The precision of training, of text, and of any model that is not run in int8."""
    if chosen := chosen_precision():
        return chosen
    if has_bf16(device):
        return "bf16"
    return "fp16" if device.type == "cuda" else "fp32"


def without_int8(precision: str, device: torch.device) -> str:
    """The precision of what is no compiled image tower, as only those are ever in int8."""
    return float_type(device) if precision in ("auto", "int8") else precision


def nearest_precision(precision: str, device: torch.device) -> str:
    """A precision that was chosen on another machine: the same where it is native, else `auto`."""
    native = {
        "bf16": has_bf16(device),
        "fp16": device.type == "cuda",
        "int8": _prefers_int8(device),
    }
    return precision if native.get(precision, True) and not chosen_precision() else "auto"


def autocast(precision: str, device: torch.device) -> torch.autocast:
    kind = HALVES.get(precision, torch.bfloat16)
    return torch.autocast(device.type, kind, enabled=precision in HALVES)


def cast(model: nn.Module, precision: str) -> None:
    """Ready a model for `autocast`: cast its matrices once, and keep its first convolution in fp32.

    With the patch convolution in bf16, CLIP's embeddings drift to cosine 0.993.
    """
    if precision not in HALVES:
        return
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            layer.to(HALVES[precision])
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            layer.__class__ = _in_fp32(type(layer))  # not wrapped: models read its attributes
            break


def _prefers_int8(device: torch.device) -> bool:
    # A cluster may have GPUs, which int8 would leave idle.
    return has_int8(device) and not (chosen_precision() or wants_stock() or ray_address())


def _in_fp32(kind: type[nn.Conv2d]) -> type[nn.Conv2d]:
    def forward(layer: nn.Conv2d, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return kind.forward(layer, x.float())

    return type(kind.__name__, (kind,), {"forward": forward})
