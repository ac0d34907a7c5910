"""Open a model of an earlier release, or move it to today's default encoders."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from fewsight.classifier.choice import choose
from fewsight.classifier.inputs import Example, as_image_file, find_images
from fewsight.classifier.model import Model
from fewsight.classifier.scoring import needs_calibration
from fewsight.classifier.summary import SHOWN, describe_review
from fewsight.data.dataset import content_key
from fewsight.data.images import DECODING, is_plain
from fewsight.data.inspection import check_images, listing
from fewsight.errors import FewsightError, note
from fewsight.project.backup import back_up

# A JPEG is never deep or transparent, and its profile changes too little to matter.
_JPEG = (".jpg", ".jpeg", ".jpe", ".jfif")


def load_model(path: Path) -> Model:
    """The model in that file, which stays as it is."""
    model = Model.load(path)
    if model.decoding != DECODING:
        model = _decoded_again(model, path)
    is_stale = needs_calibration(model.scoring, has_links=bool(model.links))
    if is_stale and (model.choice.method == "fusion" or model.links):
        model = model.calibrated()
    return model


def upgrade_model(path: Path, folder: Path | None) -> Iterator[str]:
    """Embed every example again. They are looked for where they were, and in `folder`."""
    old = Model.load(path)
    if old.choice.learned:
        raise FewsightError(
            f"{path} holds what a project learned with its encoders. Change them there, run "
            "`dvc repro`, and fit again with --from."
        )
    places = [e.file for e in old.examples if e.file] + (find_images([folder]) if folder else [])
    keys = (key for key, _ in check_images(map(as_image_file, places)))
    files = dict(zip(keys, places, strict=True))
    if missing := [e.path for e in old.examples if e.key not in files]:
        title = f"{path} is left as it is, since these examples have moved or changed"
        raise FewsightError(
            f"{listing(title, missing, SHOWN)}\nPass a folder that holds them with --pictures."
        )
    choice = choose(old.choice.method)
    if choice.encoders == old.choice.encoders and old.decoding == DECODING:
        yield f"{path} is up to date."
        return
    examples = [
        Example(as_image_file(files[e.key]), e.label, e.group, e.origin) for e in old.examples
    ]
    blank = Model(choice, named=old.named, declared=old.declared, notes=old.notes)
    model = blank.with_examples(examples, [e.key for e in old.examples], progress=True)
    backup = back_up(path)
    # The old examples still know their sources.
    model = replace(model, examples=old.examples, versions=old.versions)
    model = model.with_rejection_rate(old.rejection_rate)
    model.save(path)
    yield f"Moved {path} to the default encoders. The old one is {backup.name}."
    yield from describe_review(model)


def _decoded_again(model: Model, path: Path) -> Model:
    """Deep, transparent and profiled images now give other pixels than the stored ones did."""
    changed, all_found = {}, True
    for row, example in enumerate(model.examples):
        if example.path.lower().endswith(_JPEG):
            continue
        image = as_image_file(example.file)
        try:
            file = image.read()
        except OSError, FewsightError:
            file = b""
        if content_key(file) != example.key:
            all_found = False
        elif not is_plain(file):
            changed[row] = image
    if changed:
        note(
            f"{path} is from an earlier fewsight, so {len(changed)} of its examples are read again "
            "from their files. `fewsight fit --update` stores the result."
        )
        model = model.embedded_again(changed)
    return replace(model, decoding=DECODING) if all_found else model
