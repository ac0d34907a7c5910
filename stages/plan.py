"""Check params.yaml, and write the plan of each stage."""

from pathlib import Path

from fewsight.artifacts import write_json
from fewsight.encoders.hub import announce_downloads
from fewsight.errors import note, plain_errors
from fewsight.machine import describe_device, tune_process
from fewsight.project.download import models_needed
from fewsight.project.params import check_params
from fewsight.project.plan import plan
from fewsight.settings import read_yaml
from stages.common import PLANS

if __name__ == "__main__":
    tune_process()
    with plain_errors():
        raw = read_yaml(Path("params.yaml"))
        for name, content in plan(raw).items():
            write_json(PLANS / f"{name}.json", content)
        note(describe_device())
        announce_downloads(models_needed(check_params(raw)).values())
