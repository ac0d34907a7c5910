"""Every input that a method can read, declared once. Importing this imports no torch.

The plan, both loaders, `download` and `compare` all work from this table. Backbones are not listed
one by one: any name under `features` in params.yaml is one.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fewsight.artifacts import Meta
from fewsight.encoders import settings as encoders
from fewsight.encoders.settings import VERSIONS
from fewsight.methods.cose.settings import CoseSettings, DistillSettings
from fewsight.methods.pmce.settings import BankSettings, EnhancerSettings, GradcamSettings
from fewsight.training.settings import PRETRAINED, PretrainSettings

MAP = ".map"  # after a backbone's name, this reads its feature maps
LAYERS = ".layers"  # and this the statistics of its middle blocks, if it is set to keep them
NETWORK = ".network"  # and this the backbone itself, with images in the form that it takes
# Imported by name, so that only the evaluations that run a network depend on its code.
NETWORK_LOADER = "fewsight.encoders.backbone"
TEXT = "text"  # the block of the default text encoder


@dataclass(frozen=True)
class Input:
    folder: str  # in artifacts/. `{variant}` is a backbone, or for `train` a method
    version: int  # raise it when the result changes; training is also keyed by its code
    blocks: Mapping[str, type] = field(default_factory=dict)  # of params.yaml, with their schemas
    model: str = ""  # the block of the frozen model that makes it
    trainer: str = ""  # the function that makes it, from the source, its blocks and the seed
    needs: tuple[str, ...] = ()  # what it reads, named as in a method's `reads`
    regime: str = ""  # the label that a result gets for resting on it
    readable: bool = True  # whether a method may name it in `reads`


INPUTS = {
    "features": Input(
        "features/{dataset}/{variant}",
        VERSIONS["features"],
        model="features.{variant}",
        regime="pretrained",
        readable=False,
    ),
    "maps": Input(
        "feature_maps/{dataset}/{variant}",
        VERSIONS["maps"],
        model="features.{variant}",
        regime="pretrained",
        readable=False,
    ),
    "augmented": Input(
        "features_augmented/{variant}",
        VERSIONS["features"],
        {"features_augmented": encoders.AugmentedSettings},
        model="features.{variant}",
        needs=("main",),
        regime="pretrained",
    ),
    "captioner": Input("caption/{dataset}", VERSIONS["caption"], model="caption", readable=False),
    "captions": Input(
        "encode_captions/{dataset}",
        VERSIONS["text"],
        {"encode_captions": encoders.EncodeCaptionsSettings},
        model=TEXT,
        needs=("captioner",),
        regime="captions",
    ),
    "names": Input(
        "encode_names/{dataset}/{variant}",
        VERSIONS["text"],
        {"encode_names": encoders.EncodeNamesSettings},
        model="features.{variant}",
        regime="names",
    ),
    "pretrain": Input(
        "pretrain",
        1,
        {"pretrain": PretrainSettings},
        trainer="fewsight.training.pretrain:pretrain",
        needs=("pixels",),
    ),
    "bank": Input(
        "bank/{variant}",
        1,
        {"bank": BankSettings},
        trainer="fewsight.methods.pmce.training:train_bank",
        needs=("main", "names"),
    ),
    "train_enhancer": Input(
        "train_enhancer/{variant}",
        1,
        {"train_enhancer": EnhancerSettings},
        trainer="fewsight.methods.pmce.training:train_enhancer",
        needs=("main", "augmented", "names", "captions", "tokens", "bank"),
    ),
    "gradcam": Input(
        "gradcam/{dataset}",
        1,
        {"gradcam": GradcamSettings},
        model="features.main",
        needs=("main", "captions", "tokens", "bank", "train_enhancer"),
        readable=False,
    ),
    "train_cose": Input(
        "train_cose",
        1,
        {"train_cose": CoseSettings},
        trainer="fewsight.methods.cose.training:train_cose",
        needs=("pixels",),
    ),
    "distill_cose": Input(
        "distill_cose",
        1,
        {"train_cose": CoseSettings, "distill_cose": DistillSettings},
        trainer="fewsight.methods.cose.training:distill_cose",
        needs=("pixels", "train_cose"),
    ),
    # The result of a method's own `train`. This version is that of the shared training loop.
    "train": Input("train/{variant}", 1, readable=False),
    # These come straight from the prepared dataset. `source` is its base and validation classes.
    "pixels": Input("", 1),
    "source": Input("", 1),
}
BLOCKS = {block: kind for row in INPUTS.values() for block, kind in row.blocks.items()}
READABLE = ["tokens", *(name for name, row in INPUTS.items() if row.readable)]


class Artifact(NamedTuple):
    """An input, for one backbone where it depends on that."""

    kind: str  # its key in INPUTS
    variant: str = ""

    @property
    def input(self) -> Input:
        return INPUTS[self.kind]

    @property
    def trained(self) -> bool:
        return bool(self.input.trainer) or self.kind == "train"

    @property
    def model(self) -> str:
        """The path of its frozen model's block in params.yaml, if it has one."""
        return TEXT if self.variant == TEXT else self.input.model.format(variant=self.variant)

    def folder(self, dataset: str) -> str:
        return self.input.folder.format(dataset=dataset, variant=self.variant)

    def settings(self, params: Meta) -> dict[str, Meta]:
        """Its blocks of params.yaml, by path."""
        found = {block: params[block] for block in self.input.blocks}
        if not self.model:
            return found
        block = params[self.model] if self.model in params else _backbone(params, self.model)
        if self.kind == "names":  # the text tower of a backbone has no use for its crop
            block = {key: block[key] for key in ("model", "revision", "precision")}
        return {self.model: block} | found

    def needs(self, params: Meta) -> Reads:
        reads = resolve(self.input.needs, {"main": self.variant or "main"}, params)
        if self.model and self.settings(params)[self.model]["model"] == PRETRAINED:
            reads["pretrain"] = Artifact("pretrain")
        return reads


Reads = dict[str, Artifact]  # by the name under which a method gets it


def kind_of(name: str) -> str:
    """The key in INPUTS of a name in a method's `reads`."""
    if name == "tokens":
        return "captions"
    if name in INPUTS:
        return name
    return "maps" if name.endswith(MAP) else "features"


def is_by_product(name: str) -> bool:
    """Whether another view's encoder makes it too, and so it has none of its own."""
    return name in ("tokens", "augmented") or name.endswith(LAYERS)


def backbones_in(names: Iterable[str]) -> list[str]:
    """The backbones that a method names in its `reads`."""
    return sorted({_backbone_in(n) for n in names if kind_of(n) in ("features", "maps")})


def resolve(names: Iterable[str], stand_ins: Mapping[str, str], params: Meta) -> Reads:
    """The artifact behind each name. `stand_ins` puts other backbones in the place of some."""
    names, reads = sorted(names), {}
    for name in names:
        kind, variant = kind_of(name), ""
        if kind in ("features", "maps"):
            variant = stand_ins.get(_backbone_in(name), _backbone_in(name))
        elif kind == "names":
            clip = stand_ins.get("clip", "clip") if "clip" in backbones_in(names) else None
            variant = _text_encoder(clip, params)
        elif "{variant}" in INPUTS[kind].folder:
            variant = stand_ins.get("main", "main")
        if kind != "augmented" or params["features_augmented"]["views"]:
            reads[name] = Artifact(kind, variant)
    return reads


def upstream(artifacts: Iterable[Artifact], params: Meta) -> set[Artifact]:
    """These artifacts, and all that they are made from."""
    found = set(artifacts)
    return found.union(*(upstream(one.needs(params).values(), params) for one in found))


def _text_encoder(clip: str | None, params: Meta) -> str:
    """Names can be compared with a CLIP backbone's images only through its own text tower."""

    def identity(block: Meta) -> tuple[str, str]:
        return block["model"].removeprefix("hf-hub:"), block["revision"]

    return clip if clip and identity(params["features"][clip]) != identity(params[TEXT]) else TEXT


def _backbone_in(name: str) -> str:
    return name.removesuffix(MAP).removesuffix(LAYERS).removesuffix(NETWORK)


def _backbone(params: Meta, path: str) -> Meta:
    return params["features"][path.removeprefix("features.")]
