"""Join an image's parts into one vector. The supports decide how much each part counts."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fewsight.methods.base import Support

_NOISE = 0.1  # beside a kernel whose diagonal is about 1
_STEPS = 8  # few, so that the shares stay near their start unless the supports insist
_SAMPLE, _PER_CLASS = 192, 8  # supports that the shares are fitted to

Parts = Sequence[Tensor]  # each (episodes, images, its own width)


class Kernel:
    """Its dot products are a weighted sum of one linear kernel for each part, plus a constant."""

    def __init__(self, parts: Parts, support: Support, start: Tensor) -> None:
        # Each class counts the same, however many supports it has.
        balanced = (support.members / support.shots).mean(1, keepdim=True)
        self.centres, spreads = [], []
        for part in (part.float() for part in parts):
            self.centres.append(centre := balanced @ part)
            spreads.append(balanced @ (part - centre).norm(dim=2, keepdim=True).square())
        self.scales = torch.cat(spreads, 2).clamp_min(1e-10).rsqrt()  # (episodes, 1, parts)
        self.shares = self._fit_shares(parts, support, start)
        self.scales = self.scales * self.shares[:, None].sqrt()

    def __call__(self, parts: Parts) -> Tensor:
        widths = [part.shape[2] for part in parts]
        joined = self.scales.new_empty(*parts[0].shape[:2], sum(widths) + 1)
        joined[..., -1] = 1  # the intercept
        for n, (part, place) in enumerate(
            zip(parts, joined[..., :-1].split(widths, 2), strict=True)
        ):
            place.copy_(part).sub_(self.centres[n]).mul_(self.scales[..., n, None])
        return joined

    def _fit_shares(self, parts: Parts, support: Support, start: Tensor) -> Tensor:
        """(episodes, parts): fixed-point steps up the marginal likelihood of the labels."""
        shares = (start / start.sum()).expand(len(support.labels), -1)
        # Only a class with several supports shows which parts keep it together.
        pace = 1 - support.way / support.labels.shape[1]
        if not pace or len(parts) == 1 or support.way == 1:
            return shares
        episodes, rows = torch.arange(len(shares), device=shares.device)[:, None], _sample(support)
        sampled = (_centred(part[episodes, rows].float()) for part in parts)
        grams = torch.stack([x @ x.mT for x in sampled], 1) * self.scales.mT[..., None] ** 2
        targets = _centred(support.members.mT[episodes, rows])
        same, grams = targets @ targets.mT, grams.flatten(2)
        noise = _NOISE * torch.eye(rows.shape[1], device=rows.device)
        for _ in range(_STEPS):
            inverse = torch.linalg.inv((shares[:, None] @ grams).view_as(same) + noise)
            gain, cost = (
                (grams @ x.flatten(1)[..., None])[..., 0].clamp_min(1e-10)
                for x in (inverse @ same @ inverse, inverse)
            )
            shares = shares * (gain / cost) ** pace
            shares = shares / shares.sum(1, keepdim=True)
        return shares


def _sample(support: Support) -> Tensor:
    """(episodes, rows): several supports of each class, for as many classes as there is room."""
    rank = support.members.cumsum(2).gather(1, support.labels[:, None])[:, 0].long() - 1
    turn = rank // _PER_CLASS * support.way + support.labels
    return turn.argsort(stable=True)[:, :_SAMPLE]


def _centred(x: Tensor) -> Tensor:
    return x - x.mean(1, keepdim=True)
