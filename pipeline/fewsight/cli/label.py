"""`fewsight label`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fewsight.cli import options
from fewsight.machine import share_one_heap


def label(
    pile: Annotated[Path, Argument(metavar="PILE", help="A folder of pictures.")],
    output: options.Output,
    classes: options.Classes = "",
    port: Annotated[int, Option(min=0, max=65535, help="Default: a free one.")] = 0,
    browser: Annotated[bool, Option(help="Open the page, or only print its address.")] = True,
    backbone: options.Backbone = None,
    clip: options.Clip = None,
) -> None:
    """Label a pile in the browser, with a model that learns as you go. It resumes MODEL."""
    share_one_heap()  # before torch starts its threads
    from fewsight.labelling.start import open_session, serve

    session = open_session(pile, output, options.class_names(classes), backbone, clip)
    serve(session, port, browser=browser)
