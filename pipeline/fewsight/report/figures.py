"""The report's figures, as data URLs."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure
from PIL import Image

from fewsight.artifacts import Meta
from fewsight.report.html import data_url
from fewsight.report.results import title

_STYLE: Any = {
    "svg.hashsalt": "fewsight",  # ids are otherwise random
    "svg.fonttype": "none",  # the browser's fonts cover every script
    "text.parse_math": False,  # a $ in a class name is text
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@rc_context(_STYLE)
def sweep(study: str, rows: Sequence[Meta]) -> str:
    figure = _figure()
    axes = figure.subplots()
    for setting in dict.fromkeys(row["setting"] for row in rows):
        x, y, error = zip(
            *(
                (r["variant"], r["accuracy"], r["pool_ci95"])
                for r in rows
                if r["setting"] == setting
            ),
            strict=True,
        )
        line = axes.errorbar(x, y, error, marker="o", markersize=3, label=title(setting))[0]
        best = [variant for variant, value in zip(x, y, strict=True) if value == max(y)]
        axes.plot(best, [max(y)] * len(best), "*", markersize=12, color=line.get_color())
    axes.set(xlabel=study, ylabel="accuracy (%) ± pool interval")
    figure.legend(loc="outside lower center", ncols=2)
    return _url(figure)


@rc_context(_STYLE)
def by_shots(methods: Mapping[str, Mapping[int, Meta]]) -> str:
    """Each method's scores by shot count."""
    figure = _figure(height=3.4 + 0.07 * len(methods), width=5.4)
    axes = figure.subplots()
    axes.set_xscale("log", base=2)
    for number, (name, scores) in enumerate(methods.items()):
        shots = np.array(list(scores))
        y, error = ([score[key] for score in scores.values()] for key in ("accuracy", "pool_ci95"))
        apart = 2 ** (0.25 * ((number + 0.5) / len(methods) - 0.5))  # or the bars would coincide
        marker = "osD^v"[number % 5 - number // 10]  # the ten colours recur
        axes.errorbar(
            apart * shots, y, error, marker=marker, markersize=4, elinewidth=0.5, label=name
        )
    axes.set_xticks(shots, list(map(str, shots)))
    axes.minorticks_off()
    axes.set(xlabel="examples a class", ylabel="accuracy (%) ± pool interval")
    figure.legend(loc="outside lower center", ncols=3)
    return _url(figure)


@rc_context(_STYLE)
def curve(points: Sequence[Meta]) -> str:
    figure = _figure()
    axes, steps = figure.subplots(), [point["step"] for point in points]
    axes.plot(steps, [point["loss"] for point in points], ".-")
    axes.set_xlabel("step")
    axes.set_ylabel("training loss", color="C0")
    if "val_accuracy" in points[0]:
        right = axes.twinx()
        right.plot(steps, [point["val_accuracy"] for point in points], ".-", color="C1")
        right.set_ylabel("validation accuracy (%)", color="C1")
        right.spines["right"].set_visible(True)
    return _url(figure)


@rc_context(_STYLE)
def movement(
    images: np.ndarray,
    labels: np.ndarray,
    prototypes: Mapping[str, np.ndarray],
    names: Sequence[str],
) -> str:
    """t-SNE of some classes' images, with an arrow between each class's two prototypes."""
    from sklearn.manifold import TSNE

    centres = np.stack([images[labels == label].mean(0) for label in range(len(names))])
    points = np.concatenate([images, centres, *prototypes.values()])
    perplexity = min(20, len(points) // 3)
    flat = TSNE(
        perplexity=perplexity, metric="cosine", method="exact", max_iter=500, random_state=0
    ).fit_transform(points)
    marks = np.split(flat[len(images) :], 3)
    figure = _figure(height=3.8)
    axes, colours = figure.subplots(), np.array([f"C{label}" for label in range(len(names))])
    keys: list[Any] = [
        axes.plot(*flat[: len(images)][labels == label].T, ".", alpha=0.4, color=colour)[0]
        for label, colour in enumerate(colours)
    ]
    for mark, shape in zip(marks, "*sD", strict=True):
        size = 150 if shape == "*" else 45
        axes.scatter(
            mark[:, 0],
            mark[:, 1],
            c=colours,
            marker=shape,
            s=size,
            edgecolors="black",
            linewidths=0.5,
        )
        keys.append(axes.scatter([], [], c="white", marker=shape, edgecolors="black"))
    for start, end in zip(*marks[1:], strict=True):
        axes.annotate("", end, start, arrowprops={"arrowstyle": "->", "color": "0.3"})
    short = [name if len(name) < 22 else name[:20] + "…" for name in names]
    texts = [*short, "class centre", *prototypes]
    figure.legend(keys, texts, loc="outside lower center", ncols=3, columnspacing=0.8)
    axes.axis("off")
    return _url(figure)


def heated(image: Image.Image, heat: np.ndarray) -> Image.Image:
    """`image` under a map of values from 0 to 1."""
    smooth = Image.fromarray(heat.astype(np.float32)).resize(image.size, Image.Resampling.BICUBIC)
    colours = colormaps["turbo"](np.asarray(smooth).clip(0, 1), bytes=True)[..., :3]
    return Image.blend(image, Image.fromarray(colours), 0.5)


def _figure(height: float = 2.8, width: float = 4.4) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def _url(figure: Figure) -> str:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text
        figure.savefig(
            file, format="svg", transparent=True, metadata={"Date": None, "Creator": None}
        )
    return data_url("image/svg+xml", file.getvalue())
