"""Matching Networks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from fewsight.methods.base import Support, unit
from fewsight.methods.from_pixels import EpisodicTraining, FromPixels, Network
from fewsight.settings import Whole


class Matching(Network):
    def __init__(
        self, architecture: str, size: int, widths: list[int] | None, context_steps: int
    ) -> None:
        super().__init__(architecture, size, widths)
        self.context_steps = context_steps
        if context_steps:
            width = self.backbone.num_features
            self.supports = nn.LSTM(width, width, batch_first=True, bidirectional=True)
            self.queries = nn.LSTMCell(2 * width, width)

    def fit(self, support: Support) -> Callable[[Tensor], Tensor]:
        memory = support.views["features"]
        if self.context_steps:
            memory = self._supports_in_context(memory)
        votes = (support.members / support.shots * support.shots.mean(1, keepdim=True)).mT

        def score(query: Tensor) -> Tensor:
            attention = (self._queries_in_context(query, memory) @ unit(memory).mT).softmax(2)
            return (attention @ votes + 1e-6).log()

        return score

    def _supports_in_context(self, features: Tensor) -> Tensor:
        """Appendix A.2. The LSTM reads them in order of length, so their given order is lost."""
        order = features.norm(dim=2, keepdim=True).argsort(1)
        forward, backward = self.supports(features.take_along_dim(order, 1))[0].chunk(2, 2)
        return features + (forward + backward).take_along_dim(order.argsort(1), 1)

    def _queries_in_context(self, query: Tensor, memory: Tensor) -> Tensor:
        """Appendix A.1: each query reads the supports, again and again."""
        if not self.context_steps:
            return query
        lstm, hidden, cell = self.queries, query, torch.zeros_like(query)
        of_query, of_read = lstm.weight_ih.chunk(2, 1)
        with self.precision():
            # The LSTM's step, spelled out: the query's share of its gates is the same each time.
            fixed = linear(query, of_query, lstm.bias_ih + lstm.bias_hh)
            weight = torch.cat([of_read, lstm.weight_hh], 1).to(fixed.dtype)
            for _ in range(self.context_steps):
                read = (hidden @ memory.mT).softmax(2) @ memory
                gates = fixed + linear(torch.cat([read, hidden], 2), weight)
                admit, keep, new, show = gates.float().chunk(4, 2)
                cell = keep.sigmoid() * cell + admit.sigmoid() * new.tanh()
                hidden = query + show.sigmoid() * cell.tanh()
        return hidden


@dataclass(frozen=True, kw_only=True)
class MatchingNetTraining(EpisodicTraining):
    name: ClassVar[str] = "matching_net"
    network: ClassVar[type[Network]] = Matching

    context_steps: Whole = 2  # the paper's K; 0 leaves out the full context embeddings


@dataclass(frozen=True, kw_only=True)
class MatchingNet(FromPixels):
    """Vinyals et al. (2016). With uneven shots each class's vote weighs the same.

    A query keeps its length, as in EasyFSL: a softmax of plain cosines could never be confident.
    """

    train: MatchingNetTraining = MatchingNetTraining()
