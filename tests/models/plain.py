"""Networks with lifelike weights, and their twins made of PyTorch's own layers."""

import copy

import torch
from torch import nn

from adflow.models import layers
from adflow.models.inputs import input_shape
from adflow.models.network import build_network


def random_scan(recipe):
    """A volume, and covariates."""
    return torch.rand(input_shape(recipe.input)), torch.randn(len(recipe.input.covariates)) / 2


@torch.no_grad()
def lifelike(architecture, recipe, classes=3):
    """Random weights, and batch statistics from a scan, so that the output depends on every layer."""
    network, (volume, covariates) = build_network(architecture, recipe, classes), random_scan(recipe)
    norms = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]
    for layer in network.modules():
        if isinstance(layer, nn.Conv3d):
            layer.bias.normal_(0, 0.1)
    for norm in norms:
        norm.weight.uniform_(0.5, 1.5)
        norm.bias.normal_(1, 0.3)
        norm.momentum = 1
    if norms:
        network(*next(network.batches(volume, covariates)))
    return network.eval()


def plain(network):
    """A copy in plain eager float32: PyTorch's own layers, and contiguous weights and activations."""
    twin = copy.deepcopy(network).to(memory_format=torch.contiguous_format)
    for layer in twin.modules():
        if type(layer).__module__ == layers.__name__:
            layer.__class__ = type(layer).__base__
    twin.features.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    return twin
