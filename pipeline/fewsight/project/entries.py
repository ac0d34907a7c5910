"""An entry of `methods` in params.yaml: its class, its settings, and what it reads."""

from collections.abc import Set
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING

from fewsight.artifacts import Meta
from fewsight.errors import FewsightError, suggest
from fewsight.inputs.table import (
    INPUTS,
    READABLE,
    TEXT,
    Artifact,
    Reads,
    backbones_in,
    resolve,
    upstream,
)
from fewsight.methods.registry import METHODS, method_class
from fewsight.project.params import OWN_METHODS, SETTINGS
from fewsight.settings import parse

if TYPE_CHECKING:
    from fewsight.methods.base import Method


@dataclass(frozen=True)
class Entry:
    name: str
    target: str  # as the registry takes it
    settings: Meta  # of its block, for its class
    method: Method
    reads: Reads
    train_reads: Reads  # those of its own `train`, if it has one

    def inputs(self, params: Meta) -> set[Artifact]:
        """All that its result rests on."""
        return upstream([*self.reads.values(), *self.train_reads.values()], params)


def read_entries(params: Meta) -> list[Entry]:
    """The listed methods. This imports their classes, and so torch."""
    for name in sorted(params.keys() - {*SETTINGS, *params["methods"]}):
        if target_of(name, params) in METHODS:
            _configured(name, params)  # a typo shows now, not on the day that it is listed
    return [read_entry(name, params) for name in params["methods"]]


def read_entry(name: str, params: Meta) -> Entry:
    entry = _entry(name, params)
    if not entry.method.trainer:
        return entry
    # Entries that differ only in how they are evaluated share the training of the first.
    alike = (other for other in params["methods"] if target_of(other, params) == entry.target)
    for other in (_entry(other, params) for other in alike):
        if repr((other.method.trainer, other.train_reads)) == repr(
            (entry.method.trainer, entry.train_reads)
        ):
            entry.reads["train"] = Artifact("train", other.name)
            break
    return entry


def target_of(name: str, params: Meta) -> str:
    """A registered name, or a file in methods/, perhaps with `:Class`."""
    target = str(params.get(name, {}).get("method", name))
    is_file = target.partition(":")[0].endswith(".py")
    if name in METHODS and target != name and not is_file:
        raise FewsightError(f"'{name}' is a built-in method. Give `method: {target}` another name.")
    if target in METHODS or is_file:
        return target
    return (OWN_METHODS / f"{target}.py").as_posix()


def _entry(name: str, params: Meta) -> Entry:
    target, settings, method, backbone = _configured(name, params)
    trainer = method.trainer
    for_training = {*(trainer.reads or method.reads), "source"} if trainer else set()
    stand_ins = _stand_ins(name, {*method.reads, *for_training}, backbone, params)
    reads = resolve(method.reads, stand_ins, params)
    if "captions" in reads and reads.get("names", Artifact("names", TEXT)).variant != TEXT:
        raise FewsightError(
            f"{name} compares pictures and captions with names, so {reads['names'].model} and "
            "text must be the same model and revision. Change one."
        )
    if trainer:
        reads["train"] = Artifact("train", name)
    return Entry(name, target, settings, method, reads, resolve(for_training, stand_ins, params))


def _configured(name: str, params: Meta) -> tuple[str, Meta, Method, object]:
    """An entry's target, the settings for its class, the method, and its `backbone`."""
    target = target_of(name, params)
    _check_file(name, target)
    kind = method_class(target)
    own = {field.name for field in fields(kind)}
    settings = {key: value for key, value in params.get(name, {}).items() if key != "method"}
    backbone = None if "backbone" in own else settings.pop("backbone", None)
    if "seed" in own:
        settings.setdefault("seed", params["seed"])
    return target, settings, parse(kind, settings, name), backbone


def _check_file(name: str, target: str) -> None:
    if target in METHODS:
        if (twin := OWN_METHODS / f"{target}.py").exists():
            raise FewsightError(
                f"{twin} has the name of a built-in method. Rename the file, "
                f"or run it with `{name}: {{method: {twin.as_posix()}}}`."
            )
        return
    file = Path(target.partition(":")[0])
    if not file.is_file():
        hint = suggest(file.stem, [*METHODS, *sorted(f.stem for f in OWN_METHODS.glob("*.py"))])
        raise FewsightError(f"There is no built-in method '{name}', and no file {file}. {hint}")
    if not file.parent.resolve().is_relative_to(OWN_METHODS.resolve()):
        raise FewsightError(
            f"{name}.method is {file}, where DVC would not see edits. "
            f"Move or link the file into {OWN_METHODS}/, and name that."
        )


def _stand_ins(name: str, reads: Set[str], backbone: object, params: Meta) -> dict[str, str]:
    """For each backbone that a method's code names, the one in `features` that it gets."""
    if hidden := sorted(reads & (INPUTS.keys() - READABLE)):
        raise FewsightError(f"{name} can't read '{hidden[0]}'. {suggest(hidden[0], READABLE)}")
    # An input that is made for each backbone, such as the bank, is made from `main`.
    needs = [INPUTS[key].needs for key in reads & INPUTS.keys()]
    roles = backbones_in(set(reads).union(*needs))
    stand_ins = {role: role for role in roles}
    candidates = [role for role in roles if role != "clip"] or roles
    if isinstance(backbone, str) and len(candidates) == 1:
        stand_ins[candidates[0]] = backbone
    elif isinstance(backbone, dict) and backbone.keys() <= stand_ins.keys():
        stand_ins |= {role: str(other) for role, other in backbone.items()}
    elif backbone is not None:
        form = ", ".join(f"{role}: NAME" for role in roles)
        remedy = f"Write it as {{{form}}}" if roles else "The method reads none, so remove it"
        raise FewsightError(f"{name}.backbone is {backbone}. {remedy}.")
    for other in stand_ins.values():
        if other not in params["features"]:
            raise FewsightError(
                f"{name} reads '{other}', which is not in features. Add it there, or set "
                f"{name}.backbone. {suggest(other, [*params['features'], *READABLE])}"
            )
    return stand_ins
