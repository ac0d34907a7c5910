"""Importing or calling the library changes no setting of the host process."""

import io
import logging
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pillow_heif
import pytest
from PIL import Image

from fewsight.data import images
from fewsight.data.images import decode
from fewsight.errors import FewsightError
from fewsight.overrides import ignore_warnings, override_attribute, override_log_level
from tests import tiny
from tests.projects import command
from tests.test_image_files import rgba_png

HOST_PROGRAM = """
import logging, multiprocessing, os, warnings
import huggingface_hub.utils, pillow_heif, sklearn, torch, transformers
from PIL import Image

def get_settings():
    return {
        **os.environ,
        "pixel limit": Image.MAX_IMAGE_PIXELS,
        "HEIF": ("HEIF" in Image.OPEN, pillow_heif.options.THUMBNAILS),
        "filters": [entry for entry in warnings.filters if "PIL" in str(entry)],
        "levels": [logging.getLogger(name).level for name in ("", "transformers", "torch")],
        "transformers progress": transformers.logging.is_progress_bar_enabled(),
        "hub progress": huggingface_hub.utils.are_progress_bars_disabled(),
        "hub telemetry": huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY,
        "start method": multiprocessing.get_start_method(allow_none=True),
        "generator": torch.get_rng_state().tolist(),
        "threads": torch.get_num_threads(),
    }

os.environ["TOKENIZERS_PARALLELISM"] = "true"
os.environ.pop("TORCHINDUCTOR_CACHE_DIR", None)
before = get_settings()
from fewsight import FewShotClassifier
from fewsight.encoders import runtime
runtime.SMALL_BYTES = 0
classifier = FewShotClassifier(backbone="tiny/vit", clip="tiny/clip")
assert classifier.fit(["0.png", "1.heic"], ["cat", "dog"]).predict(["1.heic"]) == ["dog"]
after = get_settings()
print(*(name for name in before | after if before.get(name) != after.get(name)), sep=", ")
"""


def test_fit_and_predict_change_no_setting(models, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    tiny.sample(0, 0).save("0.png")
    pillow_heif.from_pillow(tiny.sample(1, 0)).save(Path("1.heic"))
    assert command(sys.executable, "-c", HOST_PROGRAM).stdout == "\n"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("host_limit", [100, 3000])  # at which Pillow raises, and warns
@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "GIF", "TIFF", "AVIF"])
def test_the_hosts_pixel_limit_is_kept_and_does_not_apply(monkeypatch, format_name, host_limit):
    image = tiny.sample(0, 0).resize((64, 64)).convert("RGB" if format_name == "JPEG" else "RGBA")
    file = tiny.encoded(image, format_name)
    expected = decode(file).tobytes()
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", host_limit)
    assert decode(file).tobytes() == expected
    with pytest.raises((Image.DecompressionBombError, Image.DecompressionBombWarning)):
        Image.open(io.BytesIO(file))


@pytest.mark.parametrize("host_limit", [None, 100, 10**12])
def test_our_pixel_limit_applies_whatever_the_hosts(monkeypatch, host_limit):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", host_limit)
    with pytest.raises(FewsightError, match="over the limit of 210,000,000 pixels"):
        decode(rgba_png(15_000, 8, rows=1))


def test_an_ordinary_image_is_decoded_under_the_hosts_limit(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10**6)
    limits, load_pixels = [], images._loaded
    monkeypatch.setattr(
        images, "_loaded", lambda *x: limits.append(Image.MAX_IMAGE_PIXELS) or load_pixels(*x)
    )
    decode(tiny.encoded(tiny.sample(0, 0)))
    assert limits == [10**6]


def test_overlapping_overrides_restore_the_hosts_values():
    owner, logger, filters = (
        SimpleNamespace(value=0),
        logging.getLogger("host"),
        [*warnings.filters],
    )
    for create_block in [
        lambda: override_attribute(owner, "value", 1),
        lambda: override_log_level(logging.ERROR, "host"),
        ignore_warnings,
    ]:
        first, second = create_block(), create_block()
        with ThreadPoolExecutor(1) as pool:
            first.__enter__()
            pool.submit(second.__enter__).result()
            first.__exit__(None, None, None)
            assert (owner.value, logger.level, warnings.filters) != (0, logging.NOTSET, filters)
            pool.submit(second.__exit__, None, None, None).result()
        assert (owner.value, logger.level, warnings.filters) == (0, logging.NOTSET, filters)
