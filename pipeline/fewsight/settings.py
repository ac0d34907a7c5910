"""Turn a block of YAML into a settings dataclass, or say what is wrong with it."""

import dataclasses
import json
from collections.abc import Iterator
from copy import deepcopy
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, get_args

from annotated_types import Ge, Gt, Interval, MinLen
from pydantic import TypeAdapter, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from fewsight.errors import FewsightError, suggest

MAX_DEPTH = 50  # lists and mappings inside each other
MAX_GROWTH = 200_000  # characters that aliases may add to a file
_TOO_DEEP = (
    f"is nested over {MAX_DEPTH} levels deep, or has an alias (*name) inside its own anchor "
    "(&name). Write its values out plainly."
)

Count = Annotated[int, Ge(1)]
Whole = Annotated[int, Ge(0)]
Way = Annotated[int, Ge(2)]
Positive = Annotated[float, Gt(0)]
Weight = Annotated[float, Ge(0)]
Share = Annotated[float, Interval(ge=0, le=1)]
Shots = Annotated[list[Count], MinLen(1)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Validation:
    """The episodes on which a training stage chooses its checkpoint."""

    rounds: Count = 5  # evenly spread over the schedule
    episodes: Whole = 200  # per shot count; with 0, the last checkpoint is kept
    way: Way = 5
    shots: Shots = dataclasses.field(default_factory=lambda: [1, 5])
    queries: Count = 5


def read_yaml(path: Path) -> dict[str, Any]:
    """YAML 1.2, as DVC reads it: `1e-4` is a number and `no` is text."""
    try:
        content = deepcopy(_parsed(path.read_bytes()))
    except FileNotFoundError:
        raise FewsightError(f"There is no {path}. Is this a project's folder?") from None
    except FewsightError as error:
        raise FewsightError(f"{path} {error}") from None
    except RecursionError:
        raise FewsightError(f"{path} {_TOO_DEEP}") from None
    except (YAMLError, ValueError, TypeError) as error:  # the last two: a bad date, a bad key
        raise FewsightError(f"{path} is not valid YAML. Correct it:\n{error}") from None
    if not isinstance(content, dict):
        raise FewsightError(f"{path} must hold `key: value` lines.")
    return content


@lru_cache(8)  # a stage asks for its params one at a time
def _parsed(text: bytes) -> Any:
    yaml = YAML(typ="safe", pure=True)
    root = yaml.compose(text)
    if root is None:
        return None
    _refuse_expansion(root, len(text) + MAX_GROWTH)
    return yaml.constructor.construct_document(root)


def _refuse_expansion(root: Node, most: int) -> None:
    """Aliases of aliases let a few lines stand for billions of values. Count up to `most`."""
    size, waiting = 0, [(root, 0)]
    while waiting:
        node, depth = waiting.pop()
        size += max(1, len(node.value))
        if depth > MAX_DEPTH:
            raise FewsightError(_TOO_DEEP)
        if size > most:
            raise FewsightError(
                f"has aliases (*name) that repeat over {MAX_GROWTH:,} characters, which is the "
                "limit. Remove the aliases of aliases."
            )
        if not isinstance(node, ScalarNode):
            children = chain(*node.value) if isinstance(node, MappingNode) else node.value
            waiting += [(child, depth + 1) for child in children]


def parse[T](kind: type[T], block: Any, where: str = "") -> T:
    """`block` as a `kind`. Nothing is coerced, so code that reads the raw YAML sees the same."""
    try:
        text = json.dumps(block, default=str, allow_nan=False)
    except ValueError:
        raise FewsightError(f"{where or 'A setting'} holds .nan or .inf. Give a number.") from None
    try:
        return TypeAdapter(kind).validate_json(text, strict=True, extra="forbid")
    except ValidationError as error:
        faults: dict[str, list[str]] = {}
        for fault in error.errors():
            keys, text = _explain(kind, block, fault)
            faults.setdefault(".".join(filter(None, [where, *keys])), []).append(text)
        lines = [f"  {key}: {', or '.join(texts)}" for key, texts in faults.items()]
        raise FewsightError("\n".join(["Correct these settings:", *lines])) from None


def _explain(kind: Any, block: Any, fault: Any) -> tuple[list[str], str]:
    """The keys that lead to one of pydantic's faults, without its tags for unions, and its text."""
    keys: list[str] = []
    kinds = [kind]
    valid: dict[str, Any] = {}
    for key in fault["loc"]:
        if isinstance(key, int) or (isinstance(block, dict) and key in block):
            block = block[key]
            keys.append(str(key))
            valid = {f.name: f.type for c in _dataclasses(kinds) for f in dataclasses.fields(c)}
            kinds = [valid[key]] if key in valid else kinds  # else an index or a user's own name
    if fault["type"] == "missing":
        return [*keys, fault["loc"][-1]], "is missing; add it"
    if fault["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        for name, inner in valid.items():
            if keys[-1] in {f.name for c in _dataclasses([inner]) for f in dataclasses.fields(c)}:
                return keys, f"is not a setting here. Put it inside `{name}`."
        return keys, f"is not a setting. {suggest(keys[-1], valid)}"
    if fault["type"] == "value_error":
        return keys, str(fault["ctx"]["error"])
    return keys, f"{fault['msg'].removeprefix('Input ')} (it is {json.dumps(block, default=str)})"


def _dataclasses(kinds: Any) -> Iterator[Any]:
    for kind in kinds:
        yield from [kind] if dataclasses.is_dataclass(kind) else _dataclasses(get_args(kind))
