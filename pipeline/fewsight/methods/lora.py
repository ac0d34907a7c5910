"""Low-rank adapters on a pretrained backbone, fitted to each episode's supports."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fewsight.artifacts import Weights
from fewsight.encoders.network import Network
from fewsight.encoders.precision import autocast, float_type
from fewsight.errors import FewsightError
from fewsight.methods.base import Method, Scorer, Support, Views, class_means, cosine, unit
from fewsight.randomness import seeded
from fewsight.settings import Count, Positive, Whole
from fewsight.training.schedules import cosine_decay

Chain = nn.ModuleList | nn.Sequential

_VIEW = "fusion.network"


@dataclass(frozen=True, kw_only=True)
class Lora(Method):
    """Hu et al. (2022), through peft, under a cosine classifier that starts at the class means.

    Only the last blocks adapt and nothing is augmented, so the others run once for each support.
    """

    rows: ClassVar[int] = 1024

    blocks: Count = 4  # how many adapt
    rank: Count = 8
    steps: Whole = 30  # or one pass over the supports, if that takes more
    batch: Count = 16
    learning_rate: Positive = 0.001
    scale: Positive = 16.0  # multiplies the cosines
    seed: Whole = 0  # of the adapters' first weights

    @property
    def reads(self) -> frozenset[str]:
        return frozenset({_VIEW})

    def fit(self, learned: Weights, support: Support) -> Scorer:
        network = support.networks[_VIEW]
        scorers = [
            self._fit_one(network, pixels, labels)
            for pixels, labels in zip(support.views[_VIEW], support.labels, strict=True)
        ]

        def score(query: Views) -> Tensor:
            return torch.stack([one(x) for one, x in zip(scorers, query[_VIEW], strict=True)])

        return score

    def _fit_one(
        self, network: Network, pixels: Tensor, labels: Tensor
    ) -> Callable[[Tensor], Tensor]:
        chain, device = _chain(network.module), pixels.device
        frozen, adapted = chain[: -self.blocks], self._with_adapters(chain[-self.blocks :], device)
        precision = "bf16" if float_type(device) == "bf16" else "fp32"  # fp16 needs a scaled loss

        def embed(images: Tensor, before: Iterable[nn.Module]) -> Tensor:
            with _replaced(chain, [*before, *adapted]), autocast(precision, device):
                return unit(network.embed(images).float())

        # An order that looks random, and follows from the images alone.
        order = pixels.sum((1, 2, 3)).cpu().double().sin().argsort().to(device)
        batches, features = [], []
        for rows in order.tensor_split(math.ceil(len(order) / self.batch)):
            with torch.no_grad(), _recorded(frozen) as stand_ins:
                features.append(embed(pixels[rows], frozen))
            batches.append((rows, stand_ins))
        head = nn.Parameter(unit(class_means(torch.cat(features), labels[order])))
        weights = [head, *(x for x in adapted.parameters() if x.requires_grad)]
        optimizer = torch.optim.AdamW(weights)
        balance = 1 / labels.bincount()
        steps = max(self.steps, len(batches)) if self.steps else 0
        for step, (rows, stand_ins) in enumerate(islice(cycle(batches), steps)):
            optimizer.param_groups[0]["lr"] = self.learning_rate * cosine_decay(step, steps)
            logits = self.scale * cosine(embed(pixels[rows], stand_ins), head)
            optimizer.zero_grad()
            cross_entropy(logits, labels[rows], balance).backward()
            optimizer.step()

        @torch.no_grad()
        def score(images: Tensor) -> Tensor:
            embeddings = torch.cat([embed(part, frozen) for part in images.split(self.batch)])
            return self.scale * cosine(embeddings, head)

        return score

    def _with_adapters(self, blocks: Chain, device: torch.device) -> Chain:
        """A copy of the blocks that shares their frozen weights."""
        from peft import LoraConfig, inject_adapter_in_model

        copy = nn.ModuleList(deepcopy(list(blocks), {id(x): x for x in blocks.parameters()}))
        # Not a subclass of Linear, whose weights torch's attention reads without calling it.
        linear = [name for name, layer in copy.named_modules() if type(layer) is nn.Linear]
        if not linear:
            raise FewsightError(
                "lora adapts linear layers, and the last blocks of its backbone have none. "
                "Set its `backbone` to a transformer."
            )
        config = LoraConfig(r=self.rank, lora_alpha=self.rank, target_modules=linear)
        with seeded(device, self.seed):
            inject_adapter_in_model(config, copy)
        return copy


def _chain(network: nn.Module) -> Chain:
    """The network's blocks: its largest list of like modules, each of which feeds the next."""
    chains = [
        module
        for module in network.modules()
        if isinstance(module, Chain) and len({type(block) for block in module}) == 1
    ]
    # A model of both images and text has a chain for each.
    chains = [x for x in chains if x not in getattr(network, "text_model", nn.Module()).modules()]
    return max(chains, key=lambda x: sum(map(torch.numel, x.parameters())), default=nn.ModuleList())


@contextmanager
def _replaced(chain: Chain, blocks: Sequence[nn.Module]) -> Iterator[None]:
    own = list(chain)
    try:
        for position, block in enumerate(blocks):
            chain[position] = block
        yield
    finally:
        for position, block in enumerate(own):
            chain[position] = block


@contextmanager
def _recorded(blocks: Chain) -> Iterator[list[nn.Module]]:
    """Stand-ins for the blocks, which all give what the last one gave in this context."""
    repeat = _Repeat()
    hooks = [block.register_forward_hook(repeat.record) for block in list(blocks)[-1:]]
    try:
        yield [repeat] * len(blocks)
    finally:
        for hook in hooks:
            hook.remove()


class _Repeat(nn.Module):
    def record(self, block: nn.Module, inputs: Any, output: Any) -> None:
        self.output = output

    def forward(self, *inputs: Any, **options: Any) -> Any:
        return self.output
