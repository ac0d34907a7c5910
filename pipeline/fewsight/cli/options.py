"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ModelFile = Annotated[Path, Argument(metavar="MODEL")]
Output = Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model file.")]
Source = Argument(metavar="SOURCE", help="Class folders, or a table: path,label[,group].")
Classes = Annotated[
    str, Option(metavar="NAME,NAME", help="Classes to tell by name, until they have examples.")
]
Backbone = Annotated[str | None, Option(help="A hub name or folder, in place of the default.")]
Clip = Annotated[str | None, Option(help="An open_clip model, in place of the default.")]
SkipDamaged = Annotated[bool, Option("--skip-damaged", help="Go on without unreadable files.")]
Checked = Annotated[
    bool, Option("--checked", help="SOURCE came from fewsight, and you have checked every label.")
]
Unknown = Annotated[
    float | None,
    Option(
        metavar="RATE",
        help="Label unfamiliar images _none, wrongly at this rate: 0.05. Default: the model's own.",
    ),
]


def class_names(text: str) -> list[str]:
    return [name for name in text.split(",") if name.strip()]
