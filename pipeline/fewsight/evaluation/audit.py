"""The leak audit: answers must come from the queries, not from their positions or their groups."""

import numpy as np
import torch
from torch import Tensor

from fewsight.data.episodes import Episodes
from fewsight.evaluation.run import Runner

EPISODES = 100
SIGMAS = 5  # so that a sound method fails less than once in a million audits
NEAR_TIE = 0.01  # of the logits' usual spread: rounding may turn a margin below this

Verdict = dict[str, float | bool]


def audited(runner: Runner, episodes: Episodes) -> tuple[Tensor, Verdict]:
    """The logits of all episodes, and the audit: of the first ones, and of the groups in all."""
    rng = np.random.default_rng(0)
    first, rest = episodes.take(slice(EPISODES)), episodes.take(slice(EPISODES, None))
    unrelated = rng.integers(len(runner.pool.labels), size=first.query.shape)
    order = rng.random(first.query.shape).argsort(1)
    queries = [first.query, unrelated, np.take_along_axis(first.query, order, 1)]
    logits, guessed, reordered = runner.logits_of(first, queries)

    # The labels in class order: the order that samplers commonly use, and so the one that a
    # network may have learned to read.
    labels, guesses = np.sort(first.query_labels, axis=1), guessed.numpy().argmax(2)
    changed = _changed(np.take_along_axis(logits.numpy(), order[..., None], 1), reordered.numpy())
    verdict = {
        "audit_accuracy": round(100 * float((guesses == labels).mean()), 2),
        "audit_changed": round(100 * float(changed.mean()), 4),
        "audit_passed": _at_chance(guesses, labels, first.way) and not changed.any(),
    }
    if (groups := runner.pool.groups) is not None:
        shared = _has_shared_group(episodes, groups)
        verdict["audit_shared_groups"] = round(100 * float(shared.mean()), 4)
        verdict["audit_passed"] = verdict["audit_passed"] and not shared.any()
    return torch.cat([logits, runner.logits(rest)]) if len(rest.query) else logits, verdict


def _has_shared_group(episodes: Episodes, groups: np.ndarray) -> np.ndarray:
    """(episodes,): whether some group has both a support and a query."""
    sides = zip(groups[episodes.support], groups[episodes.query], strict=True)
    return np.array([np.isin(support, query).any() for support, query in sides])


def _at_chance(guesses: np.ndarray, labels: np.ndarray, way: int) -> bool:
    """Chance is 1 / way only with even classes: favouring a large one gets more right."""
    said, true = (
        np.stack([np.bincount(row, minlength=way) for row in x]) / x.shape[1]
        for x in (guesses, labels)
    )
    chance = (said * true).sum(1)
    excess = (guesses == labels).mean(1) - chance
    variance = max(excess.var(), chance.mean() * (1 - chance.mean()) / labels.shape[1])
    return bool(abs(excess.mean()) <= SIGMAS * (variance / len(labels)) ** 0.5)


def _changed(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """(episodes, queries): whether a prediction differs by more than rounding."""
    lost = before.max(2) - np.take_along_axis(before, after.argmax(2)[..., None], 2)[..., 0]
    spread = np.median(before.max(2) - np.nan_to_num(before, neginf=-100).min(2))
    return lost > NEAR_TIE * spread
