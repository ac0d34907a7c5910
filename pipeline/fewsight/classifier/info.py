"""What `fewsight info` prints: all that a model file holds."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tabulate import tabulate

from fewsight.classifier.inputs import Origin
from fewsight.classifier.model import Model
from fewsight.classifier.summary import describe_review
from fewsight.errors import FewsightError

_RATE = 0.05


def describe_model(model: Model, path: Path) -> Iterator[str]:
    size = path.stat().st_size / 1e6
    yield f"{path}: {len(model.classes)} classes, {len(model.examples)} examples, {size:.1f} MB."
    trained = ", with what a project learned" if model.choice.learned else ""
    yield f"Method: {model.choice.method}{trained}."
    for view, own in model.choice.encoders.items():
        if "model" in own:
            yield f"  {view}: {own['model']} at {own['revision'][:10]}, in {own['precision']}"
    counts = Counter((e.label, e.origin == Origin.MODEL) for e in model.examples)
    classes = dict.fromkeys([*model.classes, *model.named, *model.declared])
    rows = [(label, counts[label, False], counts[label, True]) for label in classes]
    header = ["Class", "Labelled by a person", "Unchecked predictions"]
    yield f"\n{tabulate(rows, header, disable_numparse=True)}\n"
    yield from describe_review(model)
    with suppress(FewsightError):  # too few examples for that rate
        yield f"--unknown {_RATE} rejects below a familiarity of {model.threshold(_RATE):.4f}."
