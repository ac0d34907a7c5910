"""The encoders' blocks of params.yaml, and their versions. Importing this imports no torch."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Interval, MinLen, MultipleOf

from fewsight.errors import FewsightError
from fewsight.settings import Count, Positive, Share, Whole
from fewsight.training.settings import Architecture, Size

# Raise one when a change to the code changes that encoder's output. tests/test_golden.py tells.
VERSIONS = {"features": 1, "maps": 1, "caption": 2, "text": 2, "int8": 2}

Precision = Literal["auto", "fp32", "bf16", "fp16", "int8"]


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    model: Annotated[str, MinLen(1)]
    revision: str | None = None  # the pinned commit of a default model, and `main` of any other
    precision: Precision = "auto"


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """What a file of weights does not say about itself."""

    architecture: Architecture
    size: Size
    mean: tuple[Share, Share, Share]
    std: tuple[Positive, Positive, Positive]
    bgr: bool = False


@dataclass(frozen=True, kw_only=True)
class BackboneSettings(ModelSettings):
    crop: Annotated[float, Interval(gt=0, le=1)] | None = None
    checkpoint: Checkpoint | None = None
    layers: bool = False  # whether to keep statistics of the middle blocks too
    tiles: Annotated[int, Interval(ge=1, le=32)] = 1  # the most that a long image is cut into


@dataclass(frozen=True, kw_only=True)
class AugmentedSettings:
    views: Whole


@dataclass(frozen=True, kw_only=True)
class CaptionSettings(ModelSettings):
    size: Annotated[int, Interval(ge=32, le=1024), MultipleOf(16)] | None = None
    prompt: str
    prefix: str
    max_tokens: Count


@dataclass(frozen=True, kw_only=True)
class EncodeNamesSettings:
    templates: Annotated[list[str], MinLen(1)]

    def __post_init__(self) -> None:
        if not all("{}" in template for template in self.templates):
            raise FewsightError("each template needs {} where the class name goes")


@dataclass(frozen=True, kw_only=True)
class EncodeCaptionsSettings:
    tokens: bool
