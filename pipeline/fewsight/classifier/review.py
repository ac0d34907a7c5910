"""What the examples say about themselves when each is held out in turn."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fewsight.classifier.accuracy import Relations
from fewsight.classifier.scoring import Scores
from fewsight.methods.fusion.fitted import ABSENT

# A closed form keeps the few weights that fusion chose with every label, which would flatter it
# on as few groups as this.
REFIT_UP_TO = 40
LEAVE_ONE_OUT_UP_TO = 200  # groups; more are dealt into FOLDS
FOLDS = 10

Holdout = Callable[[Tensor, Tensor], Scores]  # rows to fit on, and rows to score


@dataclass(frozen=True)
class Review:
    rows: Tensor  # the examples that were tested: originals whose class has another group
    truth: Tensor
    scores: Scores
    groups: int  # among them
    leave_one_out: bool
    lone: Tensor  # other originals, which left their class empty, if their logits are at hand
    lone_logits: Tensor

    @cached_property
    def logit_scale(self) -> float:
        """The multiplier of logits that fits the held-out labels best, kept near 1 by a prior."""
        if not len(self.rows):
            return 1.0
        logs, logits = torch.linspace(-3, 3, 61), self.scores.logits

        def cost(log: Tensor) -> float:
            right = (logits * log.exp()).log_softmax(1).gather(1, self.truth[:, None])
            # A mislabelled example must not flatten every other prediction.
            right = torch.logaddexp(right, torch.tensor(0.01 / logits.shape[1]).log())
            return float(2 * log**2 - right.sum() * self.groups / len(right))

        return float(min(logs, key=cost).exp())

    def confusions(self) -> list[tuple[tuple[int, int], int]]:
        """((label, taken for), times), commonest first."""
        pairs = zip(self.truth.tolist(), self.scores.logits.argmax(1).tolist(), strict=True)
        return Counter(pair for pair in pairs if pair[0] != pair[1]).most_common()

    def suspects(self) -> list[tuple[int, int, float]]:
        """(row, likelier label, its probability) for examples whose own label is unlikely."""
        p = (self.scores.logits * self.logit_scale).softmax(1)
        own, (best, guess) = p.gather(1, self.truth[:, None])[:, 0], p.max(1)
        order = [n for n in own.argsort().tolist() if own[n] < best[n] / 9]
        return [(int(self.rows[n]), int(guess[n]), float(best[n])) for n in order]


_NO_ROWS, _NO_SCORES = torch.empty(0, dtype=torch.long), Scores(torch.empty(0, 1), torch.empty(0))
NO_REVIEW = Review(_NO_ROWS, _NO_ROWS, _NO_SCORES, 0, True, _NO_ROWS, _NO_SCORES.logits)


def review_at_once(scores: Scores, labels: Tensor, relations: Relations) -> Review:
    """From held-out `scores` of `relations.firsts`, in which an emptied class is ABSENT."""
    rows, left = torch.from_numpy(relations.firsts), scores.logits > ABSENT
    tested = left.gather(1, labels[rows, None])[:, 0] & (left.sum(1) >= min(2, left.shape[1]))
    found = _review(rows[tested], Scores(*(x[tested] for x in scores)), labels, relations, True)
    return replace(found, lone=rows[~tested], lone_logits=scores.logits[~tested])


def review(holdout: Holdout, labels: Tensor, relations: Relations, most: int) -> Review:
    """By fitting again without each group, or each fold. It tests about `most` examples at most."""
    group = relations.group
    spread = np.bincount(np.unique(np.stack([labels.numpy(), group]), axis=1)[0])
    testable = spread[labels.numpy()] > 1
    # In order of class, so that dealing them out spreads each class over the folds.
    by_class = np.argsort(labels.numpy(), kind="stable")
    tested = list(dict.fromkeys(group[by_class][testable[by_class]].tolist()))
    folds = len(tested) if len(tested) <= LEAVE_ONE_OUT_UP_TO else FOLDS
    is_chosen = _evenly(labels, relations.firsts[testable[relations.firsts]], most)
    rows, logits, familiarity = [labels[:0]], [torch.empty(0, len(spread))], [torch.empty(0)]
    for fold in range(folds):
        held = torch.from_numpy(np.isin(group, tested[fold::folds]))
        left = labels[~held].unique()
        asked = held & is_chosen & torch.isin(labels, left)
        if len(left) >= min(2, len(spread)) and asked.any():
            scores = holdout((~held).nonzero()[:, 0], asked.nonzero()[:, 0])
            rows.append(asked.nonzero()[:, 0])
            logits.append(
                torch.full((len(rows[-1]), len(spread)), ABSENT).index_copy(1, left, scores.logits)
            )
            familiarity.append(scores.familiarity)
    scores = Scores(torch.cat(logits), torch.cat(familiarity))
    return _review(torch.cat(rows), scores, labels, relations, folds == len(tested))


def _evenly(labels: Tensor, rows: np.ndarray, most: int) -> Tensor:
    """Marks about `most` of `rows`, at random: the same share of each class, and at least one."""
    rng, chosen = np.random.default_rng(0), torch.zeros(len(labels), dtype=torch.bool)
    for label in labels[rows].unique():
        own = rows[(labels[rows] == label).numpy()]
        chosen[rng.permutation(own)[: max(1, round(most * len(own) / len(rows)))]] = True
    return chosen


def _review(
    rows: Tensor, scores: Scores, labels: Tensor, relations: Relations, leave_one_out: bool
) -> Review:
    groups = relations.take(rows.numpy()).groups
    return Review(rows, labels[rows], scores, groups, leave_one_out, rows[:0], scores.logits[:0])
