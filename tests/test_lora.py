"""LoRA against peft used the plain way, on each kind of backbone."""

import pytest
import torch
from peft import LoraConfig, inject_adapter_in_model
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from fewsight.encoders.backbone import Backbone
from fewsight.errors import FewsightError
from fewsight.methods.base import Support, cosine, unit
from fewsight.methods.registry import build
from fewsight.randomness import seeded
from fewsight.training.schedules import cosine_decay

LABELS = torch.arange(6) % 3
PIXELS = torch.randint(256, (10, 3, 32, 32), generator=torch.Generator().manual_seed(0)).byte()


@pytest.fixture(autouse=True)
def fp32(models, monkeypatch):
    monkeypatch.setenv("FEWSIGHT_PRECISION", "fp32")


def load(model):
    network = Backbone(f"tiny/{model}").network()
    network.module.requires_grad_(False)
    return network


def logits(network, **settings):
    name = "fusion.network"
    support = Support({name: PIXELS[None, :6]}, LABELS[None], 3, networks={name: network})
    return build("lora", {"blocks": 1} | settings).fit({}, support)({name: PIXELS[None]})[0]


def test_it_equals_peft_on_the_whole_network():
    network = load("fine-dinov2")
    ours = logits(network, steps=5, learning_rate=0.01)

    last = r"encoder\.layer\.1\..*(query|key|value|dense|_proj|fc1|fc2)"
    with seeded(PIXELS.device, 0):
        inject_adapter_in_model(LoraConfig(r=8, lora_alpha=8, target_modules=last), network.module)
    features = unit(network.embed(PIXELS[:6])).detach()
    head = unit(features.view(2, 3, -1).mean(0)).requires_grad_()
    optimizer = torch.optim.AdamW([head, *network.module.parameters()])
    for step in range(5):
        optimizer.param_groups[0]["lr"] = 0.01 * cosine_decay(step, 5)
        optimizer.zero_grad()
        cross_entropy(16 * cosine(network.embed(PIXELS[:6]), head), LABELS).backward()
        optimizer.step()
    assert_close(ours, 16 * cosine(network.embed(PIXELS), head), atol=2e-3, rtol=0)


@pytest.mark.parametrize("model", ["vit", "fine-dinov2", "clip"])
def test_it_fits_the_supports_and_leaves_the_backbone_as_it_was(model):
    network = load(model)
    before, names = network.embed(PIXELS), list(network.module.state_dict())
    start, fitted = (logits(network, steps=steps, batch=4)[:6] for steps in (0, 20))
    assert cross_entropy(fitted, LABELS) < 0.9 * cross_entropy(start, LABELS)
    assert torch.equal(network.embed(PIXELS), before)
    assert list(network.module.state_dict()) == names


def test_a_backbone_without_linear_layers_is_refused():
    with pytest.raises(FewsightError, match="Set its `backbone` to a transformer"):
        logits(load("resnet"))
