"""Under a fixed camera, distinct shots are no near-copies, and copies of a shot still are."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance

from fewsight.artifacts import read_weights, write_weights
from fewsight.classifier.migration import load_model
from fewsight.classifier.model import Model
from fewsight.duplicates import search
from fewsight.duplicates.index import CopyIndex, Match, components
from tests.test_cli import TINY, fewsight, in_a_scratch_folder, predict  # noqa: F401
from tests.test_copies import EDITS, files, photo, sets, write

COLOURS = ("red", "green")
SIZE = (240, 180)


def add_dot(image, colour, x, y, radius=3):
    image = image.copy()
    ImageDraw.Draw(image).ellipse((x - radius, y - radius, x + radius, y + radius), colour)
    return image


def add_noise(image, seed):
    pixels = np.random.default_rng(seed).normal(np.asarray(image), 3)
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


def draw_scene(number, colour=None):
    """One photograph, with a small dot at another position for each `number` below 48."""
    x, y = 36 + 24 * (number % 8), 30 + 24 * (number // 8)
    return add_dot(photo(0, SIZE), colour or COLOURS[number % 2], x, y)


def draw_bottle(seed, *, chipped=False):
    """The same rings on white, with highlights of its own, in about the same position."""
    rng, image = np.random.default_rng(seed), Image.new("RGB", (448, 448), "white")
    draw, centre = ImageDraw.Draw(image), rng.uniform(220, 228, 2)
    for radius, grey in [(200, 60), (180, 110), (165, 50), (140, 90), (120, 70), (95, 25)]:
        draw.ellipse([*(centre - radius), *(centre + radius)], (grey, grey, grey + 10))
    for angle in rng.uniform(0, 360, 4):
        draw.arc([*(centre - 155), *(centre + 155)], angle, angle + 12, (170, 120, 90), 5)
    if chipped:
        angle = rng.uniform(0, 360)
        draw.arc([*(centre - 140), *(centre + 140)], angle, angle + 40, (200, 200, 190), 40)
    return image.reduce(2)


def relight(image):
    """Warmer, with another gamma, and dimmer on the left."""
    gain = np.linspace(0.75, 1, image.width)[:, None] * [1, 0.9, 0.7]
    return Image.fromarray((255 * (np.asarray(image) / 255) ** 0.8 * gain).astype(np.uint8))


def darken(image):
    return ImageEnhance.Brightness(image).enhance(0.6)


def find_links(images, labels):
    index = CopyIndex().updated([], files(images))
    return index.links_among(index.keys, labels)


@pytest.mark.parametrize("draw", [draw_scene, draw_bottle])
@pytest.mark.parametrize("count", [2, 3, 12])
@pytest.mark.parametrize("class_count", [1, 2])
def test_shots_of_a_fixed_camera_are_distinct(draw, count, class_count):
    images = [add_noise(draw(n), n) for n in range(count)]
    assert find_links(images, [n % class_count for n in range(count)]) == []


@pytest.mark.parametrize("draw", [draw_scene, draw_bottle])
def test_shots_of_a_fixed_camera_are_distinct_among_other_images(draw):
    images = [*map(draw, range(10)), *map(photo, range(1, 25))]
    assert find_links(images, [0] * 10 + [1] * 24) == []


@pytest.mark.parametrize("draw", [draw_scene, draw_bottle])
def test_each_edited_copy_joins_its_own_shot(draw):
    names = ["ROTATE_90", "FLIP_LEFT_RIGHT", "shifted", "cropped", "resized", "brightened"]
    edits = [*(EDITS[name] for name in names), relight, darken]
    originals = [draw(n) for n in range(16)]
    copies = [edits[n % len(edits)](image) for n, image in enumerate(originals)]
    index = CopyIndex().updated([], files(originals + copies))
    assert sets(index) == [[n, n + 16] for n in range(16)]


def test_a_copy_too_small_to_show_the_difference_joins_no_two_shots():
    originals = [draw_scene(n) for n in range(6)]
    links = find_links([*originals, photo(0, SIZE).reduce(6), originals[0].reduce(6)], [0] * 8)
    assert len(set(components(8, links)[:6])) == 6


def test_frames_that_differ_in_sensor_noise_are_distinct_if_they_make_up_the_classes():
    frames = [add_noise(draw_scene(0, COLOURS[n % 2]), n) for n in range(12)]
    assert find_links(frames, [n % 2 for n in range(12)]) == []


def test_one_object_at_many_positions_on_a_plain_background_is_distinct():
    background = Image.new("RGB", SIZE, "white")
    images = [add_dot(background, COLOURS[n % 2], 36 + 6 * n, 70, 12) for n in range(12)]
    assert find_links(images, [n % 2 for n in range(12)]) == []


@pytest.mark.parametrize(("step", "match"), [(0, Match.COPY), (10, Match.LIKELY)])
def test_short_bursts_from_a_tripod_are_linked(step, match):
    frames = [
        add_noise(add_dot(photo(n // 3), "blue", 60 + step * (n % 3), 60, 5), n) for n in range(18)
    ]
    expected = [(n - n % 3, n, match) for n in range(18) if n % 3]
    assert find_links(frames, [n // 9 for n in range(18)]) == expected


def test_long_bursts_from_several_sites_are_linked():
    frames = [
        add_noise(add_dot(photo(n // 10), "blue", 30 + 10 * (n % 10), 60, 5), n) for n in range(60)
    ]
    links = find_links(frames, [n // 30 for n in range(60)])
    assert components(60, links).tolist() == [n // 10 for n in range(60)]


def test_adding_an_image_to_a_scene_registers_only_that_image(monkeypatch):
    index = CopyIndex().updated([], files(map(draw_scene, range(10))))
    register_images, counts = search.register_images, []

    def count_images(signatures, reference):
        counts.append(len(signatures))
        return register_images(signatures, reference)

    monkeypatch.setattr(search, "register_images", count_images)
    index = index.updated(index.keys, files([EDITS["cropped"](draw_scene(4))], first=10))
    assert counts == [1]
    assert [4, 10] in sets(index)


def write_bottles(directory, seeds):
    classes = {
        "good": [draw_bottle(seed) for seed in seeds],
        "chipped": [draw_bottle([1, seed], chipped=True) for seed in seeds[:5]],
    }
    return write(directory, classes)


def write_scenes(directory, numbers):
    return write(
        directory, {c: [draw_scene(n) for n in numbers[k::2]] for k, c in enumerate(COLOURS)}
    )


def get_probabilities(directory):
    return [(row["label"], float(row["probability"])) for row in predict(directory)]


def test_score_tests_every_distinct_part():
    fewsight("fit", write_bottles("train", range(10)), "-o", "m", *TINY)
    output = fewsight("score", "m", write_bottles("test", range(10, 20)))
    assert "on 15 of 15 pictures.\n" in output


def test_score_leaves_out_recompressed_training_images_of_one_scene():
    fewsight("fit", write_scenes("train", range(12)), "-o", "m", *TINY)
    write_scenes("test", range(12, 18))
    for path in Path("train").glob("*/*"):
        Image.open(path).save(Path("test", path.parent.name, f"copy {path.stem}.jpg"))
    output = fewsight("score", "m", "test")
    assert "on 6 of 18 pictures.\n" in output
    assert "in a group with one (12):" in output


@pytest.mark.parametrize("prefix", ["0", "z"], ids=["copies first", "copies last"])
def test_relit_copies_of_one_class_change_neither_the_predictions_nor_the_estimate(prefix):
    write_bottles("train", range(10))
    write_bottles("test", range(10, 15))
    estimate = fewsight("fit", "train", "-o", "m", *TINY).splitlines()[1].partition(", on")[0]
    expected = [(label, pytest.approx(p, abs=1e-3)) for label, p in get_probabilities("test")]
    for path in list(Path("train/good").iterdir()):
        relight(Image.open(path)).save(path.with_stem(f"{prefix} {path.stem}"))
    output = fewsight("fit", "train", "-o", "m", *TINY)
    assert f"{estimate}, on 25 of 25 pictures, in 15 groups." in output
    assert get_probabilities("test") == expected


def write_coarse_model(links):
    """Rewrite `m` as the release that stored 2,053 bytes of each signature, and links."""
    stored = read_weights(Path("m"))
    weights = {name: x for name, x in stored.items() if not name.startswith("copies/")}
    weights |= {"signed": stored["copies/keys"], "links": links, "scoring": 2}
    write_weights(Path("m"), weights | {"signatures": stored["copies/signatures"][:, :2053]})


@pytest.mark.parametrize("files_exist", [True, False])
def test_an_update_replaces_the_false_links_of_an_earlier_release(files_exist):
    fewsight("fit", write_bottles("train", range(10)), "-o", "m", *TINY)
    write_coarse_model([[5, 6, Match.COPY], [7, 8, Match.COPY]])
    if not files_exist:
        shutil.rmtree("train")
    write("more", {"good": [EDITS["ROTATE_90"](draw_bottle(3)), draw_bottle(20)]})
    assert len(predict("more")) == 2
    model = load_model(Path("m"))
    assert len(model.held_out) == 13  # calibrated anew, with the stored links
    model.save(Path("m"))
    assert "on 17 of 17 pictures, in 16 groups" in fewsight("fit", "more", "-o", "m", "--update")
    model = Model.load(Path("m"))
    assert model.links == [(8, 15, Match.VARIANT)]
    assert len(model.copies.complete_keys) == (17 if files_exist else 2)


def test_a_model_of_an_earlier_release_opens_without_a_search_or_a_calibration(monkeypatch):
    fewsight("fit", write_bottles("train", range(5)), "-o", "m", *TINY)
    write_bottles("test", range(10, 12))
    expected = predict("test")
    write_coarse_model([])
    monkeypatch.delattr(search.Search, "add_rows")
    monkeypatch.delattr(Model, "calibrated")
    assert predict("test") == expected
