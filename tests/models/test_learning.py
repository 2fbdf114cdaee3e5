"""The papers' four networks learn with their small recipes' optimizers. Nothing is downloaded."""

import pytest
import torch

from adflow.models.network import build_network
from adflow.models.recipe import load_recipe
from adflow.training.trainer import Run, Trainer
from tests.models.stripes import cached_phantoms

PARMAR = ("parmar-small", {"input.spacing": 16, "training.epochs": 6})
BAE = ("bae2020-small", {"input.size": [38, 2, 38], "training.epochs": 6})
RECIPES = {"inception_v4": BAE, "alexnet3d": PARMAR, "googlenet3d": PARMAR, "vgg16_3d": PARMAR}


def make_quick_to_train(network):
    """In place of the ImageNet weights: most units start active, and batch statistics settle in few steps."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.ones_(layer.bias)
            layer.momentum = 0.5


@pytest.mark.parametrize("architecture", RECIPES)
def test_a_network_learns_to_classify_scans_that_it_has_not_seen(architecture, tmp_path):
    torch.manual_seed(0)
    recipe = load_recipe(*RECIPES[architecture])
    examples, network = cached_phantoms(tmp_path, recipe, 42), build_network(architecture, recipe, 2)
    train, validation, test = examples[:32], examples[32:34], examples[34:]
    network.adapt(example.read().unpack() for example in train)
    make_quick_to_train(network)
    trainer = Trainer(network, recipe, torch.device("cpu"))
    trainer.fit(Run(architecture, train, validation, 0, tmp_path / "checkpoint"))
    risks = trainer.predict(test)[:, 1]
    assert risks[1::2].min() - risks[::2].max() > 0.5
    assert next(network.parameters()).grad.any(), "The loss must reach the first layer."
