"""The scripts of the DVC stages: read a plan and its inputs, call the library, write outputs."""

import sys
from pathlib import Path

# DVC hashes the library beside these scripts, so that is the one that must run. In a queued
# experiment it is a copy, not the installed one.
sys.path.insert(0, str(Path(__file__).parents[1] / "pipeline"))
