"""PMCE's equations, on cases small enough to work out by hand."""

import math

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from fewsight.inputs.rows import Ragged
from fewsight.methods.base import Support
from fewsight.methods.networks import pack
from fewsight.methods.pmce.bank import build_bank, retrieve
from fewsight.methods.pmce.enhancer import Enhancer, contrastive_loss, preservation_loss
from fewsight.methods.pmce.method import Pmce

E = math.e
NAMES = tensor([[1.0, 0], [0, 1], [-1, 0]])
BANK = {"tukey": False, "names": NAMES, "means": tensor([[9.0, 0], [0, 9], [5, 5]])}


def plain_enhancer(beta=0.5):
    """Every matrix is the identity. In two dimensions LayerNorm gives (1, -1) or (-1, 1)."""
    enhancer = Enhancer(2, 2, heads=1, beta=beta).requires_grad_(False)
    for layer in enhancer.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.weight.copy_(torch.eye(2))
            layer.bias.zero_()
    return enhancer


def learned():
    return BANK | pack(plain_enhancer(), {"visual": 2, "text": 2, "heads": 1})


def support(features, name=(1.0, 0), **views):
    views = {view: tensor([rows]) for view, rows in ({"main": features} | views).items()}
    return Support(views, torch.zeros(1, len(features), dtype=int), 1, tensor([[name]]))


def near(actual, expected):
    assert_close(actual, tensor(expected), atol=1e-3, rtol=0)


def test_eq_2_and_5_the_bank_holds_class_means_and_names():
    features, labels = tensor([[4.0, -1], [1, 1], [16, 9]]), tensor([0, 1, 0])
    near(build_bank(features, labels, NAMES, tukey=False)["means"], [[10.0, 4], [1, 1]])
    bank = build_bank(features, labels, NAMES, tukey=True)
    near(bank["means"], [[3, 1.5], [1, 1]])
    assert bank["names"] is NAMES


def test_eq_6_and_7_the_nearest_names_share_a_softmax():
    near(retrieve(tensor([[3.0, 0]]), NAMES, k=2, tau=1), [[E / (E + 1), 1 / (E + 1), 0]])
    near(retrieve(tensor([[3.0, 0]]), NAMES, k=2, tau=0.5)[0, 0], E**2 / (E**2 + 1))
    near(retrieve(tensor([[3.0, 0]]), NAMES, k=7, tau=1)[0, 2], 1 / E / (E + 1 + 1 / E))


@pytest.mark.parametrize(
    ("alpha", "shots", "expected"),
    [(0.25, 1, [6.75, 1.5]), ("auto", 1, [6.0, 2]), ("auto", 4, [3.0, 4])],
)
def test_eq_3_and_8_blend_the_support_mean_with_the_prior(alpha, shots, expected):
    method = Pmce(alpha=alpha, k=1, enhance_support=False)
    near(method.prototypes(BANK, support([[0.0, 6]] * shots)), [[expected]])


def test_each_cue_retrieves_by_its_own_evidence():
    bank = BANK | {"caption_means": tensor([[0.0, 0], [0, 0], [0, -3]])}
    one = support([[0.0, 6]], captions=[[0.0, -1]])
    found = {
        cue: Pmce(k=1, cue=cue).neighbours(bank, one).argmax()
        for cue in ("names", "visual", "captions")
    }
    assert found == {"names": 0, "visual": 1, "captions": 2}


def test_eq_12_projects_normalises_and_rectifies():
    near(plain_enhancer().project(tensor([[5.0, 1], [0, 2]])), [[1.0, 0], [0, 1]])


def test_eq_13_and_14_attention_is_a_scaled_softmax():
    enhancer = plain_enhancer(beta=1.0)
    enhancer.norm = torch.nn.Identity()
    anchor, tokens = tensor([[[math.sqrt(2), 0]]]), tensor([[[1.0, 0], [0, 1], [9, 9]]])
    output = enhancer(anchor, tokens, tensor([[[True, True, False]]]))
    near(output - anchor, [[[E / (E + 1), 1 / (E + 1)]]])


def test_eq_15_and_18_add_a_scaled_residual_to_the_query():
    views = Pmce().embed(learned(), {"main": tensor([[3.0, 3]]), "captions": tensor([[5.0, 1]])})
    near(views["enhanced"], [[3.5, 2.5]])


def test_eq_16_and_17_enhance_the_prototype_with_the_mean_caption():
    two = support([[2.0, 2], [4, 4]], captions=[[1.0, 0], [0, 3]])
    near(Pmce(prior=False).prototypes(learned(), two), [[[2.5, 3.5]]])


def test_one_token_is_the_same_as_a_sentence_and_padding_is_ignored():
    enhancer, features, captions = Enhancer(8, 4, heads=2), torch.randn(3, 8), torch.randn(3, 4)
    padded = torch.stack([captions, torch.zeros(3, 4)], 1)
    assert_close(enhancer.each(features, padded), enhancer.each(features, captions))


def test_a_prototype_attends_to_all_its_own_supports_tokens():
    arguments = {"visual": 8, "text": 4, "heads": 2}
    enhancer, features, tokens = (
        Enhancer(**arguments),
        torch.randn(1, 3, 8),
        torch.randn(1, 3, 2, 4),
    )
    batch = Support({"main": features, "tokens": tokens}, tensor([[0, 1, 0]]), 2)
    prototypes = Pmce(prior=False).prototypes(pack(enhancer, arguments), batch)
    own = enhancer.each(features[:, [0, 2]].mean(1), tokens[:, [0, 2]].flatten(1, 2))
    assert_close(prototypes[:, 0], own)


def test_ragged_tokens_are_padded_when_gathered():
    ragged = Ragged(tensor([[1.0], [2], [3]]), tensor([[0, 2], [2, 1]]))
    near(ragged[tensor([1, 0])], [[[3.0], [0]], [[1], [2]]])


def test_eq_20_is_the_mean_absolute_drift():
    near(preservation_loss(tensor([[1.0, 5], [0, 0]]), tensor([[2.0, 2], [0, 4]])), 2.0)


def test_eq_21_and_22_skip_an_anchor_without_positives():
    captions = tensor([[2.0, 0], [5, 0], [0, 1]])
    near(contrastive_loss(captions, tensor([0, 0, 1]), tau=0.5), -math.log(E**2 / (E**2 + 1)))
    near(contrastive_loss(captions, tensor([0, 1, 2]), tau=0.5), 0.0)


@pytest.mark.parametrize("swapped", [False, True])
def test_names_help_only_if_the_supports_captions_bear_them_out(swapped):
    captions = torch.eye(2)[None, [0, 0, 0, 1, 1, 1]]
    names = torch.eye(2).flip(0) if swapped else torch.eye(2)
    alike = {"main": torch.ones(1, 6, 2), "captions": captions}
    supports = Support(alike, tensor([[0, 0, 0, 1, 1, 1]]), 2, names[None])
    method = Pmce(prior=False, enhance_support=False, classifier="cosine", name_match=0.1)
    logits = method.fit({}, supports)(
        {"enhanced": torch.ones(1, 1, 2), "captions": captions[:, :1]}
    )
    assert float(logits[0, 0, 0] - logits[0, 0, 1]) == pytest.approx(0 if swapped else 9.3, abs=0.3)


def test_the_ablation_has_the_eight_rows_of_table_3():
    variants = Pmce().studies()["ablation"].variants
    assert len({(v.prior, v.enhance_support, v.enhance_query) for v in variants.values()}) == 8
    assert variants["the prior + captions of queries"] == Pmce(enhance_support=False)
