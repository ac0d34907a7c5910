"""EasyFSL's version of each trained baseline that it has, holding the weights of ours."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

from easyfsl import methods
from easyfsl.modules import MultiHeadAttention
from torch import Tensor, nn


class Twin(NamedTuple):
    model: Any
    as_ours: Callable[[Tensor], Tensor]  # from its scores to our logits


def twin(name: str, network: Any) -> Twin:
    """`matching_net` agrees only if its `context_steps` is the number of supports."""
    network = deepcopy(network)
    backbone = nn.Sequential(*map(_plain, network.backbone))
    if name == "relation_net":
        relation = nn.Sequential(_plain(network.pair), _plain(network.block), network.score)
        channels = network.backbone.channels
        model = methods.RelationNetworks(
            backbone, feature_dimension=channels, relation_module=relation
        )
        return Twin(model, lambda scores: scores)
    backbone.append(nn.Flatten())
    width = network.backbone.num_features
    if name == "matching_net":
        model = methods.MatchingNetworks(
            backbone,
            feature_dimension=width,
            support_encoder=network.supports,
            query_encoder=network.queries,
        )
        return Twin(model, lambda scores: scores)
    if name == "protonet":
        model = methods.PrototypicalNetworks(backbone)
    else:
        attention = MultiHeadAttention(1, width, width, width)
        layers = attention.w_qs, attention.w_ks, attention.w_vs
        for layer, weight in zip(layers, network.qkv.weight.detach().chunk(3), strict=True):
            layer.weight = nn.Parameter(weight.clone())
        attention.fc, attention.layer_norm = network.out, network.norm
        model = methods.FEAT(backbone, attention_module=attention)
    return Twin(model, lambda scores: -scores.square() / network.temperature)  # of distances


def _plain(block: Any) -> nn.Module:
    """A Conv-4 block in the usual order."""
    return nn.Sequential(block.conv, block.bn, nn.ReLU(), block.pool)
