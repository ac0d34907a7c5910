"""What a model keeps of an image's pixels, to know its near-copies when the file is gone.

Embeddings cannot do that: they put two solar cells closer than a photo and its mirror image.
Model files hold these bytes, so a change to them needs a new key there.
"""

import io
from collections.abc import Iterable
from zlib import crc32

import numpy as np
import torch
from PIL import Image, UnidentifiedImageError
from torch import Tensor
from torch.nn.functional import pad

from fewsight.data.decoding import each
from fewsight.data.images import decode
from fewsight.data.source import ImageFile
from fewsight.duplicates.thumbnails import SIDE, ZOOMS, filtered, lanczos, outline
from fewsight.parallel import batches

_COLOUR_SIDE = 4
_FREQUENCIES = 9  # along each axis
_SPECTRUM = 3 * _FREQUENCIES * (_FREQUENCIES + 1) // 2
FINE_SIDE = 64
_CHROMA_SIDE = FINE_SIDE // 2
_COARSE_PARTS = [SIDE**2, 3 * _COLOUR_SIDE**2, len(ZOOMS) * _SPECTRUM]
_PARTS = [*_COARSE_PARTS, FINE_SIDE**2, 2 * _CHROMA_SIDE**2, 1, 1, 4]
_EDGE_SLOPE = 4.0  # levels a pixel
_MAX_PLAIN_EDGES = 0.12  # the fraction of pixels on edges, in an image with a plain background
_YCBCR = torch.tensor([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])


def sign(images: Iterable[ImageFile]) -> Tensor:
    """(images, 8203) bytes.

    The coarse part has a grey thumbnail, a smaller one in colour, and spectra to search by. The
    fine part has a larger thumbnail in colour, and the size and encoding of the file.
    """
    found = [torch.empty(0, sum(_PARTS), dtype=torch.uint8)]
    for batch in batches(each(_thumbnails, images), 128):
        grey, colour, luma, chroma, *metadata = map(torch.stack, zip(*batch, strict=True))
        by_zoom = (_spectrum(outline(grey, zoom)) for zoom in range(len(ZOOMS)))
        plain = _detect_plain_background(luma, chroma)
        parts = [grey, colour, *by_zoom, luma, chroma, plain[:, None], *metadata]
        found.append(torch.cat([x.flatten(1).round().clamp(0, 255).byte() for x in parts], 1))
    return torch.cat(found)


def greys(signatures: Tensor) -> Tensor:
    """(images, SIDE, SIDE), with their contrast stretched."""
    return signatures.split(_PARTS, 1)[0].float().view(-1, SIDE, SIDE)


def colours(signatures: Tensor) -> Tensor:
    """(images, cells, 3), at the images' own brightness."""
    return signatures.split(_PARTS, 1)[1].float().view(-1, _COLOUR_SIDE**2, 3)


def spectra(signatures: Tensor) -> Tensor:
    """(zooms, images, dimensions), which no shift, flip or quarter turn changes."""
    return signatures.split(_PARTS, 1)[2].float().view(-1, len(ZOOMS), _SPECTRUM).transpose(0, 1)


def pad_coarse_signatures(coarse: Tensor) -> Tensor:
    """Full signatures from those that an earlier release stored, which lack the fine part."""
    return pad(coarse, (0, sum(_PARTS) - coarse.shape[1]))


def has_fine_part(signatures: Tensor) -> Tensor:
    return get_source_sides(signatures) > 0


def get_comparable_planes(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """For both sides of each pair, (pairs, 3, FINE_SIDE, FINE_SIDE): luma, and chroma about 0.

    If either signature of a pair lacks the fine part, both give their coarse grey thumbnail.
    """
    coarse_only = ~(has_fine_part(first) & has_fine_part(second))

    def get_planes(signatures: Tensor) -> Tensor:
        luma, chroma = (part.float() for part in signatures.split(_PARTS, 1)[3:5])
        luma = luma.view(-1, FINE_SIDE, FINE_SIDE)
        luma[coarse_only] = filtered(greys(signatures[coarse_only]), lanczos(SIDE, FINE_SIDE))
        chroma = (chroma - 128).masked_fill(coarse_only[:, None], 0)
        chroma = chroma.view(-1, 2, _CHROMA_SIDE, _CHROMA_SIDE)
        return torch.cat([luma[:, None], filtered(chroma, lanczos(_CHROMA_SIDE, FINE_SIDE))], 1)

    return get_planes(first), get_planes(second)


def have_equal_thumbnails(first: Tensor, second: Tensor) -> Tensor:
    """(pairs,), by the parts that both signatures have."""
    equal = [part.all(1) for part in (first == second).split(_PARTS, 1)]
    coarse_only = ~(has_fine_part(first) & has_fine_part(second))
    return equal[0] & equal[1] & (coarse_only | (equal[3] & equal[4]))


def has_plain_background(signatures: Tensor) -> Tensor:
    """(images,): whether an image has edges, but only in a small part."""
    return signatures.split(_PARTS, 1)[5][:, 0] > 0


def get_source_sides(signatures: Tensor) -> Tensor:
    """(images,): the shorter side of each image in pixels, up to 1,020."""
    return 4 * signatures.split(_PARTS, 1)[6][:, 0].float()


def get_encodings(signatures: Tensor) -> Tensor:
    """(images, 4): a checksum of each file's dimensions, format and JPEG quantization tables."""
    return signatures.split(_PARTS, 1)[7]


def _thumbnails(file: ImageFile) -> tuple[Tensor, ...]:
    data = file.read()
    image = decode(data, at_least=2 * SIDE)
    large = image.convert("L").resize((4 * SIDE, 4 * SIDE), Image.Resampling.BICUBIC)
    grey = filtered(torch.tensor(np.array(large)).float(), lanczos(4 * SIDE, SIDE))
    grey -= grey.min()
    colour = image.resize((_COLOUR_SIDE, _COLOUR_SIDE), Image.Resampling.BOX)
    grey = grey * 255 / grey.max().clamp_min(64)
    size, encoding = _read_header(data) or (image.size, "")
    checksum = crc32(f"{size} {encoding}".encode()).to_bytes(4)
    metadata = torch.tensor([max(1, min(size) / 4)]), torch.tensor(list(checksum)).float()
    return grey, torch.tensor(np.array(colour)).float(), *_compute_fine_planes(image), *metadata


def _compute_fine_planes(image: Image.Image) -> tuple[Tensor, Tensor]:
    """Luma, and chroma at half its resolution, offset by 128."""
    width, height = (min(side, 3 * FINE_SIDE) for side in image.size)
    pixels = np.array(image.resize((width, height), Image.Resampling.BICUBIC), np.float32)
    planes = (_YCBCR @ torch.from_numpy(pixels).view(-1, 3).T).view(3, height, width)
    luma = lanczos(height, FINE_SIDE) @ planes[0] @ lanczos(width, FINE_SIDE).T
    return luma, lanczos(height, _CHROMA_SIDE) @ planes[1:] @ lanczos(width, _CHROMA_SIDE).T + 128


def _detect_plain_background(luma: Tensor, chroma: Tensor) -> Tensor:
    """(images,): 1 or 0."""
    planes = torch.cat([luma[:, None], filtered(chroma, lanczos(_CHROMA_SIDE, FINE_SIDE))], 1)
    slopes = torch.stack(torch.gradient(planes, dim=(2, 3))).square().sum((0, 2)).sqrt()
    edge_fraction = (slopes > _EDGE_SLOPE).float().mean((1, 2))
    return ((edge_fraction > 0) & (edge_fraction < _MAX_PLAIN_EDGES)).float()


def _read_header(data: bytes) -> tuple[tuple[int, int], str] | None:
    """The dimensions and the encoding, or None for a file that only tifffile reads."""
    try:
        with Image.open(io.BytesIO(data)) as header:
            return header.size, f"{header.format} {getattr(header, 'quantization', '')}"
    except UnidentifiedImageError:
        return None


def _spectrum(outlines: Tensor) -> Tensor:
    # Amplitudes ignore shifts. A flip swaps the two diagonals, and a turn the two axes.
    amplitudes, frequency = torch.fft.rfft2(outlines).abs(), torch.arange(_FREQUENCIES)
    rising, falling = (amplitudes[:, rows, :_FREQUENCIES] for rows in (frequency, -frequency))
    both, gap = rising + falling, (rising - falling).abs()
    parts = torch.stack([both + both.mT, (both - both.mT).abs(), gap + gap.mT], 1)
    rows, columns = torch.triu_indices(_FREQUENCIES, _FREQUENCIES)
    return 9 * parts[:, :, rows, columns].sqrt()  # to fill a byte
