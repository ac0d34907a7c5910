"""`fewsight history` and `fewsight restore`."""

from typing import Annotated

from typer import Argument

from fewsight.cli.options import ModelFile
from fewsight.errors import FewsightError, printable


def history(model_file: ModelFile) -> None:
    """List the earlier versions of a model."""
    from tabulate import tabulate

    from fewsight.classifier.history import Version, list_versions, read_human_labels

    versions = list_versions(model_file)
    if not (versions or model_file.is_file()):
        raise FewsightError(f"There is no model file {model_file}, and no history of one.")
    current_labels = read_human_labels(model_file)

    def describe_version(version: Version) -> list[object]:
        labels = read_human_labels(version.path)
        counts = len({label for _, label in labels}), len(labels), len(labels - current_labels)
        return [version.number or "current", f"{version.saved_at:%Y-%m-%d %H:%M:%S}", *counts]

    current = [Version(0, model_file)] if model_file.is_file() else []
    header = ["Version", "Saved", "Classes", "Human labels", "Not in the current model"]
    print(tabulate(map(describe_version, versions + current), header, disable_numparse=True))


def restore(
    model_file: ModelFile,
    version: Annotated[int, Argument(metavar="VERSION", help="A number from `fewsight history`.")],
) -> None:
    """Bring back an earlier version of a model. The current one joins the history."""
    from fewsight.classifier.model_file import restore_version

    restore_version(model_file, version)
    print(printable(f"Restored version {version} of {model_file}."))
