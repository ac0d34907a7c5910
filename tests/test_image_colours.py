"""Transparency and colour profiles."""

import struct

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageDraw, ImageFilter

from fewsight.data.images import decode, from_array, is_plain, to_rgb
from tests.tiny import encoded, sample

PHOTO = sample(0, 0)
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
LINEAR_RGB = imagecodecs.cms_profile(
    "rgb", whitepoint=[0.3127, 0.329, 1], primaries=[0.64, 0.33, 0.3, 0.6, 0.15, 0.06], gamma=1.0
)
LINEAR_GREY = imagecodecs.cms_profile("gray", gamma=1.0)


def strokes(colour, side=100, width=3):
    alpha = Image.new("L", (side, side))
    ImageDraw.Draw(alpha).line([10, 10, side - 10, side // 2, 10, side - 10], 255, width)
    image = Image.new("RGBA", alpha.size, colour)
    image.putalpha(alpha)
    return image


def on_white(image):
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def with_colour_key(image):
    keyed = Image.new("RGB", image.size, (1, 2, 3))
    keyed.paste(image, mask=image)
    return encoded(keyed, transparency=(1, 2, 3))


@pytest.mark.parametrize("colour", ["white", "ivory", "#ddd", "pink", "yellow", "grey", "black"])
@pytest.mark.parametrize(
    "save",
    [
        encoded,
        with_colour_key,
        lambda image: encoded(image.quantize()),
        lambda image: encoded(image, "GIF"),
        lambda image: encoded(image, "WEBP", lossless=True),
        lambda image: encoded(image, "TIFF"),
        lambda image: imagecodecs.png_encode(np.asarray(image) * np.uint16(257)),
    ],
)
def test_strokes_of_any_colour_show_on_white(colour, save):
    image = strokes(colour)
    file, drawn = save(image), np.asarray(image)[..., 3] > 0
    ink = np.asarray(decode(file)).min(2)
    assert ink[~drawn].min() == 255
    assert ink[drawn].max() < 200
    assert not is_plain(file)


def test_white_strokes_in_any_form_are_alike_and_differ_from_black_ones():
    white = strokes("white")
    forms = [decode(encoded(white.convert("LA"))), to_rgb(white), from_array(np.asarray(white))]
    assert {form.tobytes() for form in forms} == {decode(encoded(white)).tobytes()}
    assert forms[0].tobytes() != to_rgb(strokes("black")).tobytes()


def test_white_strokes_show_beside_dark_ones():
    image = Image.new("RGBA", (200, 100))
    image.paste(strokes("white"))
    image.paste(strokes("navy"), (100, 0))
    assert np.asarray(to_rgb(image))[:, :100].min() < 100


@pytest.mark.parametrize("alpha", [1, 40, 255])
def test_the_least_of_white_content_shows(alpha):
    image = Image.new("RGBA", (3000, 2000), (255, 255, 255, 0))
    image.putpixel((7, 1999), (255, 255, 255, alpha))
    assert np.ptp(np.asarray(to_rgb(image)))


def test_an_alpha_channel_left_at_zero_hides_nothing():
    image = PHOTO.copy()
    image.putalpha(0)
    assert decode(encoded(image)).tobytes() == PHOTO.tobytes()


def ordinary_images():
    yield from (strokes(colour) for colour in ("black", "red", "grey", "yellow"))
    yield strokes("black", 1500, 2)
    yield strokes("black").filter(ImageFilter.GaussianBlur(2))
    for fill, outline, width in [("white", "black", 2), ("navy", "white", 1)]:
        shape = Image.new("RGBA", (100, 100))
        ImageDraw.Draw(shape).ellipse([10, 10, 90, 90], fill, outline, width)
        yield shape
    page = on_white(strokes("black")).convert("RGBA")
    page.paste((0, 0, 0, 0), (0, 0, 6, 6))  # as in a screenshot with round corners
    yield page
    translucent = PHOTO.copy()
    translucent.putalpha(100)
    yield translucent


@pytest.mark.parametrize("image", list(ordinary_images()))
def test_what_shows_on_white_is_left_as_it_is(image):
    assert decode(encoded(image)).tobytes() == on_white(image).tobytes()


def linear(image):
    """The values that look like `image` under a profile with a gamma of 1."""
    values = np.asarray(image) / 255
    return np.where(values < 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def gap(image, expected):
    return np.abs(np.asarray(image, dtype=int) - np.asarray(expected.convert("RGB"))).mean()


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        *[("RGB", kind) for kind in ("PNG", "TIFF", "WEBP", "AVIF")],
        *[(mode, "PNG") for mode in ("RGBA", "P", "L", "LA")],
        ("L", "JPEG"),
    ],
)
def test_a_profile_is_applied(mode, kind):
    grey = mode.startswith("L")
    photo = PHOTO.resize((160, 128)).convert("L" if grey else "RGB")
    stored = Image.fromarray((linear(photo) * 255).round().astype(np.uint8)).convert(
        mode, palette=Image.Palette.ADAPTIVE
    )
    file = encoded(stored, kind, icc_profile=LINEAR_GREY if grey else LINEAR_RGB, quality=100)
    assert gap(decode(file), photo) < 6 < gap(stored.convert("RGB"), photo) / 5
    assert to_rgb(decode(file)).tobytes() == decode(file).tobytes()
    assert not is_plain(file)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_a_deep_images_profile_is_applied(kind):
    photo = Image.linear_gradient("L")
    stored = Image.fromarray((linear(photo) * 65535).astype(np.uint16))
    assert gap(decode(encoded(stored, kind, icc_profile=LINEAR_GREY)), photo) < 1


def cmyk_profile():
    """Of a press whose cyan, magenta and yellow all print middle grey."""
    corners = [(0 if inks % 2 else 128 if inks else 255, 128, 128) for inks in range(16)]
    identity = struct.pack(">9i", *(np.eye(3, dtype=int).ravel() << 16))
    ramp = bytes(range(256))
    table = b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + identity
    table += ramp * 4 + bytes(np.ravel(corners).tolist()) + ramp * 3
    header = struct.pack(">I4xI", 144 + len(table), 0x02100000) + b"prtrCMYKLab " + bytes(12)
    tags = struct.pack(">I4sII", 1, b"A2B0", 144, len(table))
    return (header + b"acsp").ljust(128, b"\0") + tags + table


@pytest.mark.parametrize("kind", ["JPEG", "TIFF"])
def test_a_cmyk_profile_is_applied(kind):
    cyan = Image.new("CMYK", (8, 8), (255, 0, 0, 0))
    image = decode(encoded(cyan, kind, icc_profile=cmyk_profile()))
    assert gap(image, Image.new("L", (8, 8), 119)) < 3


@pytest.mark.parametrize(
    "profile",
    [None, SRGB, b"nonsense", LINEAR_RGB[:200], LINEAR_GREY],
    ids=["none", "sRGB", "nonsense", "cut", "for grey"],
)
def test_an_srgb_or_unusable_profile_changes_nothing(profile):
    file = encoded(PHOTO, icc_profile=profile)
    assert decode(file).tobytes() == PHOTO.tobytes()
    assert is_plain(file)
