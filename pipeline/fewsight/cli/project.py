"""The commands that work on a DVC project."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fewsight.errors import FewsightError, printable


def init(
    folder: Annotated[Path, Argument(metavar="DIR")],
    data: Annotated[
        Path | None, Option(help="Your class folders. Default: the clipart set.")
    ] = None,
    preset: Annotated[str | None, Option(help="See `fewsight preset`.")] = None,
    checked: Annotated[
        bool, Option("--checked", help="You have checked every prediction among the data's labels.")
    ] = False,
) -> None:
    """Start a git and DVC project that compares methods on your data."""
    from fewsight.project.init import init

    init(folder, data, preset, checked)


def preset(name: Annotated[str | None, Argument(help="Leave it out to list them.")] = None) -> None:
    """Write a preset into the params.yaml of the project in this folder."""
    from fewsight.project import presets

    if name is None:
        for known, about in presets.descriptions().items():
            print(f"{known:35}{about}")
    else:
        presets.apply(name, Path("params.yaml"))
        print(f"Wrote {name} into params.yaml. Check its datasets' paths, then run `dvc repro`.")


def download(
    model: Annotated[
        Path | None, Argument(help="A model file, in place of the project in this folder.")
    ] = None,
) -> None:
    """Fetch what a project or a model file needs, to use it with no network."""
    if model:
        from fewsight.classifier.model import Model

        Model.load(model).embedder.download()
    else:
        from fewsight.project.download import download
        from fewsight.settings import read_yaml

        download(read_yaml(Path("params.yaml")))


def upgrade(
    model: Annotated[
        Path | None, Argument(help="A model file to move to the default encoders instead.")
    ] = None,
    pictures: Annotated[
        Path | None, Option(metavar="DIR", help="Where the model's examples are, if they moved.")
    ] = None,
) -> None:
    """Migrate the project in this folder from an earlier release, keeping its settings."""
    if model:
        from fewsight.classifier.migration import upgrade_model

        lines = upgrade_model(model, pictures)
    elif pictures:
        raise FewsightError("--pictures is for a model file. Name one: `fewsight upgrade MODEL`.")
    else:
        from fewsight.project.upgrade import upgrade

        lines = upgrade(Path())
    for line in lines:
        print(printable(line))


def compare(
    runs: Annotated[
        list[str], Argument(help="Projects, copies of their artifacts folders, or `dvc exp` names.")
    ],
    output: Annotated[Path | None, Option("--output", "-o", help=".csv, .md or .tex")] = None,
    force: Annotated[
        bool, Option("--force", help="Replace the output file even if it may hold your work.")
    ] = False,
) -> None:
    """Put several runs in one table, with the mean and deviation over seeds."""
    from fewsight.overwrite import refuse_overwrite, replacing_own
    from fewsight.report import compare, formats

    if output and output.suffix not in formats.FORMATS:
        raise FewsightError(f"End the name of {output} in one of {', '.join(formats.FORMATS)}.")
    if output:
        refuse_overwrite(output, force=force)
    table = compare.compare(runs)
    print(formats.as_text(table))
    if output:
        with replacing_own(output, force=force) as scratch:
            scratch.write_bytes(formats.FORMATS[output.suffix](table).encode())
