"""PMCE at test time."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

from torch import Tensor

from fewsight.artifacts import Weights
from fewsight.methods.base import CLIP_SCALE, Method, Scorer, Source, Study, Support, Views, cosine
from fewsight.methods.heads import HEADS
from fewsight.methods.names import trust
from fewsight.methods.networks import unpack
from fewsight.methods.pmce.bank import calibrate, retrieve, transform
from fewsight.methods.pmce.enhancer import Enhancer
from fewsight.methods.pmce.settings import auto_alpha
from fewsight.settings import Count, Positive, Share, Weight

_SIDES = {  # whether supports and queries are enhanced
    (False, False): "",
    (True, False): "captions of examples",
    (False, True): "captions of queries",
    (True, True): "captions of both",
}
_CUES = {
    "names": "found by class name",
    "captions": "found by the examples' captions",
    "visual": "found by the examples' embeddings",
}


@dataclass(frozen=True, kw_only=True)
class Pmce(Method):
    """PMCE: Probabilistic Multi-Granularity Semantics with Caption-Guided Enhancement.

    Where the paper is silent: `auto` is Eq. 8 for K shots, K / (K + 2), which gives its 0.33 and
    0.7; a prototype attends to the tokens of all its supports; and the `captions` cue adds each
    base class's mean caption to its name.

    `name_match` is not in the paper: a query's caption is also compared with each class's name.
    """

    alpha: Share | Literal["auto"] = "auto"
    k: Count = 7
    tau: Positive = 1.0
    cue: Literal["names", "captions", "visual"] = "names"
    classifier: Literal["logistic", "euclidean", "cosine"] = "logistic"
    prior: bool = True
    enhance_support: bool = True
    enhance_query: bool = True
    name_match: Weight = 0.0

    @property
    def reads(self) -> frozenset[str]:
        """The prior alone needs neither a captioner nor training."""
        needs_captions = self.enhance_support or self.enhance_query or self.cue == "captions"
        prior = frozenset({"main", "names", "bank"})
        return prior | {"captions", "tokens", "train_enhancer"} if needs_captions else prior

    def learn(self, source: Source) -> Weights:
        return {**source.trained["bank"], **source.trained.get("train_enhancer", {})}

    def embed(self, learned: Weights, views: Views) -> Views:
        embedded = {**views, "main": transform(learned, views["main"])}
        if "captions" in views:
            context = views.get("tokens", views["captions"])
            embedded["enhanced"] = unpack(Enhancer, learned).each(embedded["main"], context)
        return embedded

    def fit(self, learned: Weights, support: Support) -> Scorer:
        score = HEADS[self.classifier](self.prototypes(learned, support))
        if not (self.enhance_query and self.name_match):
            return lambda query: score(query["enhanced" if self.enhance_query else "main"])
        match = _name_match(support)
        return lambda query: score(query["enhanced"]) + self.name_match * match(query)

    def prototypes(self, learned: Weights, support: Support) -> Tensor:
        """(episodes, way, dimensions)"""
        prototypes = support.mean(support.views["main"])
        if self.prior:
            alpha = auto_alpha(support.shots) if self.alpha == "auto" else self.alpha
            priors = self.neighbours(learned, support) @ learned["means"]
            prototypes = calibrate(prototypes, priors, alpha)
        if not self.enhance_support:
            return prototypes
        enhancer = unpack(Enhancer, learned)
        if "tokens" not in support.views:  # Eq. 16 and 17
            captions = support.mean(support.views["captions"])
            return enhancer.forward(prototypes, enhancer.project(captions))
        tokens = support.views["tokens"]
        mask = support.members.bool()[..., None] & tokens.any(-1)[:, None]
        return enhancer.forward(prototypes, enhancer.project(tokens.flatten(1, 2)), mask.flatten(2))

    def neighbours(self, learned: Weights, support: Support) -> Tensor:
        """(episodes, way, base classes): each base class's weight in each prior."""
        if self.cue == "names":
            cues, keys = support.named(), learned["names"]
        elif self.cue == "captions":
            cues = support.mean(support.views["captions"])
            keys = learned["names"] + learned["caption_means"]
        else:
            cues, keys = support.mean(support.views["main"]), learned["means"]
        return retrieve(cues, keys, self.k, self.tau)

    def trace(self, learned: Weights, support: Support, query: Views) -> dict[str, Tensor]:
        trace = {"neighbours": self.neighbours(learned, support)}
        for view in sorted({"main", "enhanced"} & query.keys()):
            trace[view] = query[view]
            for name, prior in [("before", False), ("after", True)]:
                variant = replace(self, prior=prior, enhance_support=view == "enhanced")
                trace[f"{view}.{name}"] = variant.prototypes(learned, support)
        return trace

    def studies(self) -> dict[str, Study]:
        def vary(setting: str, values: Iterable[Any]) -> dict[str, Method]:
            labels = values if isinstance(values, dict) else {}
            return {labels.get(x, str(x)): replace(self, **{setting: x}) for x in values}

        ablation = {}
        for prior, sides in product([False, True], _SIDES):
            parts = [*(["the prior"] if prior else []), *filter(None, [_SIDES[sides]])]
            ablation[" + ".join(parts) or "the backbone alone"] = replace(
                self, prior=prior, enhance_support=sides[0], enhance_query=sides[1], name_match=0.0
            )
        if self.name_match:
            ablation["all that + captions matched with names"] = replace(
                self, prior=True, enhance_support=True, enhance_query=True
            )
        return {
            "ablation": Study(  # Table 3
                "novel",
                ablation,
                "What each part adds. The prior moves a prototype toward similar base classes. "
                "Captions refine the embeddings of the examples, of the queries, or of both.",
            ),
            "classifier": Study(  # Table 4
                "novel",
                vary("classifier", list(HEADS)),
                "How a query is compared with the prototypes.",
            ),
            "cue": Study(  # Fig. 7
                "novel",
                vary("cue", _CUES),
                "How the prior finds its similar base classes. All else stays as it is, so this "
                "does not measure what captions add.",
            ),
            "alpha": Study(  # Fig. 3
                "val",
                vary("alpha", [tenths / 10 for tenths in range(11)]),
                "The examples' weight against the prior: at 1 the prior has none.",
            ),
            "k": Study(
                "val", vary("k", [1, 3, 5, 7, 10, 15]), "How many base classes make a prior."
            ),
        }


def _name_match(support: Support) -> Scorer:
    """Each name's likeness to a caption, as far as the supports' captions bear the names out."""

    def likeness(views: Views) -> Tensor:
        return CLIP_SCALE * cosine(views["captions"], support.named())

    own = likeness(support.views)
    usual = support.mean(own).mean(1, keepdim=True)  # some names are like every caption
    weight = trust(support, own - usual)
    return lambda query: weight * (likeness(query) - usual)
