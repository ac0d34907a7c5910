"""Tell the images of one scene apart by how each deviates from the scene.

Their spectra are nearly equal, so a search by those misses copies that were cropped or relit.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, normalize

from fewsight.duplicates.alignment import align_pairs
from fewsight.duplicates.residuals import compute_residuals
from fewsight.parallel import batches

_TEMPLATE_IMAGES = 64  # at most, for the median of a scene
_MIN_SPREAD = 0.05  # of a residual across a scene, to which deviations are scaled
_NEIGHBOURS = 5
_MAX_JITTER = 0.025  # of half a side, between the parts under a fixed camera


class Registration(NamedTuple):
    """An image in the frame of its scene's reference image."""

    transform: Tensor
    residual: Tensor


def register_images(signatures: Tensor, reference: Tensor) -> list[Registration]:
    references = reference.expand_as(signatures)
    transforms = align_pairs(signatures, references, same_scene=True).transform
    residuals = avg_pool2d(compute_residuals(signatures, references, transforms).planes, 2)
    return list(map(Registration, transforms, residuals.flatten(1).half(), strict=True))


def compute_deviations(registrations: Sequence[Registration]) -> Tensor:
    """(images, dimensions): how each image differs from the median of the scene."""
    residuals = torch.stack([registration.residual for registration in registrations]).float()
    residuals -= residuals[:: len(residuals) // _TEMPLATE_IMAGES + 1].median(0).values
    return residuals.div_(residuals.abs().mean(0) + _MIN_SPREAD)


def iterate_similarities(
    deviations: Tensor, queries: Sequence[int]
) -> Iterator[tuple[list[int], Tensor]]:
    """Blocks of `queries`, twice each, with their similarities (queries, images).

    Images with one edit share its artefacts, and may be each other's nearest neighbours. So the
    second pass is for what a query does not share with those.
    """
    vectors = _emphasise_peaks(deviations)
    for block in batches(queries, 256):
        similarities = vectors[block] @ vectors.T
        neighbours = similarities.topk(min(_NEIGHBOURS, len(vectors))).indices
        yield block, similarities
        unshared = deviations[block] - deviations[neighbours].median(1).values
        yield block, _emphasise_peaks(unshared) @ vectors.T


def _emphasise_peaks(deviations: Tensor) -> Tensor:
    """Unit vectors in which a local change outweighs noise."""
    return normalize(deviations * deviations.abs(), dim=1)


def is_camera_static(registrations: Sequence[Registration]) -> bool:
    """Whether at least half of the images share one position."""
    # Only the offsets, since a symmetric part may register in any orientation.
    offsets = torch.stack([registration.transform[:2, 2] for registration in registrations])
    jitter = (offsets - offsets.median(0).values).abs().amax(1)
    return bool(jitter.median() < _MAX_JITTER)
