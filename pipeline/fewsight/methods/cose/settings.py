"""The `train_cose` and `distill_cose` blocks of params.yaml."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Interval

from fewsight.settings import Count, Positive, Shots, Validation, Way, Weight, Whole


@dataclass(frozen=True, kw_only=True)
class CoseSettings:
    size: Literal[32, 84]
    colour: Literal["lab", "rgb", "hsv", "hsl", "yuv"]
    grouped: bool
    attention: bool
    generations: Whole  # 0 leaves a prototype head on the encoder: the control
    shortcut: bool
    dropout: Annotated[float, Interval(ge=0, lt=1)]
    steps: Count
    episodes: Count  # per step
    way: Way
    shots: Shots  # taken in turn
    queries: Count
    learning_rate: Positive
    schedule: Literal["cosine", "halve"]
    weight_decay: Weight
    matrix_loss: Literal["log", "literal"]
    lambda_colour: Weight
    beta: Weight
    lambda_prototype: Weight
    lambda_classes: Weight
    validation: Validation

    @property
    def base_size(self) -> tuple[int, int]:
        """The base classes that training needs, and the images of each."""
        return self.way, max(self.shots) + self.queries

    @property
    def episode_shape(self) -> tuple[int, int]:
        """The way and the largest shot of its training episodes."""
        return self.way, max(self.shots)


@dataclass(frozen=True, kw_only=True)
class DistillSettings:
    """In all else the student trains as `train_cose` says."""

    depth: Count
    gamma: Weight
    temperature: Positive
    steps: Count
