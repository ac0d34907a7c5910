"""The page's web server, which answers only this machine, and only those who have its address."""

import io
import logging
import secrets
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import waitress
from flask import Flask, Response, abort, jsonify, request, send_file
from pydantic import ConfigDict, ValidationError, validate_call
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from fewsight.errors import FewsightError, printable
from fewsight.labelling import edits, outputs, pictures, questions
from fewsight.labelling.browsing import browse
from fewsight.labelling.quality import quality
from fewsight.labelling.session import Session

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_SIDES = {"small": 320, "large": 1600}
_FAULTS_SHOWN = 20


def listen(session: Session, port: int) -> tuple[Any, str]:
    """A server that is ready to `run`, and the page's address."""
    # The token is in the path. A cookie would go to every other server on this machine too.
    token, app = secrets.token_urlsafe(24), make_app(session)

    def guarded(environ: Any, start: Any) -> Any:
        given = environ["PATH_INFO"][1 : 1 + len(token)]
        if secrets.compare_digest(given.encode(), token.encode()):
            return DispatcherMiddleware(refusal, {f"/{token}": app})(environ, start)
        return refusal(environ, start)

    refusal = Response("Open the whole address that `fewsight label` printed.", 403)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a screenful of images must queue
    try:
        server: Any = waitress.create_server(
            guarded, host="127.0.0.1", port=port, threads=8, max_request_body_size=2**24
        )
    except OSError as error:
        raise FewsightError(f"Can't use port {port}: {error.strerror}. Leave out --port.") from None
    return server, f"http://127.0.0.1:{server.effective_port}/{token}/"


def make_app(session: Session) -> Flask:
    app = Flask(__name__, static_folder="page", static_url_path="")
    app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]
    app.add_url_rule("/", "page", lambda: app.send_static_file("index.html"))

    @app.before_request
    def refuse_other_sites() -> None:
        if request.origin not in (None, f"http://{request.host}"):
            abort(403)

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.errorhandler(FewsightError)
    @app.errorhandler(ValidationError)
    @app.errorhandler(OSError)
    def explain(error: Exception) -> tuple[Response, int]:
        return jsonify(error=printable(str(error))), 400

    @app.post("/api/<name>")
    def call(name: str) -> Response:
        if name not in _CALLS or not isinstance(request.json, dict):
            abort(404)
        return jsonify(_CALLS[name](session, **request.json))

    @app.get("/pictures/<key>/<any(small, large):size>")
    def picture(key: str, size: str) -> Response:
        kept = "private, max-age=3600" if key in session.pile.files else "no-store"
        data = pictures.jpeg(session, key, _SIDES[size])
        return Response(data, mimetype="image/jpeg", headers={"Cache-Control": kept})

    @app.get("/table")
    def table() -> Response:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"{session.path.stem}-labels.csv")
            outputs.write_table(session, path, request.args.get("precision", 0.95, float))
            return send_file(io.BytesIO(path.read_bytes()), "text/csv", True, path.name)

    @app.get("/model")
    def model() -> Response:
        session.model.refuse_if_empty()
        return send_file(session.path.resolve(), as_attachment=True)

    return app


def state(session: Session) -> dict[str, Any]:
    model, pile, last = session.model, session.pile, session.history[-1:]
    examples = model.checked.examples
    counts = Counter(example.label for example in examples)
    newest = {e.label: e.key for e in sorted(examples, key=lambda e: e.key in pile.rows)}
    read = zip(pile.images, pile.read[:], strict=False)
    faults = [printable(f"{session.name_of(i.id)}: {fault}") for i, (_, fault) in read if fault]
    return {
        "pile": printable(session.root.name),
        "model": printable(str(session.path.resolve())),
        "revision": model.versions[session.path.resolve()],
        "files": len(pile.images),
        "read": len(pile.read),
        "pictures": len(pile.keys),
        "labelled": sum(key in pile.rows for key in model.answers),
        "doubtful": len(questions.doubtful(model)),
        "faults": faults[:_FAULTS_SHOWN],
        "faultCount": len(faults),
        "classes": [
            {"name": name, "count": counts[label], "example": newest.get(label)}
            for name, label in edits.classes_of(model).items()
        ],
        "undo": {"number": last[0].number, "text": last[0].text} if last else None,
    }


def question(
    session: Session, only_checks: bool = False, again: questions.Question | None = None
) -> dict[str, Any] | None:
    """`again` is a question whose answer she has taken back."""
    found = again or (questions.next_check if only_checks else questions.next_question)(session)
    if not found:
        return None
    # Shown a guess, people tend to agree with it, and a check would flatter the model.
    hidden: dict[str, Any] = {"guesses": [], "similar": []} if found.reason == "check" else {}
    return pictures.detail(session, found.key) | {"reason": found.reason} | hidden


def sort(session: Session, precision: float) -> str:
    return printable(str(outputs.write_folders(session, precision).resolve()))


_READS: list[Callable[..., Any]] = [state, question, quality, browse, questions.screenful]
_READS += [pictures.cards, pictures.detail]
_WRITES: list[Callable[..., Any]] = [edits.label, edits.unlabel, edits.skip, edits.undo, sort]
_WRITES += [edits.add_classes, edits.rename_class, edits.delete_class]
# What the page may call, with the session and a JSON object of the other arguments.
_CALLS = {
    call.__name__: validate_call(config=ConfigDict(arbitrary_types_allowed=True))(call)
    for call in _READS + _WRITES
}
