"""CoSe's parts, against other libraries and cases worked out by hand."""

import colorsys
import math

import numpy as np
import pytest
import torch
from skimage import color
from torch import tensor
from torch.testing import assert_close

from fewsight.encoders.augment import augment
from fewsight.methods.cose.echelon import Attention, shunt
from fewsight.methods.cose.network import CoseNetwork, colour_loss, embedding_loss, matrix_loss
from fewsight.methods.cose.patterns import Pattern, Relations
from tests.synthetic import COSE

TWO_SHOTS_AND_ONE = tensor([[[1.0, 1, 0], [0, 0, 1]]])


def each_pixel(convert, order):
    return lambda rgb: np.apply_along_axis(lambda pixel: convert(*pixel), -1, rgb)[..., order]


@pytest.mark.parametrize(
    ("space", "reference", "centre", "reach"),
    [
        ("rgb", np.copy, 0.5, 0.5),
        ("lab", color.rgb2lab, [50, 0, 0], 50),
        ("yuv", color.rgb2yuv, [0.5, 0, 0], [0.5, 0.25, 0.25]),
        ("hsv", each_pixel(colorsys.rgb_to_hsv, [0, 1, 2]), 0.5, 0.5),
        ("hsl", each_pixel(colorsys.rgb_to_hls, [0, 2, 1]), 0.5, 0.5),
    ],
)
def test_eq_1_colour_spaces(space, reference, centre, reach):
    rgb = np.random.default_rng(0).random((8, 8, 3), dtype=np.float32)
    rgb[0, :3] = [[0, 0, 0], [1, 1, 1], [0.5, 0.5, 0.5]]
    ours = shunt(tensor(rgb).permute(2, 0, 1)[None], space)[0].permute(1, 2, 0)
    np.testing.assert_allclose(ours, (reference(rgb) - np.array(centre)) / reach, atol=3e-3)


@pytest.mark.parametrize("size", [32, 84])
@pytest.mark.parametrize("grouped", [True, False])
def test_eq_2_and_3_each_group_sees_only_its_own_channel(size, grouped):
    settings = {"size": size, "colour": "rgb", "attention": False, "grouped": grouped}
    echelon, rgb = CoseNetwork(**COSE | settings).eval().echelon, torch.rand(1, 3, size, size)
    before, after = echelon(rgb), echelon(rgb * tensor([1, 0, 1])[:, None, None])
    assert before.shape == (1, 3, 128)
    assert (before != after).any(2)[0].tolist() == [not grouped, True, not grouped]


def test_attention_mixes_a_groups_positions_by_the_other_two():
    attention, maps = Attention(4).requires_grad_(False), torch.randn(1, 3, 5, 4)
    value, query, key = attention.before(maps)[0]
    expected = attention.after(attention.linear[0]((query @ key.T / 2).softmax(1) @ value))
    assert_close(attention(maps)[0, 0], expected)


def test_the_papers_model_has_about_its_stated_size():
    network = CoseNetwork(**COSE | {"size": 84, "generations": 5, "shortcut": False})
    assert sum(p.numel() for p in network.parameters()) == pytest.approx(4.19e6, rel=0.03)


def dense(relations):
    return relations.times(torch.eye(relations.mass.shape[1])[None])[0]


def test_eq_4_the_first_matrix():
    third = 1 / 3
    links = tensor([[1, 1, 0, third], [1, 1, 0, third], [0, 0, 1, third], [third, third, third, 1]])
    assert_close(dense(Relations.initial(TWO_SHOTS_AND_ONE, 1)), links / links.sum(1, keepdim=True))


def test_eq_5_gates_keep_each_rows_mass_then_add_the_identity():
    before, logits = Relations.initial(TWO_SHOTS_AND_ONE, 2), torch.randn(5, 5)
    logits = logits + logits.T
    off = dense(before) * (1 - torch.eye(5))
    gated = off * logits.sigmoid()
    expected = gated / gated.sum(1, keepdim=True) * off.sum(1, keepdim=True) + torch.eye(5)
    after = before.gated(logits[None, :, :3])
    assert_close(dense(after), expected / expected.sum(1, keepdim=True))


def test_eq_6_and_7_update_embeddings_through_matrix_products():
    pattern, embeddings = Pattern(None).eval(), list(torch.randn(3, 1, 5, 128))
    first = [Relations.initial(TWO_SHOTS_AND_ONE, 2)] * 3
    relations, updated = pattern(first, embeddings, TWO_SHOTS_AND_ONE)
    for g in (1, 2):
        assert_close(
            updated[g][0], pattern.updates[g].layer(dense(relations[0]) @ embeddings[g][0])
        )
    masked = [dense(m) * (1 - torch.eye(5)) for m in relations[1:]]
    merged = [m / m.sum(1, keepdim=True) @ e[0] for m, e in zip(masked, updated[1:], strict=True)]
    assert_close(updated[0][0], pattern.updates[0].layer(torch.cat([embeddings[0][0], *merged], 1)))


def test_eq_8_the_matrix_loss():
    members, label = torch.eye(2)[None], tensor([[0]])
    links = tensor([[[0.0, 0, 1], [0, 0, 1], [3, 1, 0]]])
    relations = Relations(links.log(), torch.full((1, 3, 1), 0.4))
    assert matrix_loss(relations, members, label, literal=False) == pytest.approx(-math.log(0.75))
    literal = math.log(1 + math.exp(0.1 - 0.3))
    assert matrix_loss(relations, members, label, literal=True) == pytest.approx(literal)


def test_eq_9_the_embedding_loss():
    core = tensor([[[1.0, 0], [2, 1], [0, 0]]])
    loss = embedding_loss(core, torch.eye(2)[None], tensor([[0]]))
    assert loss == pytest.approx(math.log(1 + math.exp(1 - 3)))


def test_eq_11_the_colour_loss():
    student, teacher = tensor([[[0.0, 0]]]), tensor([[[2 * math.log(3), 0]]])
    divergence = 0.75 * math.log(1.5) + 0.25 * math.log(0.5)
    assert colour_loss(student, teacher, temperature=2) == pytest.approx(4 * divergence)


def test_augmenting_moves_each_image_in_its_own_way():
    torch.manual_seed(0)
    rgb = torch.zeros(400, 3, 32, 32)
    rgb[:, 0, 10, 8] = 0.8
    red = augment(rgb, 4, 0.1)[:, 0].flatten(1)
    rows, columns = np.divmod(red.argmax(1).numpy(), 32)
    assert set(rows) == set(range(6, 15))
    assert set(columns) == {*range(4, 13), *range(19, 28)}
    assert 0.55 < red.amax(1).min() < 0.75 < 0.85 < red.max() <= 1
