"""`fewsight predict`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fewsight.cli.options import ModelFile, Unknown
from fewsight.errors import note


def predict(
    model_file: ModelFile,
    paths: Annotated[
        list[Path], Argument(metavar="PATH...", help="Pictures, and folders of them.")
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", help=".csv, .jsonl or .parquet")
    ] = None,
    top_k: Annotated[int, Option(min=1, help="Labels to give for each picture.")] = 1,
    unknown: Unknown = None,
    precision: Annotated[
        float | None,
        Option(metavar="SHARE", help="Mark what needs review, so the rest is this right: 0.98."),
    ] = None,
    sort_into: Annotated[
        Path | None, Option(help="Copy the pictures into class folders here.")
    ] = None,
    link: Annotated[
        bool, Option("--link", help="With --sort-into, link instead of copying.")
    ] = False,
    gallery: Annotated[
        Path | None, Option(help="Write a page of the least certain pictures.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Replace an output file even if it may hold your work.")
    ] = False,
) -> None:
    """Label pictures. The exit status is 3 if some could not be read."""
    from fewsight.classifier import outputs
    from fewsight.classifier.evidence import evidence
    from fewsight.classifier.inputs import find_images
    from fewsight.classifier.migration import load_model
    from fewsight.classifier.predict import Rules, predict
    from fewsight.classifier.sorting import sort_into_folders
    from fewsight.classifier.summary import describe_promise

    outputs.check_outputs(output, gallery, force=force)
    model = load_model(model_file)
    top_k = min(top_k, len(model.classes))
    rules = Rules(top_k, model.threshold(unknown), has_groups=bool(model.groups))
    files = find_images(paths, but=sort_into)
    if precision is not None:
        tests = evidence(model)
        promise = tests.promise(precision)
        rules = rules._replace(probability=promise.probability)
        note(describe_promise(tests, promise, precision))
    header, unreadable = rules.columns, 0
    with ExitStack() as stack:
        sinks = []
        if gallery:
            sinks.append(stack.enter_context(outputs.to_gallery(gallery, force=force)))
        if sort_into:
            sorting = sort_into_folders(sort_into, model.classes, files, link=link)
            sinks.append(stack.enter_context(sorting))
        if output:
            table = outputs.to_file(output, header, [*files, *model.classes], force=force)
            sinks.append(stack.enter_context(table))
        else:
            sinks.append(outputs.to_screen(header, model.classes))
        for rows in predict(model, files, rules):
            unreadable += sum(bool(row["error"]) for row in rows)
            for write in sinks:
                write(rows)
    if unreadable:
        note(f"{unreadable} of {len(files)} files could not be read. Their rows say why.")
        raise typer.Exit(3)
