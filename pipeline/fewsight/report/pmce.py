"""The report's versions of PMCE's figures, from the trace that its evaluation stored."""

import numpy as np

from fewsight.artifacts import read_arrays
from fewsight.data.dataset import read_classes
from fewsight.methods.pmce.settings import auto_alpha
from fewsight.report import figures
from fewsight.report.formats import Table
from fewsight.report.results import DatasetResults, Result, title


def automatic(results: DatasetResults, result: Result) -> dict[str, dict[str, str]]:
    """What `auto` became, by the title of each setting."""
    alphas = {title(name): f"{auto_alpha(one.shot):.2f}" for name, one in results.episodes.items()}
    return {"alpha": alphas} if result.meta["settings"]["alpha"] == "auto" else {}


def neighbours(results: DatasetResults, result: Result) -> Table:
    """The base classes that each novel class's prior is built from."""
    trace, meta = read_arrays(result.folder / "trace.npz")
    source = read_classes(results.artifacts / "prepare" / result.meta["source"])
    base = [c.name for c in source if c.split == "base"]
    names = {c.id: c.name for c in results.novel.classes}
    rows = [
        [names[class_id], ", ".join(base[i] for i in np.argsort(-w)[: np.count_nonzero(w)])]
        for class_id, w in zip(meta["class_ids"], trace["neighbours"], strict=True)
    ]
    return Table(["Novel class", "Base classes, nearest first"], rows)


def movement(results: DatasetResults, result: Result) -> dict[str, str]:
    """Fig. 5, before and after the enhancer."""
    trace, _ = read_arrays(result.folder / "trace.npz")
    labels = trace["labels"]
    names = [c.name for c in results.novel.classes[: labels.max() + 1]]
    return {
        heading: figures.movement(
            trace[view],
            labels,
            {
                "support": trace[f"{view}.before"][: len(names)],
                "with the prior": trace[f"{view}.after"][: len(names)],
            },
            names,
        )
        for view, heading in [("main", "Without captions"), ("enhanced", "With captions")]
        if view in trace
    }
