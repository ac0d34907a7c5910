"""Run the named benchmarks, or all. Each prints its cases, then a line of JSON for the first."""

import json
import sys
from importlib import import_module

from fewsight.errors import FewsightError, plain_errors, suggest
from fewsight.machine import find_device, tune_process

NAMES = (
    "predict",
    "caption",
    "features",
    "text",
    "episodes",
    "logistic",
    "enhancer",
    "cose",
    "baselines",
    "label",
)

tune_process()
with plain_errors():
    for name in sys.argv[1:] or NAMES:
        if name not in NAMES:
            raise FewsightError(f"There is no benchmark '{name}'. {suggest(name, NAMES)}")
        cases = []
        for case in import_module(f"benchmarks.{name}").run():
            print(json.dumps(case), flush=True)
            cases.append(case)
        print(json.dumps({"benchmark": name, "device": find_device().type, **cases[0]}))
