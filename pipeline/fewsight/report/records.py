"""Each result with all that decided it. A report stores these, and `compare` reads only them."""

import json
from collections.abc import Iterator
from typing import Any

from fewsight.artifacts import Meta
from fewsight.data.dataset import content_key
from fewsight.report.caveats import Caveats
from fewsight.report.results import Result
from fewsight.training.settings import PRETRAINED

_PROTOCOL = ("queries", "imbalance", "count")  # ways and shots have columns of their own


def records(about: Caveats) -> Iterator[Meta]:
    params, name = about.params, about.results.name
    unused = ["path", "sampling"]  # `pictures` has the outcome of both
    unused += [] if params["episodes"]["ways"] == "all" else ["test_share"]
    protocol = {
        f"datasets.{name}": {k: v for k, v in params["datasets"][name].items() if k not in unused},
        "episodes": {key: params["episodes"][key] for key in _PROTOCOL},
        "pictures": about.results.data.digest(),
    }
    if params["source"] != name:
        protocol |= {"source": params["source"], "its pictures": about.source.digest()}
    for result in about.results.methods:
        yield {
            "dataset": f"{name} (non-standard)" if about.departures() else name,
            "protocol": _flat(protocol),
            "regime": result.regime,
            "method": result.method,
            "encoders": result.encoders,
            "facts": _facts(result, params),
            "seed": params["seed"],
            "scores": result.scores,
        }


def _facts(result: Result, params: Meta) -> dict[str, str]:
    settings = dict(result.meta["settings"])
    if settings.get("seed") == params["seed"]:
        del settings["seed"]
    facts: Meta = {result.method: settings}
    for artifact in result.inputs(params):
        facts |= artifact.settings(params)
    if code := result.meta.get("own_code"):
        facts["code"] = content_key(json.dumps(code).encode())[:8]
    for name, config in result.configs.items():
        # The revision that was really used. That of `pretrain` differs by seed.
        if "revision" in config and f"artifacts/{config['model']}" != PRETRAINED:
            facts[name + ".weights"] = config["revision"][:8]
            facts[name + ".version"] = config["version"]
    return {key: value for key, value in _flat(facts).items() if not key.endswith(".revision")}


def _flat(block: Any, key: str = "") -> dict[str, str]:
    if not isinstance(block, dict):
        return {key: block if isinstance(block, str) else json.dumps(block)}
    parts = (_flat(value, f"{key}.{name}".lstrip(".")) for name, value in block.items())
    return {name: value for part in parts for name, value in part.items()}
