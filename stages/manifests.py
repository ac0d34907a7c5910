"""For each plan of the named stages, hash just the inputs that it reads.

dvc.yaml can't vary a stage's dependencies by method. So this cheap stage depends on everything,
and each method's stage depends on its own manifest.
"""

import hashlib
import sys
from functools import cache
from pathlib import Path

from fewsight.artifacts import write_json
from fewsight.data.dataset import GROUPS_FILE
from fewsight.errors import plain_errors
from stages.common import ARTIFACTS, Plan, plans


@cache
def digest(name: str) -> str:
    path, found = ARTIFACTS / name, hashlib.sha256()
    # Not hidden files, which a file manager may have left.
    for file in [path] if path.is_file() else sorted(filter(Path.is_file, path.rglob("[!.]*"))):
        with file.open("rb") as handle:
            found.update(hashlib.file_digest(handle, "sha256").digest())
    return found.hexdigest()[:32]


def list_inputs(plan: Plan) -> list[str]:
    """The plan's inputs, and the groups of each dataset among them that has any."""
    inputs = plan.get("inputs", [])
    groups = (
        x.replace("classes.parquet", GROUPS_FILE) for x in inputs if x.endswith("/classes.parquet")
    )
    return inputs + [path for path in groups if (ARTIFACTS / path).exists()]


if __name__ == "__main__":
    with plain_errors():
        for stage in sys.argv[1:]:
            for name, plan in plans(Path(stage)).items():
                manifest = {path: digest(path) for path in list_inputs(plan)}
                write_json(ARTIFACTS / "manifests" / f"{name}.json", manifest)
