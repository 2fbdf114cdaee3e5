"""A small 2D network for a coronal crop that spans both medial temporal lobes."""

import itertools

import torch
from torch import Tensor, nn

from adflow.models.network import Dimensions, Network

_WIDTHS = (8, 16, 32, 32)
_SIDE = 0.4
"""The share of the crop's width, at either end, that holds a temporal lobe. The brainstem lies between."""


class Architecture(Network):
    """The same layers read the left lobe and the mirrored right one, and their features are averaged."""

    slicewise = True

    def __init__(self, size: Dimensions) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before, after in itertools.pairwise((size.shape[0], *_WIDTHS)):
            stride = 2 if layers else 1
            layers += [nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
        self.features = nn.Sequential(
            *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(size.dropout)
        )
        self.head = nn.Linear(_WIDTHS[-1] + size.covariates + 1, size.classes)

    def forward(self, images: Tensor, covariates: Tensor) -> Tensor:
        width = max(round(images.shape[2] * _SIDE), 1)
        sides = torch.cat([images[:, :, :width, 0], images[:, :, -width:, 0].flip(2)])
        features = self.features(sides.contiguous(memory_format=torch.channels_last))
        return self.head(torch.cat([features.unflatten(0, (2, -1)).mean(0), covariates], 1))
