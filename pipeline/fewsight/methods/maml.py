"""Model-Agnostic Meta-Learning."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import torch
from torch import Tensor
from torch.nn.functional import batch_norm, conv2d, max_pool2d

from fewsight.encoders.architectures import channels_last
from fewsight.methods.base import Support, query_loss
from fewsight.methods.from_pixels import EpisodicTraining, FromPixels, Network, Widths
from fewsight.settings import Count, Positive, Shots

_SCALE = 4.0  # of the features: the head, which starts small, must move faster than the rest


class Initialisation(Network):
    """The weights from which each episode's gradient steps start."""

    def __init__(
        self,
        size: int,
        widths: list[int] | None,
        order: int,
        inner_steps: int,
        test_steps: int,
        inner_rate: float,
    ) -> None:
        super().__init__("conv4", size, widths)
        self.order, self.rate = order, inner_rate
        self.inner_steps, self.test_steps = inner_steps, test_steps

    def encode(self, pixels: Tensor) -> Tensor:
        return pixels  # every layer adapts, so nothing can be done ahead

    def fit(self, support: Support) -> Callable[[Tensor], Tensor]:
        pixels, episodes = support.views["features"], len(support.labels)
        second_order = self.training and self.order == 2
        # Each episode has its own copy of the weights, as one group of a grouped convolution.
        body = [torch.cat([x] * episodes) for x in self.backbone.parameters()]
        with torch.set_grad_enabled(second_order):  # one gradient step from zero, in closed form
            head = self.rate * support.mean(self._features(body, pixels)).mT
        # As copies, so that a step's gradient does not reach the body through the head too.
        weights = [x.clone() for x in (*body, head)]
        for _ in range(self.inner_steps if self.training else self.test_steps):
            weights = [x.requires_grad_() for x in weights]
            # Summed over classes, so that a step goes as far at any way.
            loss = (
                query_loss(self._logits(weights, pixels), support.labels) * episodes * support.way
            )
            gradients = torch.autograd.grad(loss, weights, create_graph=second_order)
            with torch.set_grad_enabled(self.training):
                weights = [x - self.rate * g for x, g in zip(weights, gradients, strict=True)]
        return lambda query: self._logits(weights, query)

    def _logits(self, weights: list[Tensor], pixels: Tensor) -> Tensor:
        return self._features(weights[:-1], pixels) @ weights[-1]

    def _features(self, body: list[Tensor], pixels: Tensor) -> Tensor:
        """(episodes, images, 3, size, size) to (episodes, images, dimensions)."""
        episodes, images = pixels.shape[:2]
        x = channels_last(pixels.transpose(0, 1).flatten(1, 2))
        with self.precision():
            for kernel, scale, shift in zip(body[::3], body[1::3], body[2::3], strict=True):
                x = conv2d(x, kernel, padding=1, groups=episodes)
                x = max_pool2d(batch_norm(x, None, None, scale, shift, training=True), 2).relu()
        features = x.float().reshape(images, episodes, -1).transpose(0, 1)
        return _SCALE * (features - features.mean(1, keepdim=True))


@dataclass(frozen=True, kw_only=True)
class MamlTraining(EpisodicTraining):
    name: ClassVar[str] = "maml"
    network: ClassVar[type[Network]] = Initialisation

    architecture: Literal["conv4"] = "conv4"
    widths: Widths | None = field(default_factory=lambda: [32] * 4)
    steps: Count = 16000
    shots: Shots = field(default_factory=lambda: [1, 2])
    order: Literal[1, 2] = 2  # 1 leaves out the gradient through the inner steps' gradients
    inner_steps: Count = 1  # of all layers, after that of the head alone
    test_steps: Count = 3
    inner_rate: Positive = 0.002


@dataclass(frozen=True, kw_only=True)
class Maml(FromPixels):
    """Finn et al. (2017). As in their code, BatchNorm takes the statistics of the queries.

    They learn a first head for a fixed number of classes. Ours starts at zero and takes one step
    alone, so one model serves any way, and the order of the classes can't matter (Ye and Chao
    2022). Its features are centred. They take 5 inner steps in training, and 10 in testing.
    """

    transductive: ClassVar[bool] = True

    train: MamlTraining = MamlTraining()
