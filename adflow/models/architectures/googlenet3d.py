"""Parmar & Walden's 3D GoogLeNet: nine Inception modules in three stages, and one output."""

import torch
from torch import Tensor, nn

from adflow.models.architectures._volume import VolumeNetwork, conv, pool
from adflow.models.layers import LocalMaximum
from adflow.models.network import Dimensions

_STAGES = (
    ((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)),
    (
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ),
    ((256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)),
)
"""The 2D widths (Szegedy et al. 2015): 1×1, reduction and 3×3, reduction and 5×5, pool projection."""
_NARROWING = 0.88
"""Brings the 3D network to the paper's 11.1 million parameters."""


class Architecture(VolumeNetwork):
    def __init__(self, size: Dimensions) -> None:
        layers = [conv(size.shape[0], 32, 7, 2), pool(), conv(32, 32, 1), conv(32, 96, 3)]
        before = 96
        for stage in _STAGES:
            layers.append(pool())
            for widths in stage:
                layers.append(module := _Inception(before, [round(width * _NARROWING) for width in widths]))
                before = module.width
        super().__init__(size, [*layers, nn.AdaptiveAvgPool3d(1)], before, ())


class _Inception(nn.ModuleList):
    def __init__(self, before: int, widths: list[int]) -> None:
        point, to_small, small, to_large, large, pooled = widths
        super().__init__(
            [
                conv(before, point, 1),
                nn.Sequential(conv(before, to_small, 1), conv(to_small, small, 3)),
                nn.Sequential(conv(before, to_large, 1), conv(to_large, large, 5)),
                nn.Sequential(LocalMaximum(), conv(before, pooled, 1)),
            ]
        )
        self.width = point + small + large + pooled

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([branch(features) for branch in self], 1)
