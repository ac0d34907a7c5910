"""`fewsight export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fewsight.cli.options import ModelFile, Unknown
from fewsight.errors import FewsightError, printable


def export(
    model_file: ModelFile,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.onnx")],
    unknown: Unknown = None,
    force: Annotated[bool, Option("--force", help="Replace FILE.onnx, whatever it is.")] = False,
) -> None:
    """Write a model as one ONNX file, which runs without fewsight or PyTorch."""
    from fewsight.classifier.export import export
    from fewsight.classifier.migration import load_model
    from fewsight.overwrite import refuse_overwrite

    if output.suffix.lower() != ".onnx":
        raise FewsightError(f"End the name of {output} in .onnx.")
    refuse_overwrite(output, force=force)
    model = load_model(model_file)
    export(model, output, unknown, force=force)
    size = output.stat().st_size / 1e6
    print(printable(f"Wrote {output}: {len(model.classes)} classes, {size:.0f} MB."))
