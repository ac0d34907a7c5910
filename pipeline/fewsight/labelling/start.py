"""Start a session, and serve it until she stops it."""

import os
import sys
import webbrowser
from contextlib import suppress
from pathlib import Path
from threading import Thread

from fewsight.classifier import model_file
from fewsight.classifier.choice import choose
from fewsight.classifier.inputs import find_images
from fewsight.classifier.migration import load_model
from fewsight.classifier.model import Model
from fewsight.errors import FewsightError, printable
from fewsight.labelling import edits
from fewsight.labelling.outputs import without_outputs
from fewsight.labelling.server import listen
from fewsight.labelling.session import Session


def open_session(
    pile: Path, path: Path, names: list[str], backbone: str | None = None, clip: str | None = None
) -> Session:
    if os.path.isfile(pile):
        raise FewsightError(f"{pile} is a file. Give a folder of pictures.")
    pile = Path(os.path.abspath(pile))
    if not (files := without_outputs(find_images([pile]), path)):
        raise FewsightError(f"There are no pictures in {pile}.")
    model_file.check_target(path)
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not os.access(folder, os.W_OK):
        raise FewsightError(f"You may not write in {folder}. Keep the model in another folder.")
    if model_file.version(path):
        model = load_model(path)
        asked = {name.removeprefix("hf-hub:") for name in (backbone, clip) if name}
        used = {own.get("model") for own in model.choice.encoders.values()}
        if any({name, os.path.realpath(name)}.isdisjoint(used) for name in asked):
            raise FewsightError(f"{path} keeps its encoders. Leave out --backbone and --clip.")
    else:
        model = Model(choose("fusion", None, backbone, clip), versions={path.resolve(): ""})
    session = Session(model, path, files, pile)
    if new := [name for name in names if name.strip() not in edits.classes_of(model)]:
        edits.add_classes(session, new)
    return session


def serve(session: Session, port: int, *, browser: bool) -> None:
    server, address = listen(session, port)
    Thread(target=server.run, daemon=True).start()
    print(f"Label {len(session.pile.images)} pictures at {address}")
    print(printable(f"Each answer is saved to {session.path} at once. Ctrl+C stops."), flush=True)
    if browser:  # a browser that runs in the terminal would not return
        Thread(target=webbrowser.open, args=[address], daemon=True).start()
    with suppress(KeyboardInterrupt):
        session.work_forever()
    with session.lock:  # a save that has begun ends first
        if session.path.exists():
            print(printable(f"\n{session.path} has {len(session.model.examples)} examples."))
        sys.stdout.flush()
        os._exit(0)  # Python would abort if it shut down while a request is inside torch
