"""Ridge logistic regression on smoothed tissue maps of the hippocampi, averaged over the two sides."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from adflow.imaging.sampling import smooth
from adflow.models.architectures._hippocampus import SHAPE, HippocampusNetwork
from adflow.models.network import Dimensions

_SIGMA_MM = 1.5
_LENGTH = 2.0
"""The root mean square length that the features are scaled to."""
_RIDGE = 0.014
"""About what leave-one-out chose within training folds."""


class Architecture(HippocampusNetwork):
    planted_weight = 0.3
    mean: Tensor
    scale: Tensor

    def __init__(self, size: Dimensions) -> None:
        super().__init__(size)
        count = math.prod(length // 2 for length in SHAPE[1:]) * SHAPE[0]
        self.register_buffer("mean", torch.zeros(count))
        self.register_buffer("scale", torch.ones(()))
        self.head = nn.Linear(count + size.covariates, size.classes)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def adapt(self, volumes: Iterable[Tensor]) -> None:
        scans = list(volumes)
        super().adapt(scans)
        features = torch.cat([_features(self.maps(part)) for part in torch.stack(scans).split(32)])
        self.mean, self.scale = features.mean(0), _LENGTH / features.var(0).sum().sqrt()

    def votes(self, maps: Tensor, covariates: Tensor) -> Tensor:
        return self.head(torch.cat([(_features(maps) - self.mean) * self.scale, covariates], 1))[:, None]

    def loss(self, images: Tensor, covariates: Tensor, targets: Tensor) -> Tensor:
        return super().loss(images, covariates, targets) + _RIDGE * self.head.weight.square().sum()


def _features(maps: Tensor) -> Tensor:
    return functional.avg_pool3d(smooth(maps.mean(1), (0, _SIGMA_MM, _SIGMA_MM)), 2).flatten(1)
