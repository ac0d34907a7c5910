"""Choose a new model's method and encoders: the defaults, or what a project trained."""

from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import torch

from fewsight.artifacts import Meta, Weights
from fewsight.data.captions import is_captions_file
from fewsight.encoders.hub import announce_downloads
from fewsight.errors import FewsightError, suggest
from fewsight.inputs.artifacts import Loader
from fewsight.inputs.consistency import refuse_mixed
from fewsight.inputs.images import make_encoder
from fewsight.inputs.table import LAYERS, NETWORK, Artifact, Reads, is_by_product
from fewsight.methods.base import Source
from fewsight.methods.registry import METHODS
from fewsight.project.entries import read_entry, target_of
from fewsight.project.params import check_params, revision_of
from fewsight.project.template import DEFAULTS
from fewsight.project.upgrade import upgraded
from fewsight.settings import read_yaml


class Choice(NamedTuple):
    method: str
    settings: Meta
    learned: Weights
    encoders: dict[str, Meta]  # the options of an Embedder


def choose(
    method: str, project: Path | None = None, backbone: str | None = None, clip: str | None = None
) -> Choice:
    """With a project, `method` may be any of its entries that is a built-in method."""
    if project and (backbone or clip):
        raise FewsightError("A project brings its own encoders. Leave out the backbone and CLIP.")
    if project:
        params = check_params(upgraded(read_yaml(project / "params.yaml")), project)
    else:
        params = _defaults(backbone, clip)
    if target_of(method, params) not in METHODS:  # loading the model would have to import it
        raise FewsightError(
            f"A model file can hold only a built-in method, and '{method}' is none. "
            + suggest(method, METHODS)
        )
    entry = read_entry(method, params)
    if any(name.endswith(NETWORK) for name in entry.reads):
        raise FewsightError(
            f"{method} tunes a backbone for each set of examples, which a model file can't hold. "
            "Use it in a project, or choose another method."
        )
    options, source = _options(entry.reads, params), Source()
    if project:
        loader = Loader(project / "artifacts", entry.reads, params["source"], torch.device("cpu"))
        _match(options, loader, project)
        source = loader.source(entry.method.size)
    elif any(artifact.trained for artifact in entry.reads.values()):
        raise FewsightError(
            f"{method} needs training. Run a project with it, and give that with --from."
        )
    announce_downloads(options.values())
    encoders = {name: _resolved(name, own) for name, own in options.items()}
    learned = entry.method.learn(source)
    if "pixels" in entry.reads:
        encoders["pixels"] = {"size": learned.get("size", entry.method.size)}
    return Choice(entry.target, asdict(entry.method), learned, encoders)


def _defaults(backbone: str | None, clip: str | None) -> Meta:
    params = check_params(read_yaml(DEFAULTS))
    own = params["features"]["fusion"]
    # A backbone that the user names may know their kind of image best.
    own["layers"] = backbone not in (None, own["model"])
    for name, block in [*params["features"].items(), ("clip", params["text"])]:
        if model := clip if name == "clip" else backbone:
            block |= {"model": model, "revision": revision_of(model, None)}
    return params


def _options(reads: Reads, params: Meta) -> dict[str, Meta]:
    """The settings of each view's encoder."""
    if "captions" in reads:
        reads = reads | {"captioner": Artifact("captioner")}
        if is_captions_file(params["caption"]["model"]):
            raise FewsightError(
                "This project takes its captions from a file, so new pictures would have none. "
                "Set caption.model to a captioner there, and run `dvc repro`."
            )
    options = {
        name: {key: x for block in artifact.settings(params).values() for key, x in block.items()}
        for name, artifact in reads.items()
        if artifact.model and not is_by_product(name)
    }
    for name, own in options.items():
        if own.get("layers") and name + LAYERS not in reads:
            own["layers"] = False
    return options


def _match(options: dict[str, Meta], loader: Loader, project: Path) -> None:
    """Set each encoder's options to those that made the project's artifacts, or refuse."""
    made = loader.encoders(loader.source_name)
    for name, own in options.items():
        config = made["captions"]["captioner"] if name == "captioner" else made[name]
        own |= {"revision": config["revision"], "precision": config["precision"]}
        if (local := project / Path(own["model"]).expanduser()).exists():
            own["model"] = str(local)
        what = f"The {name} model of {project} changed after its last run. Its artifacts and params"
        if not local.exists():  # before any download: another model has no such revision
            asked = {"model": own["model"].removeprefix("hf-hub:")}
            refuse_mixed({"model": config["model"]}, asked, what, "Run `dvc repro` there.")
        now = make_encoder(name, own, f"the {name} model").config
        now |= {"templates": own["templates"]} if name == "names" else {}
        then = {key: value for key, value in config.items() if key != "captioner"}
        refuse_mixed(then, now, what, "Run `dvc repro` there.")


def _resolved(name: str, options: Meta) -> Meta:
    """An encoder's options as they are here and now, so that a model file means the same later."""
    encoder = make_encoder(name, options, f"the {name} model")
    local = Path(options["model"]).expanduser().exists()
    found = {key: encoder.config[key] for key in ("revision", "precision", "version")}
    found["model"] = str(encoder.snapshot.folder) if local else encoder.snapshot.name
    return options | found
