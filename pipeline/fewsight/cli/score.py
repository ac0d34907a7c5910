"""`fewsight score` and `fewsight info`."""

from pathlib import Path
from typing import Annotated

from fewsight.cli.options import Checked, ModelFile, SkipDamaged, Source, Unknown
from fewsight.errors import FewsightError, printable


def score(
    model_file: ModelFile,
    source: Annotated[Path, Source],
    unknown: Unknown = None,
    skip_damaged: SkipDamaged = False,
    checked: Checked = False,
) -> None:
    """Test a model on labelled pictures: accuracy, each class, and what it confuses."""
    from fewsight.classifier.inputs import Origin
    from fewsight.classifier.migration import load_model
    from fewsight.classifier.reading import read_source
    from fewsight.classifier.score import score
    from fewsight.classifier.summary import describe_classes, describe_score
    from fewsight.data.labels import refuse_lookalikes

    model, origin = load_model(model_file), Origin.GIVEN if checked else None
    model.threshold(unknown)  # which may refuse, before the pictures are read
    images = read_source(source, model.classes, skip_damaged=skip_damaged, checked=origin)
    scores = []
    for name, split in (images.held_out or {str(source): images.training.as_test_set()}).items():
        refuse_lookalikes([e.label for e in split.examples], model.classes)
        scores.append(found := score(model, *split, unknown))
        lines = [*describe_score(name, len(split.keys), found), *describe_classes(found)]
        print(printable("\n".join(lines)))
    if not any(found.scored for found in scores):
        raise FewsightError(
            "Nothing was scored. Give pictures of the model's classes that a person has labelled, "
            "and that the model has not learned from."
        )


def info(model_file: ModelFile) -> None:
    """Show what a model file holds, and how accurate it is."""
    from fewsight.classifier.info import describe_model
    from fewsight.classifier.migration import load_model

    print(printable("\n".join(describe_model(load_model(model_file), model_file))))
