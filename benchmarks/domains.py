"""How well `fit` does on real datasets, beside baselines on its own encoders.

    python -m benchmarks.domains FOLDER [--shots 1 5 10] [--draws 20] [--ablate] [--known N]

FOLDER holds datasets, each with a folder per class. A draw takes that many examples of every class
at random, and tests on all other images. The last line is JSON with every figure.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from tabulate import tabulate

from fewsight.classifier.choice import choose
from fewsight.classifier.evidence import evidence
from fewsight.classifier.inputs import read_examples
from fewsight.classifier.model import Model
from fewsight.data.dataset import content_key
from fewsight.data.source import plain_name
from fewsight.errors import FewsightError, plain_errors
from fewsight.evaluation.clusters import Z95
from fewsight.evaluation.statistics import calibration_error
from fewsight.inputs.images import Embedder
from fewsight.machine import tune_process
from fewsight.methods.base import Support, cosine, unit
from fewsight.methods.fusion.method import Fusion

RATE = 0.05  # as in `predict --unknown`
BASELINES = ("logistic", "logistic on clip", "zero-shot")
ABLATIONS = {  # the method, and the views that it is given
    "no names": (Fusion(names=False), ("fusion", "clip", "clip.layers")),
    "no layers": (Fusion(), ("fusion", "clip")),
    "clip alone": (Fusion(views=("clip",)), ("clip", "clip.layers")),
}


class Trial:
    def __init__(self, folder: Path, blank: Model, embedder: Embedder) -> None:
        self.examples, self.blank = read_examples(folder).examples, blank
        self.images = [example.image for example in self.examples]
        self.keys = [content_key(image.read()) for image in self.images]
        self.classes, self.labels = np.unique([e.label for e in self.examples], return_inverse=True)
        self.views = embedder.views(self.images, self.keys, progress=True)
        self.names = embedder.names([plain_name(name) for name in self.classes])
        self.rng = np.random.default_rng(0)

    def run(self, shots: int, draws: int, ablate: bool, known: int | None) -> dict[str, float]:
        """Accuracies and shares are in percent."""
        found, confidences, rights = defaultdict(list), [], []
        for _ in range(draws):
            support, query = self.draw(shots, len(self.classes))
            model, probabilities, _ = self.fit(support, query)
            confidences.append(probabilities.max(1))
            rights.append(probabilities.argmax(1) == self.labels[query])
            guesses = {"fit": probabilities.argmax(1)} | self.baselines(support, query)
            for name, guess in (
                guesses | (self.ablations(support, query) if ablate else {})
            ).items():
                found[name].append(100 * (guess == self.labels[query]).mean())
            if estimate := evidence(model).accuracy():
                found["covered"].append(100 * (estimate.low <= rights[-1].mean() <= estimate.high))
            for name, value in self.unknowns(shots, known).items():
                found[name].append(value)
        best = max(BASELINES, key=lambda name: np.mean(found[name]))
        lead = np.subtract(found["fit"], found[best])
        return {name: float(np.mean(values)) for name, values in found.items()} | {
            "lead": float(lead.mean()),  # over the best baseline, with its paired interval
            "±": float(Z95 * lead.std(ddof=1) / draws**0.5),
            "ECE": calibration_error(np.concatenate(confidences), np.concatenate(rights)),
        }

    def draw(self, shots: int, way: int) -> tuple[np.ndarray, np.ndarray]:
        """Examples of `way` classes, and every other image."""
        classes = self.rng.permutation(len(self.classes))[:way]
        members = (self.rng.permutation(np.flatnonzero(self.labels == c)) for c in classes)
        support = np.concatenate([rows[:shots] for rows in members])
        return support, np.setdiff1d(np.arange(len(self.labels)), support)

    def fit(self, support: np.ndarray, query: np.ndarray) -> tuple[Model, np.ndarray, np.ndarray]:
        """The model, and the queries' probabilities and familiarities."""
        model = self.blank.with_examples(
            [self.examples[row] for row in support], [self.keys[row] for row in support]
        )
        scores = model.predict([self.images[row] for row in query], [self.keys[n] for n in query])
        return model, scores[0].numpy(), scores[1].numpy()

    def baselines(self, support: np.ndarray, query: np.ndarray) -> dict[str, np.ndarray]:
        def logistic(*views: str) -> np.ndarray:
            x = torch.cat([unit(self.views[view]) for view in views], 1).numpy()
            fitted = LogisticRegression(alpha=0.01, max_iter=1000).fit(
                x[support], self.labels[support]
            )
            return fitted.predict(x[query])

        zero_shot = cosine(self.views["clip"][query], self.names).argmax(1).numpy()
        guesses = logistic("fusion", "clip"), logistic("clip"), zero_shot
        return dict(zip(BASELINES, guesses, strict=True))

    def ablations(self, support: np.ndarray, query: np.ndarray) -> dict[str, np.ndarray]:
        labels, guesses = torch.from_numpy(self.labels[support])[None], {}
        for name, (method, views) in ABLATIONS.items():
            known, asked = (
                method.embed({}, {view: self.views[view][rows][None] for view in views})
                for rows in (support, query)
            )
            score = method.fit({}, Support(known, labels, len(self.classes), self.names[None]))
            guesses[name] = score(asked)[0].argmax(1).numpy()
        return guesses

    def unknowns(self, shots: int, way: int | None) -> dict[str, float]:
        """Fit on `way` of the classes, or half, and tell their images from those of the others."""
        if len(self.classes) < 3:
            return {}
        support, query = self.draw(shots, way or (len(self.classes) + 1) // 2)
        model, _, familiarity = self.fit(support, query)
        known = np.isin(self.labels[query], self.labels[support])
        found = {"AUROC": roc_auc_score(known, familiarity)}
        if len(model.held_out) >= 1 / RATE - 1:
            rejected = 100 * (familiarity < model.threshold(RATE))
            found["known rejected"] = rejected[known].mean()
            found["unknown rejected"] = rejected[~known].mean()
        return found


def main(folder: Path, shots: list[int], draws: int, ablate: bool, known: int | None) -> None:
    datasets = sorted(path for path in folder.glob("[!.]*") if path.is_dir())
    if not datasets or draws < 2 or min(shots) < 1:
        raise FewsightError("Give a folder of datasets, 2 or more draws, and 1 or more shots.")
    blank = Model(choose("fusion"))
    embedder = Embedder(blank.choice.encoders)
    results: dict[int, dict[str, dict[str, float]]] = {count: {} for count in shots}
    for dataset in datasets:
        trial = Trial(dataset, blank, embedder)
        for count in shots:
            if count < np.bincount(trial.labels).min():
                results[count][dataset.name] = trial.run(count, draws, ablate, known)
            else:
                print(f"Left out: {dataset.name} at {count}, as a class would have none to test.")
    for count, rows in results.items():
        columns = dict.fromkeys(name for row in rows.values() for name in row if name != "±")
        rows["mean"] = {
            name: float(np.mean([row[name] for row in rows.values() if name in row]))
            for name in columns
        }
        table = [{f"{count} a class": name} | row for name, row in rows.items()]
        print(tabulate(table, "keys", "github", floatfmt=".3g"), end="\n\n")
    print(json.dumps(results))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shots", type=int, nargs="+", default=[1, 5, 10])
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--ablate", action="store_true")
    parser.add_argument("--known", type=int, help="classes to fit on, to tell the others from")
    tune_process()
    with plain_errors():
        main(**vars(parser.parse_args()))
