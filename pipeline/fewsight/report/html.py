"""Self-contained pages: templates that escape every value, and images inside the file."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from fewsight.data.images import as_jpeg
from fewsight.files import replacing
from fewsight.report.formats import Number

THUMBNAIL = 160


def write_page(path: Path, template: str, **content: Any) -> None:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.tests["figure"] = lambda cell: isinstance(cell, Number)
    with replacing(path) as scratch:
        page = templates.get_template(template).render(content)
        scratch.write_text(page, encoding="utf-8", errors="backslashreplace", newline="\n")


def data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def thumbnail(image: Image.Image, side: int = THUMBNAIL) -> str:
    return data_url("image/jpeg", as_jpeg(image, side))
