"""The parts of the report that show images and what a method made of them."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

import numpy as np
from PIL import Image

from fewsight.artifacts import Meta, join, read_arrays, read_table
from fewsight.data.images import decode, pixels
from fewsight.report import figures
from fewsight.report.html import THUMBNAIL, thumbnail
from fewsight.report.results import DatasetResults, Result

MISTAKES = 8


class Examples:
    def __init__(self, results: DatasetResults) -> None:
        self.results = results

    def mistakes(self, result: Result, setting: str) -> list[Meta]:
        """The images that were most surely wrong, averaged over the episodes that asked."""
        results, novel = self.results, self.results.novel
        asked, wrong = results.episodes[setting].query, ~results.correct(result, setting)
        predicted, confidence = (result.column(setting, c) for c in ("predicted", "confidence"))
        times = np.bincount(asked.ravel())
        # One more than the times asked, so that a single unlucky episode does not lead.
        badness = np.bincount(asked.ravel(), (wrong * confidence).ravel()) / (times + 1)
        worst = [row for row in np.argsort(-badness, kind="stable")[:MISTAKES] if badness[row]]
        names, cards = {c.id: c.name for c in novel.classes}, []
        for row, image in zip(worst, self._images(novel.ids[r] for r in worst), strict=True):
            guesses = Counter(predicted[wrong & (asked == row)].tolist())
            guess, guessed = guesses.most_common(1)[0]
            cards.append(
                {
                    "image": thumbnail(image),
                    "id": novel.ids[row],
                    "truth": novel.classes[novel.labels[row]].name,
                    "guess": names[guess],
                    "guessed": guessed,
                    "wrong": guesses.total(),
                    "asked": times[row],
                    "caption": self._captions.get(novel.ids[row], ""),
                }
            )
        return cards

    def attention(self) -> list[Meta]:
        path = self.results.artifacts / "gradcam" / self.results.name / "maps.npz"
        if not path.exists():
            return []
        maps, meta = read_arrays(path)
        ids, cards = maps["ids"].tolist(), []
        for n, file in enumerate(self._files(ids)):
            # As the backbone saw it, so that the map lines up.
            resized = pixels(file, (THUMBNAIL, THUMBNAIL), meta["crop"]).transpose(1, 2, 0)
            image = Image.fromarray(resized)
            heated = [figures.heated(image, maps[kind][n]) for kind in ("plain", "enhanced")]
            images = [thumbnail(shown) for shown in [image, *heated]]
            cards.append({"images": images, "id": ids[n], "caption": self._captions[ids[n]]})
        return cards

    def _files(self, ids: Iterable[str]) -> Iterable[bytes]:
        data = self.results.data
        return data.files(join(data.ids, list(ids), data.folder))

    def _images(self, ids: Iterable[str]) -> list[Image.Image]:
        return [decode(file, THUMBNAIL) for file in self._files(ids)]

    @cached_property
    def _captions(self) -> dict[str, str]:
        path = self.results.artifacts / "caption" / self.results.name / "captions.parquet"
        table = read_table(path)[0].to_pydict() if path.exists() else {"id": [], "caption": []}
        return dict(zip(table["id"], table["caption"], strict=True))
