"""Images with over 8 bits a channel keep their content, in files, PIL images and arrays."""

import io

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image

from fewsight.data.images import decode, from_array, is_plain, to_rgb
from fewsight.errors import FewsightError
from tests.tiny import encoded, sample

_SMOOTH = np.asarray(sample(0, 0, (10, 8)).resize((80, 64), Image.Resampling.BICUBIC), float)
COLOUR = np.interp(_SMOOTH, np.percentile(_SMOOTH, [2, 98]), (0, 255)).round()  # fills the range
GREY = np.interp(_SMOOTH[..., 0], np.percentile(_SMOOTH[..., 0], [2, 98]), (0, 255)).round()
both = pytest.mark.parametrize("original", [GREY, COLOUR], ids=["grey", "colour"])


def tiff(values, **options):
    file = io.BytesIO()
    photometric = "rgb" if values.ndim == 3 else "minisblack"
    tifffile.imwrite(file, values, **{"photometric": photometric} | options)
    return file.getvalue()


def png(values):
    return imagecodecs.png_encode(values.astype(np.uint16))


def ppm(values, white, plain=False):
    kind = (2 if plain else 5) + (values.ndim == 3)
    header = f"P{kind}\n# a comment\n{values.shape[1]} {values.shape[0]}\n{white}\n".encode()
    text = " ".join(map(str, values.astype(int).ravel())).encode()
    return header + (text if plain else values.astype(">u2").tobytes())


def measured(original):
    """From 0 to 1, with detail below the eighth bit, as a sensor gives it."""
    return (original + np.random.default_rng(0).uniform(-0.5, 0.5, original.shape)).clip(
        0, 255
    ) / 255


def gap(image, original):
    return np.abs(np.asarray(image, dtype=float) - np.atleast_3d(original))


UNITS = {
    "10 bits": lambda x: (x * 1023).round().astype(np.uint16),
    "12 bits": lambda x: (x * 4095).round().astype(np.uint16),
    "14 bits": lambda x: (x * 16383).round().astype(np.uint16),
    "16 bits": lambda x: (x * 65535).round().astype(np.uint16),
    "centikelvin": lambda x: (29000 + x * 2000).astype(np.uint16),
    "Hounsfield": lambda x: (x * 3000 - 1000).astype(np.int16),
    "signed bytes": lambda x: (x * 255 - 128).round().astype(np.int8),
    "signed 32 bits": lambda x: (x * 4e9 - 2e9).astype(np.int32),
    "unsigned 32 bits": lambda x: (x * 4e9).astype(np.uint32),
    "decibels": lambda x: (x * 30 - 35).astype(np.float32),
    "kelvin": lambda x: (x * 20 + 280).astype(np.float32),
    "just over 1": lambda x: (x * 1.01).astype(np.float32),
    "half floats": lambda x: x.astype(np.float16),
    "tiny": lambda x: x * 1e-12,
    "a ripple on an offset": lambda x: 1e9 + x,
}


@both
@pytest.mark.parametrize("unit", UNITS)
def test_any_unit_gives_the_original_from_a_file_or_an_array(original, unit):
    values = UNITS[unit](measured(original))
    image = decode(tiff(values))
    assert gap(image, original).max() <= 2
    assert image.tobytes() == from_array(values).tobytes()
    assert not is_plain(tiff(values))


SAVERS = {
    "PNG": png,
    "LZW": lambda v: tiff(v, compression="lzw", predictor=True),
    "tiled, big-endian": lambda v: tiff(v, tile=(32, 32), byteorder=">"),
    "BigTIFF": lambda v: tiff(v, bigtiff=True),
    "planes": lambda v: tiff(v.transpose(2, 0, 1)) if v.ndim == 3 else tiff(v),
    "bands": lambda v: tiff(v, photometric="minisblack", planarconfig="contig"),
    "PPM": lambda v: ppm(v, 4095),
    "PPM that claims 16 bits": lambda v: ppm(v, 65535),
    "PPM as text": lambda v: ppm(v, 4095, plain=True),
    "with alpha": lambda v: png(np.dstack([v, np.full(v.shape[:2], 65535)])),
}


@both
@pytest.mark.parametrize("saver", SAVERS)
def test_12_bits_in_any_kind_of_file(original, saver):
    file = SAVERS[saver](UNITS["12 bits"](measured(original)))
    assert gap(decode(file), original).max() <= 1
    assert not is_plain(file)


@both
def test_10_bit_heif(original):
    mode = "RGB;16" if original.ndim == 3 else "I;16"
    file = io.BytesIO()
    heif = pillow_heif.from_bytes(mode, (80, 64), (original * 257).astype(np.uint16).tobytes())
    heif.save(file, quality=-1, chroma=444)
    assert gap(decode(file.getvalue()), original).max() <= 3


@both
def test_an_opened_pil_image_equals_its_file_each_time(original):
    file = png(measured(original) * 4095)
    opened = Image.open(io.BytesIO(file))
    assert to_rgb(opened).tobytes() == to_rgb(opened).tobytes() == decode(file).tobytes()


def test_a_pil_image_in_memory_equals_its_array():
    values = UNITS["decibels"](measured(GREY))
    assert to_rgb(Image.fromarray(values)).tobytes() == from_array(values).tobytes()


@pytest.mark.parametrize("factor", [257, 256, 64, 16, 4, 1])
@pytest.mark.parametrize("photo", [COLOUR, GREY, COLOUR // 16, GREY // 10 + 200], ids=range(4))
def test_a_widened_copy_equals_its_photo_however_dark_or_flat(photo, factor):
    assert gap(decode(png(photo * factor)), photo).max() == 0
    assert gap(from_array((photo / 255).astype(np.float32)), photo).max() == 0


@pytest.mark.parametrize("factor", [257, 256, 1, 1 / 255])
@pytest.mark.parametrize("level", [0, 7, 64, 200, 255])
def test_a_copy_of_one_colour_keeps_it(level, factor):
    assert gap(from_array(np.full((8, 8), level * factor)), level).max() == 0


@pytest.mark.parametrize("white", [1, 255, 1023, 4095, 16383, 65535])
@pytest.mark.parametrize(("low", "high"), [(0, 100), (60, 160), (150, 255)])
def test_brightness_is_kept_in_a_usual_range(white, low, high):
    original = low + measured(GREY) * (high - low)
    assert gap(from_array(original / 255 * white), original).max() <= 1


@pytest.mark.parametrize("shift", [0, 0.5, -0.5])
def test_no_jump_between_neighbours_at_any_scale(shift):
    values = measured(GREY)[::2, ::2] + shift
    scales = 0.05 * 1.01 ** np.arange(1500)  # up to 150,000
    means = [np.asarray(from_array(values * scale)).mean() for scale in scales]
    assert np.abs(np.diff(means)).max() < 15


@pytest.mark.parametrize("unit", ["12 bits", "centikelvin", "decibels"])
def test_hot_pixels_do_not_set_the_range(unit):
    values = UNITS[unit](measured(GREY))
    rows, columns = np.arange(3, 60, 6), np.arange(5, 75, 7)
    values[rows, columns] = np.linspace(40000, 65535, 10)
    assert np.percentile(gap(decode(tiff(values)), GREY), 99) <= 2


@pytest.mark.parametrize(
    ("unit", "mark"),
    [
        *[("decibels", mark) for mark in (np.nan, np.inf, -np.inf, -9999, -3.4e38)],
        ("tiny", np.finfo(float).min),
        ("Hounsfield", -32768),
        ("12 bits", 65535),
        ("centikelvin", 0),
    ],
)
def test_missing_data_does_not_set_the_range(unit, mark):
    values = UNITS[unit](measured(GREY))
    marked = np.vstack([values, np.full_like(values, mark)])
    assert gap(decode(tiff(marked)).crop((0, 0, 80, 64)), GREY).max() <= 2


@pytest.mark.parametrize("size", [(1, 2), (2, 9), (50, 50), (1500, 1500)])
@pytest.mark.parametrize(("ground", "speck"), [(0, 3.3), (30000, 30001), (-5, -5.1), (np.nan, -7)])
def test_a_single_speck_shows(size, ground, speck):
    values = np.full(size, ground, np.float32)
    values[-1, -1] = speck
    assert np.ptp(np.asarray(from_array(values))) > 100


def test_an_image_of_missing_data_alone_is_black():
    assert not np.asarray(from_array(np.full((8, 8), np.nan))).any()


def test_orientation_and_inverted_grey():
    values = UNITS["12 bits"](measured(COLOUR))
    rotated = np.ascontiguousarray(np.rot90(values))
    assert gap(decode(tiff(rotated, extratags=[(274, "H", 1, 6)])), COLOUR).max() <= 1
    exif = Image.Exif()
    exif[274] = 6
    file = encoded(Image.fromarray(rotated[..., 0]), exif=exif)
    assert gap(decode(file), COLOUR[..., 0]).max() <= 1
    inverted = tiff(4095 - values[..., 0], photometric="miniswhite")
    assert gap(decode(inverted), COLOUR[..., 0]).max() <= 1


def test_deep_alpha_equals_8_bit_alpha():
    rgba = np.dstack([COLOUR, GREY]).astype(np.uint8)
    expected = np.asarray(decode(encoded(Image.fromarray(rgba))))
    assert gap(decode(png(rgba * 257.0)), expected).max() == 0
    assert gap(from_array(rgba / 255), expected).max() == 0
    premultiplied = np.dstack([COLOUR * GREY[..., None] / 255, GREY]) * 257
    file = tiff(premultiplied.astype(np.uint16), extrasamples=["assocalpha"])
    assert gap(decode(file), expected).mean() < 2


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (tiff(np.ones((8, 8, 13), np.uint16), photometric=1, planarconfig=1), "13 bands"),
        (tiff(np.ones((8, 8), np.complex64)), "kind of TIFF"),
        (tiff(COLOUR.astype(np.float32))[:-300], "damaged"),
        (tiff(COLOUR.astype(np.uint16), compression="zlib")[:-300], "damaged"),
        (png(COLOUR * 16)[:-300], "damaged"),
        (ppm(COLOUR, 4095)[:-300], "damaged"),
        (ppm(COLOUR, 4095, plain=True)[:-300], "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_deep_file_says_why(file, cause):
    with pytest.raises(FewsightError, match=cause):
        decode(file)
