"""The `pretrain` block of params.yaml."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Interval

from fewsight.settings import Count, Positive, Share, Validation, Weight

PRETRAINED = "artifacts/pretrain"  # as a backbone's model, it switches the stage on

Architecture = Literal["conv4", "resnet12", "swin_t"]
Size = Annotated[int, Interval(ge=32, le=512)]


@dataclass(frozen=True, kw_only=True)
class PretrainSettings:
    architecture: Architecture
    size: Size
    epochs: Count
    batch: Annotated[int, Ge(4)]
    optimizer: Literal["sgd", "adamw"]
    learning_rate: Positive
    weight_decay: Weight
    jitter: Share
    mixup: Weight
    rotation: Weight
    validation: Validation

    @property
    def base_size(self) -> tuple[int, int]:
        """The base classes that training needs, and the images of each."""
        return 2, 2
