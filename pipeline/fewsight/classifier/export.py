"""`fewsight export`: a model as one ONNX graph, traced from the code that `predict` runs."""

import json
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from onnxscript.optimizer import fold_constants, remove_unused_nodes
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fewsight.classifier.model import Model
from fewsight.classifier.rejection import apply_rejection, list_labels
from fewsight.classifier.scoring import Encoded
from fewsight.encoders.backbone import boxes
from fewsight.encoders.resizing import resize
from fewsight.encoders.tiles import merged
from fewsight.errors import FewsightError
from fewsight.inputs.table import LAYERS
from fewsight.overrides import ignore_warnings, override_log_level
from fewsight.overwrite import replacing_own

LARGEST_BYTES = 2**31 - 2**24  # of weights: an ONNX file holds 2 GB


class Classifier(nn.Module):
    """From one image (height, width, 3) to its probabilities (labels,) and its familiarity."""

    def __init__(self, model: Model, threshold: float) -> None:
        super().__init__()
        self.threshold = threshold
        self.model, self.backbones = model, model.embedder.backbones
        loaded = {name: backbone.stock_tower() for name, backbone in self.backbones.items()}
        self.networks = nn.ModuleList(module for module, _ in loaded.values())
        self.towers = {name: tower for name, (_, tower) in loaded.items()}
        if model.examples:
            model.head.fitted  # noqa: B018 (now, since fitting is no part of the graph)
        self.without_solving = _WithoutSolving()

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        views = {}
        for name, backbone in self.backbones.items():
            run, size, resample = self.towers[name]
            seen = boxes(image.shape[1], image.shape[0], size, backbone.crop, backbone.tiles)
            pixels = resize(image, seen.float(), size, resample)
            embedding, *layers = merged(pixels, *run(pixels))
            views[name] = embedding[None]
            if layers:
                views[name + LAYERS] = layers[0][None].half()  # as the store keeps them
        embedded = self.model.method.embed(self.model.choice.learned, views)
        with self.without_solving:
            probabilities, familiarity = self.model.scores(Encoded(views, embedded))
        classes = self.model.classes
        probabilities = apply_rejection(classes, probabilities, familiarity, self.threshold)
        return probabilities[0].float(), familiarity[0]


class _WithoutSolving(TorchFunctionMode):
    """ONNX solves no equations. A fitted head's matrices are fixed, so their inverses serve."""

    def __init__(self) -> None:
        super().__init__()
        self.inverses: dict[int, Tensor] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.linalg.solve_triangular:
            return func(*args, **(kwargs or {}))
        matrix, values = args
        if id(matrix) not in self.inverses:
            self.inverses[id(matrix)] = func(matrix, torch.eye(matrix.shape[-1]), **kwargs)
        return self.inverses[id(matrix)] @ values


def export(model: Model, path: Path, rejection_rate: float | None, *, force: bool) -> None:
    threshold = model.threshold(rejection_rate)
    _refuse_method(model)
    classifier = Classifier(model, threshold).eval()
    _refuse_size(classifier.state_dict().values())
    example = torch.zeros(40, 130, 3, dtype=torch.uint8)  # long, so that it has tiles
    silence_loggers = override_log_level(logging.ERROR, "torch.onnx", "onnxscript")
    try:
        with torch.no_grad(), ignore_warnings(), silence_loggers:
            classifier(example)  # which computes, once and for all, what the head keeps
            program = torch.onnx.export(
                classifier,
                (example,),
                input_names=["image"],
                output_names=["probabilities", "familiarity"],
                dynamic_shapes=[{0: "height", 1: "width"}],
                optimize=False,  # its rewrites are slow, and take small numbers for 0
                verbose=False,
            )
    except (FewsightError, torch.onnx.OnnxExporterError) as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise FewsightError(
            f"This model can't be exported: {cause}. Fit it with the default method and encoders."
        ) from error
    assert program is not None
    with override_log_level(logging.ERROR, "onnxscript"):
        fold_constants(program.model)
    remove_unused_nodes(program.model)
    _refuse_size(x.const_value for x in program.model.graph.initializers.values())
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # its stack traces, with the paths of this machine
    program.model.metadata_props["classes"] = json.dumps(list_labels(model.classes, threshold))
    with replacing_own(path, force=force) as scratch:
        scratch.write_bytes(program.model_proto.SerializeToString())


def _refuse_size(weights: Iterable[Any]) -> None:
    if sum(x.nbytes for x in weights) > LARGEST_BYTES:
        raise FewsightError(
            "It exceeds an ONNX file's 2 GB. Fit it with smaller encoders or fewer examples."
        )


def _refuse_method(model: Model) -> None:
    if model.method.transductive:
        cause = "fits itself again for each picture"
    elif "captions" in model.choice.encoders:
        cause = "captions each picture"
    else:
        return
    raise FewsightError(
        f"{model.choice.method} {cause}, so it can't be exported. Fit with --method fusion."
    )
