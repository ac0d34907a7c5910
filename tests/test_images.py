"""Images as people have them look the same as a clean RGB copy on white."""

import io
import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from pillow_heif import register_heif_opener

from fewsight.data.images import decode, pixels
from fewsight.errors import FewsightError
from tests.layouts import refusals_under_caps
from tests.tiny import encoded, sample

register_heif_opener()  # for saving

CLEAN = sample(0, 0, (10, 8)).resize((80, 64), Image.Resampling.BICUBIC)
GREY = CLEAN.convert("L")


def turned(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(CLEAN.transpose(Image.Transpose.ROTATE_90), kind, exif=exif, quality=95)


@pytest.mark.parametrize(
    ("save", "expected"),
    [
        (lambda: turned("JPEG"), CLEAN),
        (lambda: turned("WEBP"), CLEAN),
        *[(lambda kind=kind: encoded(CLEAN, kind, quality=95), CLEAN) for kind in ("HEIF", "AVIF")],
        *[(lambda kind=kind: encoded(CLEAN, kind), CLEAN) for kind in ("TIFF", "BMP")],
        (lambda: encoded(CLEAN.convert("CMYK"), "JPEG", quality=95), CLEAN),
        (lambda: encoded(CLEAN.quantize()), CLEAN.quantize()),
        (lambda: encoded(CLEAN.quantize(), "GIF"), CLEAN.quantize()),
        (lambda: encoded(GREY), GREY),
        (lambda: encoded(Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)), GREY),
        (lambda: encoded(Image.fromarray(np.asarray(GREY) / np.float32(255)), "TIFF"), GREY),
        (lambda: encoded(Image.new("RGBA", (4, 4), (9, 9, 9, 0))), Image.new("L", (4, 4), 255)),
        (lambda: encoded(Image.new("P", (4, 4)), transparency=0), Image.new("L", (4, 4), 255)),
    ],
)
def test_looks_like_the_clean_copy(save, expected):
    gap = np.asarray(decode(save()), dtype=int) - np.asarray(expected.convert("RGB"))
    assert np.abs(gap).mean() < 3


@pytest.mark.parametrize("kind", ["JPEG", "TIFF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = encoded(CLEAN, kind, exif=exif.tobytes())
    assert decode(file).tobytes() == ImageOps.exif_transpose(Image.open(io.BytesIO(file))).tobytes()


def test_a_mistyped_exif_tag_does_no_harm():
    tags = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    assert decode(encoded(CLEAN, "JPEG", exif=exif)).size == (64, 80)


def png_claiming(side):
    header = b"IHDR" + struct.pack(">II", side, side) + encoded(CLEAN)[24:29]
    return (
        encoded(CLEAN)[:12] + header + struct.pack(">I", zlib.crc32(header)) + encoded(CLEAN)[33:]
    )


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (b"", "empty"),
        (b"<html>", "not a picture"),
        (encoded(CLEAN, "JPEG")[:-300], "damaged"),
        (png_claiming(15_000), "over the limit"),
        (png_claiming(100_000), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_says_why(file, cause):
    with pytest.raises(FewsightError, match=cause):
        decode(file)


@pytest.mark.skipif(sys.platform != "linux", reason="the caps read /proc")
def test_too_many_pixels_are_refused_in_little_memory_and_time(tmp_path):
    Image.new("1", (15_000, 15_000)).save(tmp_path / "huge.png")  # 675 MB as RGB
    said = refusals_under_caps("decode(path.read_bytes())", [tmp_path / "huge.png"])
    assert "over the limit" in said["huge.png"]


def test_the_whole_image_is_kept_unless_cropped():
    wide = Image.new("RGB", (300, 100), "red")
    wide.paste("blue", (100, 0, 200, 100))
    assert pixels(encoded(wide), (12, 12))[:, 6, 0].tolist() == [255, 0, 0]
    assert (pixels(encoded(wide), (12, 12), crop=0.875)[0] < 5).all()
