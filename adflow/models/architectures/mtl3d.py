"""A small 3D network on tissue maps of both medial temporal lobes, for cohorts of a few hundred people."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from adflow.errors import ModelError
from adflow.imaging.resample import regrid
from adflow.imaging.sampling import smooth
from adflow.imaging.template import MEDIAL_TEMPORAL, load_atlas, region_indices
from adflow.models.layers import Conv3d
from adflow.models.network import Dimensions, Network

_WIDTH = 8
_SPEED = 5.5
"""Features are this much longer and kernels start this much smaller, so a usual learning rate serves."""
_AROUND_VARIANCE, _LEARNED_VARIANCE = 1 / 3, 1 / 6
"""Of the other voxels (chosen on training folds) and the learned features, against 1 in the regions."""
_LEAST_SPREAD = 0.3
"""As a share of the mean, added to each voxel's standard deviation, so that empty voxels stay quiet."""
_MARGIN_MM = 3.0


class Architecture(Network):
    """The same layers read the right lobe and the mirrored left one, and the two sides are averaged.

    The last layer gets the convolutions' means in five atlas regions. A shortcut gives it the normalised maps
    too, as a small cohort cannot teach convolutions to measure a volume. Voxels in and next to the regions
    are scaled up, so gradient descent learns from them first, and from the rest only with more evidence.
    """

    mean: Tensor
    spread: Tensor
    gain: Tensor
    regions: Tensor

    def __init__(self, size: Dimensions) -> None:
        super().__init__()
        channels, width, *others = size.shape
        if abs(size.grid.center[0]) > 0.01 or width % 2:
            raise ModelError("mtl3d needs a box that is centred on x = 0, and an even number of voxels in x.")
        self.grid, side, learned = size.grid, (width // 2, *others), _WIDTH * len(MEDIAL_TEMPORAL)
        self.register_buffer("mean", torch.zeros(channels, *side))
        self.register_buffer("spread", torch.ones(()))
        self.register_buffer("gain", torch.zeros(channels, *side))
        self.register_buffer("regions", torch.zeros(len(MEDIAL_TEMPORAL), *side))
        self.features = nn.Sequential(*_layer(channels, _WIDTH, 2), *_layer(_WIDTH, _WIDTH, 1))
        self.norm, self.dropout = nn.BatchNorm1d(learned, affine=False), nn.Dropout(size.dropout)
        self.head = nn.Linear(channels * math.prod(side) + learned + size.covariates, size.classes)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def adapt(self, volumes: Iterable[Tensor]) -> None:
        atlas = load_atlas().crop(load_atlas().grid.box_around(self.grid.corners))
        masks = np.array([np.isin(atlas.data, region_indices(name)) for name in MEDIAL_TEMPORAL])
        self.regions = _sides(torch.from_numpy(regrid(atlas.with_data(masks), self.grid).data)[None]).mean(0)
        near = smooth(self.regions.sum(0), _MARGIN_MM / self.grid.spacing) > 0.1
        sides = _sides(torch.stack(list(volumes)))
        self.mean = sides.mean(0)
        self.spread = (sides - self.mean).std().clamp(min=1e-6)
        spreads = _mean_of_sides(sides).std(0, correction=0)
        self.gain[:, near] = _gain(spreads[:, near])
        self.gain[:, ~near] = _gain(spreads[:, ~near]) * math.sqrt(_AROUND_VARIANCE)

    def forward(self, images: Tensor, covariates: Tensor) -> Tensor:
        centred = _sides(images) - self.mean
        features = self.features((centred / self.spread).contiguous(memory_format=torch.channels_last_3d))
        learned = self.dropout(self.norm(_means_within(features, self.regions[:, ::2, ::2, ::2])))
        both = [(centred * self.gain).flatten(1), learned * math.sqrt(_LEARNED_VARIANCE / learned.shape[1])]
        return self.head(torch.cat([_SPEED * _mean_of_sides(torch.cat(both, 1)), covariates], 1))


def _layer(before: int, after: int, stride: int) -> list[nn.Module]:
    convolution = Conv3d(before, after, 3, stride, 1, bias=False)
    convolution.weight.data /= _SPEED
    return [convolution, nn.BatchNorm3d(after), nn.ReLU()]


def _sides(images: Tensor) -> Tensor:
    """The mirrored left halves of all scans, and then their right halves."""
    left, right = images.chunk(2, 2)
    return torch.cat([left.flip(2), right])


def _mean_of_sides(values: Tensor) -> Tensor:
    return values.unflatten(0, (2, -1)).mean(0)


def _means_within(values: Tensor, regions: Tensor) -> Tensor:
    weights = regions.flatten(1)
    return (values.flatten(2) @ (weights / weights.sum(1, keepdim=True).clamp(min=1)).T).flatten(1)


def _gain(spreads: Tensor) -> Tensor:
    """Factors that even out these standard deviations, and give a total variance of 1."""
    gain = 1 / (spreads + _LEAST_SPREAD * spreads.mean()).clamp(min=1e-4)
    return gain / (gain * spreads).norm().clamp(min=1)
