"""Ten small images, and the calls that put them through an encoder."""

import numpy as np
import torch

from fewsight.data.dataset import content_key
from fewsight.encoders.backbone import Backbone, FeatureMaps
from tests import tiny

IMAGES = [tiny.sample(label, 0, (32, 32)) for label in range(10)]
ASKING = {"revision": "main", "prompt": "a", "prefix": "", "max_tokens": 6, "precision": "fp32"}


def inputs(images=IMAGES):
    files = [tiny.encoded(image) for image in images]
    return list(map(content_key, files)), lambda positions: [files[p] for p in positions]


def embed(model, images=IMAGES, **options):
    backbone = Backbone(str(model), **{"precision": "fp32"} | options)
    return torch.from_numpy(np.concatenate(list(backbone.embed(*inputs(images)))))


def folder_of(model):
    return Backbone(model).snapshot.folder


def feature_maps(model, **options):
    maps = FeatureMaps(str(model), precision="fp32", **options)
    return torch.from_numpy(np.concatenate(list(maps.embed(*inputs())))).float()
