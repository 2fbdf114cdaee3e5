"""What Parmar & Walden's three 3D networks share."""

import itertools
import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from adflow.models.layers import Conv3d
from adflow.models.network import Dimensions, Network


class VolumeNetwork(Network):
    """Centres a volume on the training scans' mean, then applies convolutions and dense layers."""

    mean: Tensor
    spread: Tensor

    def __init__(
        self, size: Dimensions, layers: list[nn.Module], features: int, hidden: Sequence[int]
    ) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size.shape, dtype=torch.float16))
        self.register_buffer("spread", torch.ones(()))
        self.features = nn.Sequential(*layers, nn.Flatten())
        self.dense = nn.Sequential() if hidden else nn.Sequential(nn.Dropout(size.dropout))
        widths = (features, *hidden)
        for before, after in itertools.pairwise(widths):
            self.dense.extend([nn.Linear(before, after), nn.ReLU(True), nn.Dropout(size.dropout)])
        for layer in self.modules():
            if isinstance(layer, nn.Conv3d | nn.Linear) and layer.bias is not None and not layer.bias.is_meta:
                # He's initialisation: nothing else keeps the signal alive in networks without normalisation.
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
                nn.init.zeros_(layer.bias)
        self.head = nn.Linear(widths[-1] + size.covariates, size.classes)
        self.features.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def adapt(self, volumes: Iterable[Tensor]) -> None:
        total, squares, count = torch.zeros(self.mean.shape), 0.0, 0
        for volume in volumes:
            total, squares, count = total + volume, squares + float(volume.square().mean()), count + 1
        self.mean.copy_(total / count)
        self.spread.fill_(math.sqrt(max(squares / count - float((total / count).square().mean()), 1e-8)))

    def forward(self, images: Tensor, covariates: Tensor) -> Tensor:
        centred = ((images - self.mean) / self.spread).contiguous(memory_format=torch.channels_last_3d)
        return self.head(torch.cat([self.dense(self.features(centred)), covariates], 1))


def conv(before: int, after: int, kernel: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(Conv3d(before, after, kernel, stride, kernel // 2), nn.ReLU(True))


def pool() -> nn.Module:
    return nn.MaxPool3d(3, 2, 1)


def voxels_after(size: Dimensions, stride: int) -> int:
    """How many voxels are left after padded layers whose strides multiply to ``stride``."""
    return math.prod(math.ceil(length / stride) for length in size.shape[1:])
