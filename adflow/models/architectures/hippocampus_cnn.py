"""A small 2D convolutional network on tissue maps of the hippocampi."""

import torch
from torch import Tensor, nn

from adflow.models.architectures._hippocampus import HippocampusNetwork
from adflow.models.network import Dimensions

_LAYERS = ((2, 8, 5, 2), (8, 16, 3, 1), (16, 16, 3, 2), (16, 32, 3, 1))
"""Channels in and out, kernel size and stride."""


class Architecture(HippocampusNetwork):
    """The same layers read every slice of both sides, and each has a vote."""

    planted_weight = 0.7
    jitter_mm = 1.5

    def __init__(self, size: Dimensions) -> None:
        super().__init__(size)
        layers: list[nn.Module] = []
        for before, after, kernel, stride in _LAYERS:
            convolution = nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False)
            layers += [convolution, nn.BatchNorm2d(after), nn.ReLU()]
        self.features = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Dropout(size.dropout))
        self.head = nn.Linear(_LAYERS[-1][1] + size.covariates, size.classes)

    def votes(self, maps: Tensor, covariates: Tensor) -> Tensor:
        slices = maps.transpose(2, 3).flatten(0, 2).contiguous(memory_format=torch.channels_last)
        features = self.features(slices).reshape(len(maps), -1, _LAYERS[-1][1])
        return self.head(torch.cat([features, covariates[:, None].expand(-1, features.shape[1], -1)], 2))
