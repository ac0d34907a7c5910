"""The Hugging Face cache, which other programs share and may have filled only in part."""

import re
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from fewsight.artifacts import read_json
from fewsight.encoders.hub_client import configure_hub_client

CLIP_CONFIG = "open_clip_config.json"
_SETTINGS = ["*.json", "*.txt", "*.jinja", "*.model"]
WEIGHTS = ["*.safetensors", "*.bin"]  # in order of preference; .bin is read with weights_only


@configure_hub_client()
def fetch(name: str, revision: str, weights: str | None, *, local_files_only: bool) -> Path:
    """The revision's folder, with its settings and `weights`. With None, it needs no file."""
    from huggingface_hub import snapshot_download

    return Path(
        snapshot_download(
            name,
            revision=revision,
            allow_patterns=[*_SETTINGS, weights] if weights else [],
            ignore_patterns=["*/*"],
            local_files_only=local_files_only,
        )
    )


@configure_hub_client()
def fetch_settings(name: str) -> None:
    """A repository's config and tokenizer, without its weights."""
    from huggingface_hub import snapshot_download

    snapshot_download(name, allow_patterns=_SETTINGS, ignore_patterns=["*/*"])


@configure_hub_client()
def bytes_to_fetch(name: str, revision: str) -> int:
    """What the hub says that `fetch` would download."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Quiet(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"disable": True})

    files = snapshot_download(
        name,
        revision=revision,
        allow_patterns=[*_SETTINGS, *WEIGHTS],
        ignore_patterns=["*/*"],
        dry_run=True,
        tqdm_class=Quiet,
    )
    spare = WEIGHTS[1] if any(fnmatch(file.filename, WEIGHTS[0]) for file in files) else ""
    return sum(
        f.file_size or 0 for f in files if f.will_download and not fnmatch(f.filename, spare)
    )


def cached_folder(name: str, revision: str, weights: str | None = None) -> Path | None:
    """The revision's folder in the hub's cache, if it has one.

    With `weights`, also None if the repository's list of files is cached and shows a gap.
    """
    try:
        return fetch(name, revision, weights, local_files_only=True)
    except OSError, ValueError:
        return None


def missing_part(name: str, folder: Path, is_open_clip: bool) -> str | None:
    """What a cached copy lacks. Each library fetches only the files that it reads itself."""
    kinds = [weights for weights in WEIGHTS if any(folder.glob(weights))]
    if not kinds:
        return "its weights"
    if (folder.parents[1] / "trees" / f"{folder.name}.json").exists():  # the list of files
        whole = any(cached_folder(name, folder.name, weights) for weights in kinds)
        return None if whole else "some of its files"
    needed = _needed(name, folder, is_open_clip)
    return next((pattern for pattern in needed if not any(folder.glob(pattern))), None)


def _needed(name: str, folder: Path, is_open_clip: bool) -> list[str]:
    """Patterns of the files that a model must have, to judge by those that are there."""
    if (folder / CLIP_CONFIG).exists():
        own_tokenizer = "hf_tokenizer_name" in (folder / CLIP_CONFIG).read_text("utf-8")
        return ["open_clip_*model*", *(["tokenizer_config.json"] if own_tokenizer else [])]
    if is_open_clip or name.startswith("laion/"):  # whose repositories serve transformers too
        return [CLIP_CONFIG]
    if not (folder / "config.json").exists():
        return ["config.json"]
    config = read_json(folder / "config.json")
    if "model_type" not in config:  # timm's, which shares the repositories of CLIP models
        return [CLIP_CONFIG] if re.search("(?i)(clip|siglip)(?!.*_ft_)", name) else []
    needed = ["*processor_config.json"]
    if "ForConditionalGeneration" in str(config.get("architectures")):
        needed.append("tokenizer_config.json")
    for index in folder.glob("*.index.json"):  # weights in shards
        needed += read_json(index)["weight_map"].values()
    return needed
