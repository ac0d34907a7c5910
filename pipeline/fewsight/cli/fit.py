"""`fewsight fit`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from fewsight.cli import options
from fewsight.errors import FewsightError


def fit(
    output: options.Output,
    source: Annotated[Path | None, options.Source] = None,
    classes: options.Classes = "",
    update: Annotated[
        bool, Option("--update", help="Add to MODEL, and relabel the images that it has.")
    ] = False,
    prune: Annotated[
        bool, Option("--prune", help="With --update, also remove what has left SOURCE.")
    ] = False,
    force: Annotated[
        bool, Option("--force", help="Replace MODEL, even if it has labels that SOURCE lacks.")
    ] = False,
    unknown: options.Unknown = None,
    checked: options.Checked = False,
    method: Annotated[str | None, Option(help="Default: fusion.")] = None,
    project: Annotated[Path | None, Option("--from", help="Use what this project trained.")] = None,
    backbone: options.Backbone = None,
    clip: options.Clip = None,
    skip_damaged: options.SkipDamaged = False,
) -> None:
    """Learn classes from a few labelled pictures each, or from their names."""
    names = options.class_names(classes)
    if prune and not (update and source):
        raise FewsightError("--prune needs SOURCE and --update. Give both, or leave it out.")
    if not (source or names or (update and unknown is not None)):
        raise FewsightError("Give labelled pictures as SOURCE, or class names with --classes.")
    if update and (method or project or backbone or clip):
        raise FewsightError(
            "--update keeps the model's method and encoders. To change them, fit anew."
        )
    from fewsight.classifier import fit as fitting
    from fewsight.classifier.choice import choose

    lesson = fitting.Lesson(source, names, skip_damaged, checked, unknown)
    if update:
        fitting.update(lesson, output, prune=prune)
    else:
        chosen = partial(choose, method or "fusion", project, backbone, clip)
        fitting.fit(lesson, output, chosen, force=force)
