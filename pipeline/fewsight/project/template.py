"""The repository's own project files, which an installed package carries with it."""

from pathlib import Path

LIBRARY = Path(__file__).parents[1]
_PACKAGED = Path(__file__).with_name("files")  # in a wheel: see pyproject.toml
TEMPLATE = _PACKAGED if _PACKAGED.is_dir() else LIBRARY.parents[1]

# Never the clone's params.yaml, which experiments and presets edit.
DEFAULTS = Path(__file__).with_name("defaults.yaml")

# Links, not copies: DVC then hashes the installed code, and a new release shows in `dvc status`.
LINKS = {"pipeline/fewsight": LIBRARY, "stages": TEMPLATE / "stages"}


def is_linked(project: Path) -> bool:
    return all((project / name).is_symlink() for name in LINKS)


def link(project: Path) -> None:
    """Make a project run the fewsight that is installed here."""
    for name, target in LINKS.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).unlink(missing_ok=True)
        (project / name).symlink_to(target.resolve(), target_is_directory=True)
