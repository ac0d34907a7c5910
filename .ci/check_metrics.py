"""What the default run must show at 5-way 1-shot."""

import json
import sys
from pathlib import Path

from fewsight.project.template import DEFAULTS
from fewsight.settings import read_yaml

params, defaults = read_yaml(Path("params.yaml")), read_yaml(DEFAULTS)
metrics = json.loads(Path("artifacts/metrics.json").read_text())["clipart"]
scores = {method: settings["5way_1shot"] for method, settings in metrics.items()}
accuracy = {method: score["accuracy"] for method, score in scores.items()}
checks = {
    "params.yaml holds the packaged defaults": all(
        params[key] == block
        for key, block in defaults.items()
        if key not in ("methods", "features")
    )
    and all(params["features"][name] == block for name, block in defaults["features"].items()),
    "every method ran": scores.keys() == {*params["methods"], *defaults["methods"]},
    "every method passed the audit": all(score["audit_passed"] for score in scores.values()),
    "every method is above chance": all(s["accuracy"] - s["ci95"] > 20 for s in scores.values()),
    "pmce beats prototype by 12 points": accuracy["pmce"] - accuracy["prototype"] >= 12,
    "fusion halves pmce's errors": 100 - accuracy["fusion"] <= (100 - accuracy["pmce"]) / 2,
    "cose is nowhere near a leak": max(accuracy["cose"], accuracy["cose_distilled"]) < 80,
}
for check, held in checks.items():
    print("ok    " if held else "FAILED", check)
sys.exit(not all(checks.values()))
