"""The report's sentences: who won, which setting is best, and how a method was trained."""

from collections.abc import Iterator, Sequence

from fewsight.artifacts import Meta, read_json
from fewsight.report.formats import plus_minus
from fewsight.report.results import DatasetResults, Result, title


def winner(results: DatasetResults, setting: str) -> str:
    """The best method, its lead, and whether other images of these classes would bear it out."""
    if not (ranked := results.ranked(setting)):
        return "No method passed the audit."
    best, *others = ranked
    score = best.scores[setting]
    accuracy = f"{plus_minus(score['accuracy'], score['pool_ci95'])}%"
    if not others:
        return f"{best.method} scores {accuracy}, and there is no other method to compare it with."
    leads = {other.method: results.difference(setting, best, other) for other in others}
    second, lead = others[0], leads[others[0].method]
    tied = [name for name, gap in leads.items() if not round(gap.mean, 2)]
    if tied:
        text = f"{_listed([best.method, *tied])} tie for best, at {accuracy}."
    else:
        text = f"{best.method} is best, at {accuracy}. It leads {second.method} by "
        text += f"{plus_minus(lead.mean, lead.pool)} points, and that lead "
        text += "is real." if lead.is_real else "could be chance."
    if len(tied) < 2 and best.regime != second.regime:
        text += f" The two differ in regime: {best.regime}, against {second.regime}."
    rest = {name: gap for name, gap in leads.items() if name not in (second.method, *tied)}
    if close := [name for name, gap in rest.items() if not gap.is_real]:
        text += f" The lead over {_listed(close)} could be chance."
    if results.episodes[setting].same_supports:
        text += " That is for these very examples, as there were no others to draw."
    return text


def best_values(rows: Sequence[Meta], used: dict[str, str]) -> Iterator[str]:
    """A sentence for each setting of one sweep. `used` is the run's own value, by title."""
    for setting in dict.fromkeys(title(row["setting"]) for row in rows):
        own = [row for row in rows if title(row["setting"]) == setting]
        best = [row["variant"] for row in own if not row["gain"]]
        close = [row["variant"] for row in own if 0 < -row["gain"] <= row["gain_ci95"]]
        text = f"At {setting}, {_listed(best)} {'tie for' if best[1:] else 'is'} best"
        text += f", at {max(row['accuracy'] for row in own):.2f}%."
        if close:
            text += f" The lead over {_listed(close)} could be chance."
        yield text + (f" This run used {used[setting]}." if setting in used else "")


def training(results: DatasetResults, result: Result, params: Meta) -> str:
    """In steps, since seconds would make two runs' artifacts differ."""
    sentences = []
    for artifact in (one for one in result.inputs(params) if one.trained):
        folder = artifact.folder("")
        if not (file := results.artifacts / folder / "curve.json").exists():
            sentences += ["It has a training of its own."] if artifact.kind == "train" else []
            continue
        curve = read_json(file)
        text = f"{folder} trained for {curve[-1]['step']:,} steps"
        if len(curve) > 1 and "val_accuracy" in curve[0]:
            kept = max(curve, key=lambda point: point["val_accuracy"])
            rising = kept is curve[-1]
            text += ", and was still improving" if rising else f", and was best at {kept['step']:,}"
        sentences.append(text + ".")
    return " ".join(sentences) or "It is not trained beforehand."


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
