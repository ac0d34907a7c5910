"""Near-copies: which images count as such, and that they leave the estimate as it was."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from fewsight.classifier.model import Model
from fewsight.data.source import ImageFile
from fewsight.duplicates.index import CopyIndex, components
from tests.test_cli import TINY, fewsight, in_a_scratch_folder, predict  # noqa: F401
from tests.tiny import encoded, sample


def photo(seed, size=(160, 120)):
    """Blotches of several sizes."""
    rng = np.random.default_rng(seed)
    layers = (Image.fromarray(rng.integers(0, 230, (n, n, 3), np.uint8)) for n in (3, 8, 20))
    return Image.fromarray(np.mean([x.resize(size) for x in layers], 0).astype(np.uint8))


def cell(seed):
    """A machined part: the same bars on each, and a few faint marks of its own."""
    image = Image.new("L", (160, 160), 170)
    draw = ImageDraw.Draw(image)
    across, down = np.random.default_rng(seed).integers([15, 0], [135, 25], (4, 2)).T
    for x, y in zip(across, down + np.array([36, 36, 91, 91]), strict=True):
        draw.ellipse((x, y, x + 8, y + 8), 155)
    for y in (25, 80, 135):
        draw.line((0, y, 160, y), 70, 4)
    return image


def ring(seed):
    """The letter o, in a shaky hand."""
    angles, rng = np.linspace(0, 2 * np.pi, 12, endpoint=False), np.random.default_rng(seed)
    points = 52 + rng.normal(28, 3, 12) * np.stack([np.cos(angles), np.sin(angles)])
    image = Image.new("L", (105, 105), 255)
    ImageDraw.Draw(image).polygon(points.T.ravel().tolist(), outline=0, width=3)
    return image


def burst(image, frames=5):
    spare = frames - 1
    return [
        image.crop((k, k, image.width - spare + k, image.height - spare + k)) for k in range(frames)
    ]


def files(images, first=0):
    return {
        str(n): ImageFile("", encoded(image, "JPEG", quality=90).__bytes__)
        for n, image in enumerate(images, first)
    }


def sets(index):
    numbers = components(len(index.keys), index.links_among(index.keys, [0] * len(index.keys)))
    keys = np.array(index.keys, dtype=int)
    return sorted(sorted(keys[numbers == n].tolist()) for n in set(numbers))


def write(folder, classes):
    for label, images in classes.items():
        Path(folder, label).mkdir(parents=True, exist_ok=True)
        for n, image in enumerate(images):
            image.save(Path(folder, label, f"{n:02}.png"))
    return folder


EDITS = {
    **{turn.name: lambda x, turn=turn: x.transpose(turn) for turn in Image.Transpose},
    "shifted": lambda x: burst(x)[4],
    "cropped": lambda x: ImageOps.crop(x, 8),
    "cropped on one side": lambda x: x.crop((12, 0, x.width, x.height)),
    "resized": lambda x: x.resize((90, 90)),
    "brightened": lambda x: ImageEnhance.Brightness(x).enhance(1.25),
    "grey": lambda x: x.convert("L"),
    "tilted": lambda x: ImageOps.crop(x.rotate(2, Image.Resampling.BICUBIC), 4),
    "all at once": lambda x: ImageOps.mirror(burst(x)[3]).rotate(90, expand=True).reduce(2),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_copy_is_found(edit):
    images = [*map(photo, range(6)), EDITS[edit](photo(2))]
    assert sets(CopyIndex().updated([], files(images))) == [[0], [1], [2, 6], [3], [4], [5]]


@pytest.mark.parametrize("draw", [cell, ring])
def test_plain_images_of_one_kind_are_not_copies_but_their_frames_are(draw):
    images = [frame for seed in range(12) for frame in burst(draw(seed), 2)]
    assert sets(CopyIndex().updated([], files(images))) == [[n, n + 1] for n in range(0, 24, 2)]


def test_blank_images_are_copies_only_of_their_like():
    blanks = [
        Image.new("RGB", (side, side), c) for side, c in [(1, "red"), (9, "blue"), (64, "red")]
    ]
    assert sets(CopyIndex().updated([], files([*blanks, photo(0)]))) == [[0, 2], [1], [3]]


@pytest.mark.parametrize("step", [1, 7, 100])
def test_any_number_order_and_division_into_updates(step):
    # Two heaps of equal images, each larger than the neighbours that one search looks at.
    images = [photo(0)] * 20 + [ImageOps.crop(photo(0), 7)] * 20 + burst(photo(1)) + [photo(2)]
    every, index = files(images), CopyIndex()
    order = np.random.default_rng(step).permutation(list(every)).tolist()
    for start in range(0, len(order), step):
        index = index.updated(index.keys, {key: every[key] for key in order[start : start + step]})
    assert sets(index) == [list(range(40)), list(range(40, 45)), [45]]
    assert sets(index.updated(map(str, range(0, 46, 4)), {})) == [list(range(0, 40, 4)), [40, 44]]


def test_many_copies_of_one_example_change_neither_the_estimate_nor_the_model():
    classes = {
        "a": [sample(1, 30), *(sample(0, n) for n in range(5))],
        "b": [sample(1, n) for n in range(6)],
    }
    results = []
    for copies in (0, 20):
        for n in range(copies):
            classes["a"][0].save(f"d/a/copy {n}.png", compress_level=n % 10)
        estimate = fewsight("fit", write("d", classes), "-o", "m", *TINY).splitlines()[1]
        model, rows = Model.load(Path("m")), predict("d/b")
        numbers = [model.logit_scale, *model.held_out, *(float(r["probability"]) for r in rows)]
        results.append((estimate.partition(", on")[0], numbers))
    assert results[1] == (results[0][0], pytest.approx(results[0][1], abs=1e-3))


def test_a_class_that_is_one_burst_is_named_as_untested():
    classes = {c: [photo([ord(c), n]) for n in range(6)] for c in "ab"} | {"c": burst(photo(0))}
    told = fewsight("fit", write("d", classes), "-o", "m", *TINY)
    assert "on 12 of 17 pictures.\nNot in that estimate" in told
    assert "of a class (1):\n  c\n" in told


def test_bursts_in_later_updates_leave_the_estimate_and_the_threshold_their_sample_size():
    originals = {label: [photo([ord(label), n]) for n in range(6)] for label in "ab"}
    for frame in range(3):
        frames = {c: [burst(x)[frame] for x in images] for c, images in originals.items()}
        options = ["--update"] if frame else TINY
        told = fewsight("fit", write(f"frame {frame}", frames), "-o", "m", *options)
        for file in Path(f"frame {frame}").glob("*/*"):
            file.unlink()
    assert "on 36 of 36 pictures, in 12 groups" in told
    assert "Duplicates, or nearly (24)" in told
    assert len(Model.load(Path("m")).held_out) == 12


def test_a_mirror_image_with_another_label_is_no_duplicate_but_a_plain_copy_is():
    left = [photo(n) for n in range(10)]
    right = [*map(ImageOps.mirror, left[1:]), burst(left[0])[1]]
    told = fewsight("fit", write("d", {"left": left, "right": right}), "-o", "m", *TINY)
    assert "on 20 of 20 pictures, in 10 groups" in told
    assert told.endswith("(1):\n  d/left/00.png and d/right/09.png, labelled left and right\n")


def test_images_from_a_fixed_camera_keep_their_estimate():
    def scene(n, colour):
        image = photo(0)
        ImageDraw.Draw(image).rectangle((20 + 15 * n, 50, 24 + 15 * n, 54), colour)
        return image

    classes = {colour: [scene(n, colour) for n in range(6)] for colour in ("black", "white")}
    told = fewsight("fit", write("d", classes), "-o", "m", *TINY)
    assert "on 12 of 12 pictures." in told
    assert "Duplicates" not in told
