from types import SimpleNamespace

import pytest
import torch
from torch import nn

from adflow.models import layers
from adflow.models.recipe import load_recipe
from adflow.models.saliency import saliency_maps
from adflow.models.trained import Trained
from tests.models.plain import lifelike, plain, random_scan

SMALL = {
    "inception_v4": ("bae2020", {"input.size": [107, 3, 107]}),
    "mtl_cnn": ("bae2020", {"input.size": [40, 3, 20]}),
    "alexnet3d": ("parmar", {"input.spacing": 2.5}),
    "googlenet3d": ("parmar", {"input.spacing": 4}),
    "vgg16_3d": ("parmar", {"input.spacing": 5}),
}


@pytest.mark.parametrize(("kernel", "stride", "length"), [(11, 4, 10), (11, 4, 13), (7, 2, 6)])
def test_a_strided_convolution_has_the_right_gradient_on_a_short_axis(kernel, stride, length):
    layer, features = layers.Conv3d(3, 16, kernel, stride, kernel // 2), torch.randn(4, 3, length, 12, 14)
    exact = nn.Conv3d(3, 16, kernel, stride, kernel // 2, dtype=torch.float64)
    exact.load_state_dict(layer.state_dict())
    layer(features).square().mean().backward()
    exact(features.double()).square().mean().backward()
    torch.testing.assert_close(layer.weight.grad, exact.weight.grad.float())


@pytest.mark.parametrize(("kernel", "length"), [(3, 2), (5, 3), (5, 4)])
def test_a_convolution_in_bfloat16_has_the_right_gradient_on_a_short_axis(kernel, length):
    layer = layers.Conv3d(16, 16, kernel, 1, kernel // 2).to(memory_format=torch.channels_last_3d)
    features = torch.randn(4, 16, length, 6, 6).contiguous(memory_format=torch.channels_last_3d)
    (exact,) = torch.autograd.grad(layer(features).square().mean(), layer.weight)
    with torch.autocast("cpu"):
        (found,) = torch.autograd.grad(layer(features).float().square().mean(), layer.weight)
    assert (found - exact).norm() < 0.03 * exact.norm()


@pytest.mark.parametrize("shape", [(4, 5, 6), (1, 2, 1)])
@torch.no_grad()
def test_the_local_maximum_is_pytorchs(shape):
    features = torch.randn(2, 3, *shape)
    assert torch.equal(layers.LocalMaximum()(features), nn.MaxPool3d(3, 1, 1)(features))


@pytest.mark.parametrize("architecture", SMALL)
def test_a_frozen_network_has_the_plain_ones_probabilities_and_saliency(architecture):
    torch.manual_seed(0)
    recipe = load_recipe(*SMALL[architecture])
    network, scan = lifelike(architecture, recipe), random_scan(recipe)
    pair = plain(network), network.frozen()
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())
    expected, found = (each.probabilities(*scan).log() for each in pair)
    assert (expected - pair[0].probabilities(scan[0] / 2, scan[1]).log()).abs().max() > 0.01
    torch.testing.assert_close(found, expected, atol=5e-4, rtol=0)
    maps = saliency_maps(
        Trained(SimpleNamespace(recipe=recipe), {"plain": pair[:1], "frozen": pair[1:]}, torch.device("cpu")),
        *scan,
        1,
    )
    assert abs(maps["frozen"] - maps["plain"]).mean() < 0.02
