"""`fewsight cache`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fewsight.errors import printable

app = typer.Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def cache(context: typer.Context) -> None:
    """Show the store of encoder outputs and unfinished training runs, prune it, or fill it."""
    if context.invoked_subcommand is None:
        from fewsight.cache.contents import describe

        print(printable(describe()))


@app.command()
def prune(
    unused_days: Annotated[
        float | None, Option(min=0, metavar="DAYS", help="What has not been used for this long.")
    ] = None,
    to_size: Annotated[
        str | None, Option(metavar="SIZE", help="The least recently used, down to a size: 5GB.")
    ] = None,
    everything: Annotated[bool, Option("--all", help="Everything.")] = False,
) -> None:
    """Delete from the store. Without options, only what killed runs left half written."""
    from fewsight.cache.prune import parse_size, prune

    print(prune(unused_days, 0 if everything else parse_size(to_size) if to_size else None))


@app.command()
def fill(project: Annotated[Path, Argument(help="Default: this folder.")] = Path()) -> None:
    """Copy a project's features and captions into the store. Run it after `dvc pull`."""
    from fewsight.cache.fill import fill

    for line in fill(project):
        print(printable(line))
