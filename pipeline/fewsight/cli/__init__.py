"""The `fewsight` command. Each subcommand imports what it needs, so that `--help` is quick."""

from importlib.metadata import version
from typing import Annotated

import typer

from fewsight.cli import cache, export, fit, history, label, predict, project, score
from fewsight.errors import plain_errors
from fewsight.machine import tune_process

app = typer.Typer(
    help="Teach an image classifier new classes from a few pictures each.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(label.label)
app.command()(fit.fit)
app.command()(predict.predict)
app.command()(score.score)
app.command()(score.info)
app.command()(export.export)
app.command()(history.history)
app.command()(history.restore)
app.command()(project.init)
app.command()(project.preset)
app.command()(project.download)
app.command()(project.upgrade)
app.command()(project.compare)
app.add_typer(cache.app, name="cache")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fewsight {version('fewsight')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    tune_process()
    with plain_errors():
        app()
