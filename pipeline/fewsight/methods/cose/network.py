"""The whole learner, and its losses."""

from torch import Tensor, nn
from torch.nn.functional import kl_div

from fewsight.methods.base import query_loss
from fewsight.methods.cose.echelon import GROUPS, Echelon
from fewsight.methods.cose.patterns import Generation, Pattern, Relations, class_distances

PROTOTYPE_SCALE = 10.0


class CoseNetwork(nn.Module):
    def __init__(
        self,
        *,
        size: int,
        colour: str,
        grouped: bool,
        attention: bool,
        generations: int,
        shortcut: bool,
        dropout: float,
    ) -> None:
        super().__init__()
        self.echelon = Echelon(size, colour, grouped, attention, dropout)
        # Gates multiply across generations, so together they start as the prototype head.
        self.patterns = nn.ModuleList(
            Pattern(PROTOTYPE_SCALE / generations if shortcut else None) for _ in range(generations)
        )

    def forward(
        self, embeddings: Tensor, members: Tensor, *, whole: bool = True
    ) -> list[Generation]:
        """`embeddings` is (episodes, samples, groups, WIDTH); `members` (episodes, way, supports).

        Unless `whole`, the last generation stops at the core's matrix, which is the prediction.
        """
        relations = [Relations.initial(members, embeddings.shape[1] - members.shape[2])] * GROUPS
        channels, history = list(embeddings.unbind(2)), []
        for number, pattern in enumerate(self.patterns, 1):
            assert isinstance(pattern, Pattern)
            if whole or number < len(self.patterns):
                relations, channels = pattern(relations, channels, members)
            else:
                relations = [pattern.relate(0, relations[0], channels, members)]
            history.append(Generation(relations, channels[0]))
        return history

    def logits(self, embeddings: Tensor, members: Tensor) -> Tensor:
        """(episodes, queries, way)"""
        if not self.patterns:
            return prototype_logits(embeddings, members)
        return self.forward(embeddings, members, whole=False)[-1].relations[0].logits(members)


def prototype_logits(embeddings: Tensor, members: Tensor) -> Tensor:
    distances = class_distances(embeddings.flatten(2), members)
    return -PROTOTYPE_SCALE * distances[:, members.shape[2] :]


def matrix_loss(relations: Relations, members: Tensor, labels: Tensor, *, literal: bool) -> Tensor:
    """Eq. 8. Read literally it takes a softmax of values from 0 to 1, which barely learns."""
    if not literal:
        return query_loss(relations.logits(members), labels)
    supports = members.shape[2]
    matrix = relations.mass[:, supports:] * relations.to_supports(supports).exp()
    return query_loss(matrix @ members.mT, labels)


def embedding_loss(core: Tensor, members: Tensor, labels: Tensor) -> Tensor:
    """Eq. 9, with the minus sign that it lacks, and averaged over a class's shots."""
    supports = members.shape[2]
    distances = (core[:, supports:, None] - core[:, None, :supports]).abs().sum(3)
    return query_loss(-distances @ members.mT / members.sum(2)[:, None], labels)


def colour_loss(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """Eq. 11's divergence, between logarithms of links of shape (episodes, queries, supports)."""
    soft = [(links / temperature).log_softmax(2).flatten(0, 1) for links in (student, teacher)]
    return temperature**2 * kl_div(soft[0], soft[1], reduction="batchmean", log_target=True)
