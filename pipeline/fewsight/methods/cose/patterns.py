"""Colour patterns: generations in which relation matrices and embeddings update each other.

Samples are an episode's supports and then its queries. Nothing here depends on their number or
order, so one checkpoint serves any way, shot and query count, and no position can be read.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, pad

from fewsight.methods.base import cosine
from fewsight.methods.cose.echelon import GROUPS, WIDTH

_NEVER = -1e4  # the logarithm of a link that does not exist; -inf would give NaN gradients


class Relations(NamedTuple):
    """A relation matrix M, in a form that stays exact when gates multiply to almost nothing."""

    log_links: Tensor  # (episodes, samples, samples): off the diagonal, up to a term per row
    mass: Tensor  # (episodes, samples, 1): each row's share off the diagonal

    @classmethod
    def initial(cls, members: Tensor, queries: int) -> Relations:
        """Eq. 4: supports of one class are linked by 1, a support and a query by 1 / supports."""
        supports = members.shape[2]
        links = pad(members.mT @ members, (0, queries, 0, queries), value=1 / supports)
        links[:, supports:, supports:] = 0
        links.diagonal(dim1=1, dim2=2).zero_()
        total = links.sum(2, keepdim=True)
        return cls(links.log().clamp_min(_NEVER), total / (1 + total))

    def gated(self, gates: Tensor) -> Relations:
        """Eq. 5: gate each link, restore each row's mass, add the identity, normalise the rows.

        `gates` are logits from each sample to each support. Queries never link to each other.
        """
        samples, supports = gates.shape[1:]
        to_queries = pad(gates[:, supports:].mT, (0, 0, 0, samples - supports))
        log_gates = logsigmoid(torch.cat([gates, to_queries], 2))
        return Relations(self.log_links + log_gates, self.mass / (1 + self.mass))

    def neighbours(self, embeddings: Tensor) -> Tensor:
        """The product with M off the diagonal, normalised: the paper's masked matrix."""
        return self.log_links.softmax(2) @ embeddings

    def times(self, embeddings: Tensor) -> Tensor:
        """The product with M."""
        return torch.lerp(embeddings, self.neighbours(embeddings), self.mass)

    def to_supports(self, supports: int) -> Tensor:
        """(episodes, queries, supports): the logarithm of each query's share for each support."""
        return self.log_links[:, supports:, :supports].log_softmax(2)

    def logits(self, members: Tensor) -> Tensor:
        """(episodes, queries, way): the logarithm of the mean link to each class's supports."""
        shares = self.to_supports(members.shape[2]).exp()
        return (shares @ members.mT / members.sum(2)[:, None] + 1e-20).log()


class Generation(NamedTuple):
    relations: list[Relations]  # of the core channel, then the other two
    core: Tensor  # (episodes, samples, WIDTH)


def _layer(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.LeakyReLU(inplace=True)
    )


class SimMetric(nn.Module):
    """Gate logits for pairs of embeddings, from their absolute difference."""

    def __init__(self, shortcut: float | None) -> None:
        """With `shortcut`, it starts as that multiple of the distance to the support's class."""
        super().__init__()
        self.hidden = nn.Sequential(_layer(WIDTH, 2 * WIDTH), _layer(2 * WIDTH, WIDTH))
        self.out = nn.Linear(WIDTH, 1)
        self.log_scale = None if shortcut is None else nn.Parameter(torch.tensor(shortcut).log())
        if shortcut:
            nn.init.zeros_(self.out.weight)

    def forward(self, embeddings: Tensor, members: Tensor, distances: Tensor) -> Tensor:
        """(episodes, samples, supports). Pairs that M does not link are never computed."""
        supports = members.shape[2]
        linked = pad(
            members.mT @ members, (0, 0, 0, embeddings.shape[1] - supports), value=1
        ).bool()
        linked.diagonal(dim1=1, dim2=2).zero_()
        episode, sample, support = linked.nonzero(as_tuple=True)
        flat, first = embeddings.flatten(0, 1), episode * embeddings.shape[1]
        gaps = (flat.index_select(0, first + sample) - flat.index_select(0, first + support)).abs()
        gates = distances.new_zeros(linked.shape).masked_scatter(
            linked, self.out(self.hidden(gaps))
        )
        if self.log_scale is not None:
            gates = gates - self.log_scale.exp() * (distances @ members)
        return gates


class Update(nn.Module):
    """The 1x1 convolution of Eq. 6 and 7. With `shortcut` it adds to the embedding, from zero."""

    def __init__(self, inputs: int, shortcut: bool) -> None:
        super().__init__()
        self.layer = _layer(inputs, WIDTH)
        self.scale = nn.Parameter(torch.zeros(WIDTH)) if shortcut else None

    def forward(self, embeddings: Tensor, inputs: Tensor) -> Tensor:
        updated: Tensor = self.layer(inputs.flatten(0, 1)).view_as(embeddings)
        return updated if self.scale is None else embeddings + self.scale * updated


class Pattern(nn.Module):
    """One generation: Eq. 5 to 7."""

    def __init__(self, shortcut: float | None) -> None:
        super().__init__()
        self.metrics = nn.ModuleList(SimMetric(shortcut) for _ in range(GROUPS))
        self.updates = nn.ModuleList(
            Update(inputs, bool(shortcut)) for inputs in (GROUPS * WIDTH, WIDTH, WIDTH)
        )

    def relate(
        self, group: int, old: Relations, embeddings: list[Tensor], members: Tensor
    ) -> Relations:
        # The prediction is the core's matrix, so its shortcut spans all three channels.
        spanned = embeddings[group] if group else torch.cat(embeddings, 2)
        return old.gated(
            self.metrics[group](embeddings[group], members, class_distances(spanned, members))
        )

    def forward(
        self, relations: list[Relations], embeddings: list[Tensor], members: Tensor
    ) -> tuple[list[Relations], list[Tensor]]:
        relations, embeddings = list(relations), list(embeddings)
        relations[0] = self.relate(0, relations[0], embeddings, members)
        for g in (1, 2):
            embeddings[g] = self.updates[g](embeddings[g], relations[0].times(embeddings[g]))
            relations[g] = self.relate(g, relations[g], embeddings, members)
        merged = [embeddings[0], *(relations[g].neighbours(embeddings[g]) for g in (1, 2))]
        embeddings[0] = self.updates[0](embeddings[0], torch.cat(merged, 2))
        return relations, embeddings


def class_distances(embeddings: Tensor, members: Tensor) -> Tensor:
    """(episodes, samples, way): the cosine distance, from 0 to 2, to each class's mean support."""
    return 1 - cosine(embeddings, members @ embeddings[:, : members.shape[2]])
