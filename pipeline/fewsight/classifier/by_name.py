"""Classes that have a name and no example yet."""

import torch
from torch import Tensor

from fewsight.classifier.head import Head
from fewsight.methods.base import CLIP_SCALE, Support, Views, cosine
from fewsight.methods.names import trust


class ByName:
    """Zero-shot, as far as the names classify the examples that there are."""

    def __init__(self, names: Tensor, head: Head | None) -> None:
        """`names` are those of all classes, starting with the `head`'s."""
        self.names, self.trust = names, torch.ones(())
        if head:
            support = Support({}, head.labels[None], len(head.classes))
            self.trust = trust(support, self.logits(head.views)[None])[0]

    def logits(self, images: Views) -> Tensor:
        return CLIP_SCALE * cosine(images["clip"], self.names)

    def added_to(self, taught: Tensor, images: Views) -> Tensor:
        """Probabilities for all classes. The `taught` ones share what the others' names leave."""
        by_name = (self.trust * self.logits(images)).double().softmax(1)
        count = taught.shape[1]
        return torch.cat([taught * by_name[:, :count].sum(1, keepdim=True), by_name[:, count:]], 1)
