"""Ask DVC about a project. It runs as a program, since the library never imports it."""

import subprocess
import sys
from pathlib import Path

from fewsight.errors import FewsightError


def dvc(project: Path, *words: str) -> str:
    command = [sys.executable, "-m", "dvc", *words]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    if done.returncode:
        remedy = "Put that right first"
        if "RWLock-file" in done.stderr:
            remedy = "A killed run left its lock file empty: delete .dvc/tmp/rwlock"
        raise FewsightError(f"`dvc {words[0]}` failed. {remedy}:\n{done.stderr}")
    return done.stdout
