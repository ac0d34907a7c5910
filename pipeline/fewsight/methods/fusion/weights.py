"""How much each kind of evidence counts: defaults, refined on validation episodes."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from fewsight.artifacts import Weights

Terms = dict[str, Tensor]  # each (episodes, queries or 1, way)

# Each part's share of the kernel before the supports are seen. Layers have two for each depth.
_LAYERS = (0.2, 0.2, 0.75, 0.75, 0.75, 0.75)
SHARES = {
    "fusion": (0.7,),
    "clip": (1.4,),
    "captions": (0.2,),
    "fusion.layers": tuple(share / 2 for share in _LAYERS),
    "clip.layers": _LAYERS,
}
# Each weight is a + b / shots, and these are (a, b); a term that is not listed starts at 0.
# `alone` is `images` when the names are not trusted. docs/fusion.md says how they were chosen.
DEFAULTS = {
    "alone": (7.5, 0),
    "images": (7, 0),
    "fusion.prior": (4, 9),
    "fusion.prior_all": (-3, -4),
    "fusion.prior_seen": (-2, -2),
    "clip.name": (50, 40),
    "clip.name_all": (-50, -40),
    "clip.name_seen": (-25, -20),
    "captions.name": (10, 0),
    "captions.name_all": (-5, 0),
}
_PULL = 0.5  # toward the defaults, divided by the number of validation images


def weighted_sum(learned: Weights, terms: Terms, shots: Tensor | int) -> Tensor:
    """The logits: (episodes, queries, way)."""
    weights = (learned.get(f"scale.{term}", DEFAULTS.get(term, (0, 0))) for term in terms)
    return reduce(
        torch.add, ((a + b / shots) * x for (a, b), x in zip(weights, terms.values(), strict=True))
    )


def fit_weights(batches: Sequence[tuple[Terms, Tensor, int]], images: int) -> Weights:
    """Maximum likelihood, which calibrates the probabilities, with a pull toward the defaults.

    Each batch of episodes has its terms, its queries' labels and its shot count.
    """
    evidence = []
    for terms, _, shot in batches:
        stacked = torch.stack(torch.broadcast_tensors(*terms.values()), 3).flatten(0, 1)
        evidence.append(torch.stack([stacked, stacked / shot], 3).flatten(2))
    labels = torch.cat([labels.flatten() for _, labels, _ in batches])
    defaults = torch.tensor([DEFAULTS.get(term, (0, 0)) for term in terms], dtype=torch.float64)
    fitted = _newton(torch.cat(evidence).cpu().double(), labels.cpu(), defaults.flatten(), images)
    pairs = fitted.view(-1, 2).float().to(labels.device)
    return {f"scale.{term}": pair for term, pair in zip(terms, pairs, strict=True)}


def _newton(x: Tensor, labels: Tensor, start: Tensor, images: int) -> Tensor:
    """The convex problem, for `x` of shape (queries, way, weights)."""
    x = x - x.mean(1, keepdim=True)
    right, rows = x[torch.arange(len(x)), labels], x.flatten(0, 1)
    # Per unit of logit that a term moves, so that their scales do not matter.
    pull = _PULL / images * rows.square().mean(0) + 1e-9

    def loss(w: Tensor) -> Tensor:
        return ((x @ w).logsumexp(1) - right @ w).mean() + pull @ (w - start).square() / 2

    w = start
    for _ in range(12):
        p = (x @ w).softmax(1)
        expected = (p[..., None] * x).sum(1)
        hessian = ((rows * p.view(-1, 1)).T @ rows - expected.T @ expected) / len(x) + pull.diag()
        step = torch.linalg.solve(hessian, (expected - right).mean(0) + pull * (w - start))
        w = min((w - step / 4**n for n in range(4)), key=lambda trial: float(loss(trial)))
    return w
