"""What every stage script does first. A script imports torch only once it has work to do."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fewsight.errors import plain_errors
from fewsight.machine import tune_process

ARTIFACTS = Path("artifacts")
PLANS = ARTIFACTS / "plan"

Plan = dict[str, Any]


def plans(name: Path) -> dict[Path, Plan]:
    """The plan of artifacts/NAME, or else of each folder in it, by their paths in artifacts/."""
    own = PLANS / f"{name}.json"
    files = [own] if own.exists() else sorted((PLANS / name).rglob("*.json"))
    return {f.relative_to(PLANS).with_suffix(""): json.loads(f.read_bytes()) for f in files}


def run(main: Callable[[Plan, Path], None]) -> None:
    """Fill the folder that the command line names."""
    tune_process()
    with plain_errors():
        for name, plan in plans(Path(sys.argv[1]).relative_to(ARTIFACTS)).items():
            folder = ARTIFACTS / name
            folder.mkdir(parents=True, exist_ok=True)
            if plan:
                main(plan, folder)
            else:  # DVC would warn of an empty folder at every use
                (folder / "off.txt").write_text("No listed method needs this.\n")
