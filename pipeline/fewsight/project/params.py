"""Check params.yaml. The schemas of the inputs' blocks come from their table."""

import json
import re
from dataclasses import asdict, dataclass, fields, make_dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from annotated_types import Ge, MinLen

from fewsight.artifacts import Meta
from fewsight.data.episodes import MAX_EPISODE_IMAGES, MAX_QUERIES
from fewsight.data.prepare import DatasetSettings
from fewsight.encoders.settings import BackboneSettings, CaptionSettings, ModelSettings
from fewsight.errors import FewsightError, suggest
from fewsight.inputs.table import BLOCKS, INPUTS, READABLE, TEXT
from fewsight.methods.registry import METHODS
from fewsight.project.template import DEFAULTS
from fewsight.settings import Count, Positive, Shots, Way, Whole, parse, read_yaml

OWN_METHODS = Path("methods")  # the folder of a project in which DVC watches users' code
# Pinned like a default, as projects that started with it hold its commit.
_SMOLVLM = {"HuggingFaceTB/SmolVLM-256M-Instruct": "d039ab0d4b9311b617e8ffec1d06c8464364aeb3"}
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")  # safe in a stage name, a path and a command


@dataclass(frozen=True, kw_only=True)
class EpisodeSettings:
    ways: Annotated[list[Way], MinLen(1)] | Literal["all"]
    shots: Shots
    queries: Count | Literal["all"]
    count: Annotated[int, Ge(2)]
    imbalance: Positive | None

    def __post_init__(self) -> None:
        if self.ways == "all" or self.queries == "all":
            if (self.ways, self.queries, self.imbalance) != ("all", "all", None):
                raise FewsightError(
                    "to score all classes at once, set both ways and queries to all, and imbalance "
                    "to null. A dataset's `max_per_class: {test: N}` caps the queries"
                )
            return
        way = max(self.ways)
        if way * (max(self.shots) + self.queries) > MAX_EPISODE_IMAGES:
            raise FewsightError(f"an episode is limited to {MAX_EPISODE_IMAGES:,} pictures")
        if way * self.queries * self.count > MAX_QUERIES:
            raise FewsightError(f"way x queries x count is limited to {MAX_QUERIES:,}")


@dataclass(frozen=True, kw_only=True)
class _Core:
    seed: Whole
    source: str
    datasets: dict[str, DatasetSettings]
    methods: Annotated[list[str], MinLen(1)]
    episodes: EpisodeSettings
    features: Annotated[dict[str, BackboneSettings], MinLen(1)]
    base_only: list[str]
    text: ModelSettings
    caption: CaptionSettings


_Params = make_dataclass("Params", BLOCKS.items(), bases=(_Core,), frozen=True, kw_only=True)
SETTINGS = [field.name for field in fields(_Params)]  # any other key is a method's block


def is_format_1(raw: Meta) -> bool:
    return isinstance(raw.get("methods"), dict)


def refuse_format_1(raw: Meta) -> None:
    if is_format_1(raw):
        raise FewsightError(
            "`methods` in params.yaml is now one list. Run `fewsight upgrade` in this project: "
            "it keeps your settings and comments."
        )


def check_params(raw: Meta, project: Path = Path()) -> Meta:
    """The params, with optional keys filled in. Each method's class checks its own block later."""
    refuse_format_1(raw)
    blocks = {key: block for key, block in raw.items() if key not in SETTINGS}
    own = [file.stem for file in (project / OWN_METHODS).glob("*.py")]
    for key, block in blocks.items():
        if key not in [*METHODS, *own] and not (isinstance(block, dict) and "method" in block):
            hint = suggest(str(key), [*SETTINGS, *METHODS])
            raise FewsightError(
                f"'{key}' is not a setting. {hint} A block under a name of your own needs `method`."
            )
        if not isinstance(block, dict | None):
            raise FewsightError(f"'{key}' must hold `key: value` settings, or be left out.")
    parsed: _Core = parse(_Params, {key: raw[key] for key in SETTINGS if key in raw})
    params = json.loads(json.dumps(asdict(parsed)))  # tuples become lists, as in any stored copy
    for block in _models(params):
        block["revision"] = revision_of(block["model"], block["revision"])
    _check_names(params)
    cose = params["train_cose"]
    if not cose["generations"] and not cose["lambda_prototype"]:
        raise FewsightError(
            "train_cose.generations: 0 is a prototype head alone. Set lambda_prototype above 0."
        )
    return params | {key: block or {} for key, block in blocks.items()}


def revision_of(model: str, revision: str | None) -> str:
    """A default model's commit counts for that model alone, so changing `model` is enough."""
    if revision is not None and revision not in _pinned().values():
        return revision
    return _pinned().get(model.removeprefix("hf-hub:"), "main")


@cache
def _pinned() -> dict[str, str]:
    blocks = _models(read_yaml(DEFAULTS))
    return {
        block["model"].removeprefix("hf-hub:"): block["revision"] for block in blocks
    } | _SMOLVLM


def _models(params: Meta) -> list[Meta]:
    return [*params["features"].values(), params[TEXT], params["caption"]]


def _check_names(params: Meta) -> None:
    for name in [*params["datasets"], *params["features"], *params["methods"]]:
        if not _NAME.fullmatch(name):
            raise FewsightError(f"Rename '{name}': use a letter, then letters, digits, _ or -.")
    for name in params["features"]:
        if name in [*INPUTS, *READABLE, TEXT]:
            raise FewsightError(f"The name '{name}' in features is taken. Choose another.")
    for name in params["methods"]:
        if name in SETTINGS:
            raise FewsightError(f"The name '{name}' in methods is taken. Choose another.")
        if params["methods"].count(name) > 1:
            raise FewsightError(
                f"methods has '{name}' twice. For a second row, list another name, and give it a "
                f"block such as `{name}_2: {{method: {name}, backbone: NAME}}`."
            )
    for key, names, among in [
        ("source", [params["source"]], "datasets"),
        ("base_only", params["base_only"], "features"),
    ]:
        for name in names:
            if name not in params[among]:
                hint = suggest(name, params[among])
                raise FewsightError(f"{key} '{name}' is not in {among}. {hint}")
