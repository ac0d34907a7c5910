"""One method on one dataset: its predictions, scores, audit and studies."""

from dataclasses import asdict
from functools import cache
from pathlib import Path

import numpy as np
from tqdm import tqdm

from fewsight.artifacts import Meta, write_arrays, write_table
from fewsight.data.episodes import Episodes, read_episodes
from fewsight.evaluation.audit import audited
from fewsight.evaluation.run import Runner
from fewsight.evaluation.statistics import accuracy, calibration_error
from fewsight.evaluation.studies import study_rows
from fewsight.inputs.artifacts import Loader
from fewsight.methods.base import Method
from fewsight.randomness import seeded


def evaluate(
    method: Method, inputs: Loader, dataset: str, folder: Path, seed: int, about: Meta
) -> None:
    """Write `predictions.parquet`, whose metadata has the scores and `about`."""
    with seeded(inputs.device, seed):
        learned = method.learn(inputs.source(method.size))
    data = inputs.dataset(dataset)

    @cache
    def stored(split: str) -> dict[str, Episodes]:
        path = inputs.root / "episodes" / dataset / f"{split}.npz"
        return read_episodes(path, data.split(split).ids)

    @cache
    def runner(split: str) -> Runner:
        pool = inputs.pool(dataset, split, learned.get("size", method.size))
        return Runner.on(method, learned, pool, seed)

    ids = np.array(data.split("novel").ids, dtype=object)
    class_ids = np.array([c.id for c in data.split("novel").classes], dtype=object)
    scores, tables = {}, []
    for setting, episodes in tqdm(stored("novel").items(), "evaluate", unit="setting", delay=10):
        logits, verdict = audited(runner("novel"), episodes)
        predicted, confidence = logits.numpy().argmax(2), logits.softmax(2).amax(2).numpy()
        correct = predicted == episodes.query_labels
        scores[setting] = {
            **accuracy(correct, episodes, runner("novel").pool.groups),
            "ece": round(calibration_error(confidence, correct), 4),
            "episodes": len(correct),
            **verdict,
        }
        tables.append(
            {
                "setting": np.full(correct.size, setting, dtype=object),
                "episode": np.arange(len(correct)).repeat(correct.shape[1]),
                "id": ids[episodes.query.ravel()],
                "predicted": class_ids[np.take_along_axis(episodes.classes, predicted, 1).ravel()],
                "correct": correct.ravel(),
                "confidence": confidence.ravel(),
            }
        )

    rows = list(study_rows(method, runner, stored))
    meta = about | {
        "scores": scores,
        "studies": rows,
        "doc": _first_line(type(method)),
        "reads": sorted(method.reads),
        "settings": asdict(method),
        "source": inputs.source_name,
        "data": inputs.dataset(dataset).digest(),
        "encoders": inputs.encoders(dataset),
    }
    columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    write_table(folder / "predictions.parquet", columns, meta)
    if trace := _trace(runner("novel")):
        write_arrays(folder / "trace.npz", trace, {"class_ids": class_ids.tolist()})


def _first_line(kind: type) -> str:
    doc = (kind.__doc__ or "").strip()  # a dataclass without one has its signature there
    return "" if doc.startswith(f"{kind.__name__}(") else doc.partition("\n")[0]


def _trace(runner: Runner) -> dict[str, np.ndarray]:
    """A one-shot episode of every class, with queries from the first few."""
    labels = runner.pool.labels.cpu().numpy()
    classes, first = np.unique(labels, return_index=True)
    shown = np.concatenate([np.flatnonzero(labels == c)[:30] for c in classes[:5]])
    episode = Episodes(*(row[None] for row in (classes, first, classes, shown, labels[shown])))
    trace = runner.method.trace(runner.learned, runner.support(episode), runner.query(episode))
    arrays = {name: tensor[0].detach().cpu().numpy() for name, tensor in trace.items()}
    return arrays | {"labels": labels[shown]} if arrays else {}
