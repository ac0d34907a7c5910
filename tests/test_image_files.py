"""Files that are cut short, are no images, or are too large."""

import io
import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image
from pillow_heif import register_heif_opener

from fewsight.data.images import decode, is_plain, pixels, starts_like_image, to_rgb
from fewsight.data.imaging import memory
from fewsight.data.source import read_regular
from fewsight.errors import FewsightError
from tests.tiny import encoded, sample

PHOTO = sample(0, 0, (48, 40))
JPEGS = {
    "baseline": encoded(PHOTO, "JPEG"),
    "grey": encoded(PHOTO.convert("L"), "JPEG", optimize=True),
    "CMYK": encoded(PHOTO.convert("CMYK"), "JPEG"),
    "progressive": encoded(PHOTO, "JPEG", progressive=True),
    "restart markers": encoded(PHOTO, "JPEG", restart_marker_blocks=1),
    "thumbnail": encoded(
        PHOTO, "JPEG", progressive=True, comment=encoded(PHOTO.resize((8, 8)), "JPEG")
    ),
}


@pytest.mark.parametrize("kind", JPEGS)
@pytest.mark.parametrize("cut", [1, 2])
def test_a_jpeg_without_its_end_marker_is_whole(kind, cut):
    file, expected = JPEGS[kind][:-cut], decode(JPEGS[kind]).tobytes()
    assert decode(file).tobytes() == expected
    assert to_rgb(Image.open(io.BytesIO(file))).tobytes() == expected


def test_a_large_jpeg_without_its_end_marker_gives_the_same_pixels():
    file = encoded(PHOTO.resize((600, 500)), "JPEG")
    assert np.array_equal(pixels(file[:-2], (32, 32)), pixels(file, (32, 32)))


@pytest.mark.parametrize("kind", JPEGS)
def test_a_jpeg_cut_anywhere_else_is_refused(kind):
    file = JPEGS[kind]
    for length in range(1, len(file) - 3):
        with pytest.raises(FewsightError):
            decode(file[:length])


def test_a_download_that_stopped_and_left_zeros_is_refused():
    with pytest.raises(FewsightError, match="damaged"):
        decode(JPEGS["progressive"][:-60] + bytes(5000))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_git_lfs_pointer_is_named(newline):
    lines = ["version https://git-lfs.github.com/spec/v1", f"oid sha256:{'0' * 64}", "size 9", ""]
    with pytest.raises(FewsightError, match=r"Git LFS pointer.*git lfs pull"):
        decode(newline.join(lines).encode())


@pytest.mark.parametrize(
    "kind", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "HEIF"]
)
def test_every_format_is_known_by_its_start_and_is_plain(kind):
    register_heif_opener()  # for saving
    assert not is_plain(b"<html>")
    assert starts_like_image(encoded(PHOTO, kind)[:16])
    assert is_plain(encoded(PHOTO, kind))


@pytest.mark.skipif(sys.platform == "win32", reason="needs pipes and links")
def test_only_regular_files_are_read(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    (tmp_path / "link.jpg").symlink_to(tmp_path / "pipe.jpg")
    (tmp_path / "device.jpg").symlink_to(os.devnull)
    (tmp_path / "folder.jpg").mkdir()
    for path in tmp_path.iterdir():
        with pytest.raises(FewsightError, match="not a regular file"):
            read_regular(path)


@pytest.mark.parametrize(
    ("start", "size", "cause"),
    [(b"", 2**29, "not a picture"), (JPEGS["baseline"], 2**31, "over the limit")],
    ids=["no image", "too long"],
)
def test_a_huge_file_is_refused_unread(tmp_path, start, size, cause):
    (tmp_path / "x.jpg").write_bytes(start)
    os.truncate(tmp_path / "x.jpg", size)
    with pytest.raises(FewsightError, match=cause):
        read_regular(tmp_path / "x.jpg")


def rgba_png(side, bits, rows):
    """White and half transparent, with only its first `rows` rows."""

    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    row = b"\0" + bytes(np.repeat([255, 255, 255, 128], bits // 8).tolist()) * side
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, bits, 6, 0, 0, 0))
    pixel_data = chunk(b"IDAT", zlib.compress(row * rows, 1))
    return b"\x89PNG\r\n\x1a\n" + header + pixel_data + chunk(b"IEND", b"")


def test_a_deep_image_that_unpacks_to_too_much_is_refused():
    with pytest.raises(FewsightError, match="bytes unpacked"):
        decode(rgba_png(14_400, 16, rows=1))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("bits", "most"), [(8, 6), (16, 14)])
def test_a_huge_transparent_image_takes_few_bytes_a_pixel(tmp_path, bits, most):
    side = 7100
    (tmp_path / "huge.png").write_bytes(rgba_png(side, bits, rows=side))
    script = """
import re, sys
from fewsight.data.images import pixels
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
before = peak()
pixels(open(sys.argv[1], "rb").read(), (224, 224))
print(peak() - before)
"""
    used = int(subprocess.check_output([sys.executable, "-c", script, tmp_path / "huge.png"]))
    assert used < most * side**2


def test_a_shrunken_huge_image_looks_the_same(monkeypatch):
    image = sample(0, 0).resize((1501, 1403)).convert("RGBA")
    image.paste((0, 0, 0, 0), (0, 0, 700, 900))
    file = encoded(image, "TIFF")
    expected = pixels(file, (32, 32)).astype(int)
    monkeypatch.setattr(memory, "_HUGE", 1000)
    assert decode(file, 32).width < 200
    assert np.abs(pixels(file, (32, 32)) - expected).mean() < 2


def test_a_large_table_is_read(tmp_path):
    (tmp_path / "labels.csv").write_bytes(b"a.jpg,cat\n" * 2**21)
    assert len(read_regular(tmp_path / "labels.csv")) == 10 * 2**21
