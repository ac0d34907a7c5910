"""Find a model's files, on the Hugging Face hub or on disk, and the revision that they are."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from fewsight.artifacts import Meta, read_json
from fewsight.encoders.hub_cache import (
    CLIP_CONFIG,
    WEIGHTS,
    bytes_to_fetch,
    cached_folder,
    fetch,
    fetch_settings,
    missing_part,
)
from fewsight.encoders.hub_client import configure_hub_client
from fewsight.errors import FewsightError, note


class Snapshot(NamedTuple):
    name: str  # never a path, because artifacts record it
    revision: str  # the hub's commit, or the hash of a folder's files
    folder: Path  # or the one file of a checkpoint


def snapshot(model: str, revision: str, param: str) -> Snapshot:
    """A downloaded copy is used as it is, so `main` does not move under a running project."""
    if digest := folder_digest(model):
        folder = Path(model).expanduser().resolve()
        return Snapshot(folder.name, digest, folder)
    name = model.removeprefix("hf-hub:")
    is_open_clip = model.startswith("hf-hub:")
    cached = cached_folder(name, revision)
    missing = missing_part(name, cached, is_open_clip) if cached else None
    if cached and not missing:
        return Snapshot(name, cached.name, cached)
    try:
        # A partial copy is completed at its own commit.
        folder = _download(name, cached.name if cached else revision, is_open_clip)
    except Exception as error:  # network faults come as the HTTP client's own exceptions
        problem = (
            f"The copy of '{model}' in {cached} lacks {missing}: another program, or an "
            "interrupted run, fetched only part of it. The rest"
            if cached
            else f"'{model}' is not a folder or a file, and revision '{revision}' of it"
        )
        reason, remedy = _explain(error)
        raise FewsightError(
            f"{problem} can't be downloaded from the Hugging Face hub ({reason}). "
            f"{remedy}, or change {param}."
        ) from error
    return Snapshot(name, folder.name, folder)


def snapshot_for_offline(model: str, revision: str, param: str) -> Snapshot:
    """With the repository from which open_clip reads the config of a transformers text tower."""
    found = snapshot(model, revision, param)
    file = found.folder / CLIP_CONFIG
    text = read_json(file)["model_cfg"].get("text_cfg", {}) if file.is_file() else {}
    if (other := text.get("hf_model_name")) and not Path(other).exists():
        try:
            fetch_settings(other)
        except Exception as error:  # as in `snapshot`
            reason, remedy = _explain(error)
            raise FewsightError(
                f"'{model}' needs the config of '{other}', which can't be downloaded ({reason}). "
                f"{remedy}, or change {param}."
            ) from error
    return found


def announce_downloads(blocks: Iterable[Meta]) -> None:
    """Say how much these models' first use will download. One that is here costs no request."""
    sizes = {}
    for name, revision in {(b["model"].removeprefix("hf-hub:"), b["revision"]) for b in blocks}:
        if not (Path(name).expanduser().exists() or cached_folder(name, revision)):
            with suppress(Exception):  # the download itself will say what is wrong
                sizes[name] = bytes_to_fetch(name, revision) / 1e9
    if sizes:
        parts = ", ".join(f"{name} ({size:.1f})" for name, size in sorted(sizes.items()))
        note(f"This downloads {sum(sizes.values()):.1f} GB of models, once: {parts}.")


def folder_digest(model: str) -> str | None:
    """The hash of a local model's files; None for a hub name."""
    folder = Path(model).expanduser()
    if not folder.exists():
        return None
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()) if folder.is_dir() else [folder]:
        if path == folder or (path.is_file() and not path.name.startswith(".")):
            with path.open("rb") as file:
                digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40]


def load_whole(model_class: Any, folder: Path, optional: str | None = None) -> tuple[Any, bool]:
    """A transformers model in fp32, and whether it has the weights under the prefix `optional`.

    transformers fills missing weights at random and only warns.
    """
    import torch

    model, info = model_class.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
    )
    missing = sorted(info["missing_keys"])
    if needed := [key for key in missing if not (optional and key.startswith(optional))]:
        raise FewsightError(f"its checkpoint lacks {len(needed)} weights, such as {needed[0]}")
    return model.eval(), not missing


@configure_hub_client()
def _download(name: str, revision: str, is_open_clip: bool) -> Path:
    from huggingface_hub import model_info

    for weights in WEIGHTS:
        folder = fetch(name, revision, weights, local_files_only=False)
        if not missing_part(name, folder, is_open_clip):
            return folder
    # When the hub fails, its client returns whatever is cached. This raises the hub's reason.
    model_info(name, revision=revision)
    if not any(any(folder.glob(weights)) for weights in WEIGHTS):
        raise FewsightError("it has no safetensors or PyTorch weights")
    return folder


def _explain(error: BaseException) -> tuple[str, str]:
    """Why a download failed, in the hub's own words where it answered, and the remedy."""
    from huggingface_hub import errors

    while error.__cause__ and isinstance(error, errors.LocalEntryNotFoundError):
        error = error.__cause__  # the wrapper blames the network, whatever happened
    reason = " ".join(str(error).split()).rstrip(".")
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "offline mode is on", "Unset HF_HUB_OFFLINE"
    if isinstance(error, errors.GatedRepoError):
        return reason, "Ask for access on the model's page and log in with `hf auth login`"
    if isinstance(error, errors.RevisionNotFoundError):
        return reason, "Correct the revision"
    if isinstance(error, errors.HfHubHTTPError):
        if error.response.status_code in (401, 403, 404):
            return reason, "Check the name, log in with `hf auth login` if the model is private"
        return reason, "Try again later"
    if isinstance(error, ValueError):  # not a name that the hub allows, or not a model
        return reason, "Check the name"
    if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
        return reason, "Set HF_HOME to a folder that you can write, with room for the model"
    return reason, "Check the network"
