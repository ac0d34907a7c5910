"""Methods by name. Importing this module imports no method, and so no torch."""

import importlib.util
import pkgutil
import sys
from inspect import getmembers, isclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fewsight.errors import FewsightError, suggest
from fewsight.settings import parse

if TYPE_CHECKING:
    from fewsight.methods.base import Method

METHODS = {
    "prototype": "fewsight.methods.prototype:Prototype",
    "logistic": "fewsight.methods.logistic:Logistic",
    "tim": "fewsight.methods.tim:Tim",
    "bd_cspn": "fewsight.methods.bd_cspn:BdCspn",
    "laplacian_shot": "fewsight.methods.laplacian_shot:LaplacianShot",
    "pt_map": "fewsight.methods.pt_map:PtMap",
    "zero_shot": "fewsight.methods.zero_shot:ZeroShot",
    "tip_adapter": "fewsight.methods.tip_adapter:TipAdapter",
    "caption_match": "fewsight.methods.caption_match:CaptionMatch",
    "gda": "fewsight.methods.gda:Gda",
    "lora": "fewsight.methods.lora:Lora",
    "protonet": "fewsight.methods.protonet:ProtoNet",
    "matching_net": "fewsight.methods.matching_net:MatchingNet",
    "relation_net": "fewsight.methods.relation_net:RelationNet",
    "maml": "fewsight.methods.maml:Maml",
    "baseline_plus": "fewsight.methods.baseline_plus:BaselinePlus",
    "feat": "fewsight.methods.feat:Feat",
    "frn": "fewsight.methods.frn:Frn",
    "fusion": "fewsight.methods.fusion.method:Fusion",
    "cose": "fewsight.methods.cose.method:Cose",
    "cose_distilled": "fewsight.methods.cose.method:CoseDistilled",
    "pmce": "fewsight.methods.pmce.method:Pmce",
}


def build(name: str, settings: Any = None, where: str | None = None) -> Method:
    """A method with these settings. `where` is their block in params.yaml, for messages."""
    return parse(method_class(name), settings or {}, where or name)


def method_class(name: str) -> type[Method]:
    """By its registered name, `package.module:Class`, `file.py:Class` or just `file.py`."""
    from fewsight.methods.base import Method

    if name not in METHODS and ":" not in name and not name.endswith(".py"):
        raise FewsightError(f"There is no method '{name}'. {suggest(name, METHODS)}")
    location, _, wanted = METHODS.get(name, name).partition(":")
    module = _import(location)
    classes = {key: kind for key, kind in getmembers(module, isclass) if issubclass(kind, Method)}
    own = [key for key, kind in classes.items() if kind.__module__ == module.__name__]
    if not wanted and len(own) != 1:
        raise FewsightError(
            f"{location} defines {len(own)} subclasses of Method. Name the one to run, as in "
            f"`method: {location}:{own[-1] if own else 'MyMethod'}`."
        )
    if (wanted or own[0]) not in classes:
        raise FewsightError(f"{location} has no subclass of Method named '{wanted}'.")
    return classes[wanted or own[0]]


def _import(location: str) -> Any:
    if not location.endswith(".py"):
        try:
            return pkgutil.resolve_name(f"{location}:")
        except (ModuleNotFoundError, ValueError) as error:
            raise FewsightError(f"Can't import {location}: {error}. Check the name.") from error
    spec = importlib.util.spec_from_file_location(f"_method_{Path(location).stem}", location)
    if not (spec and spec.loader and Path(location).is_file()):
        raise FewsightError(f"There is no file {location}. Check the path.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
