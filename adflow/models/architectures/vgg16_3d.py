"""Parmar & Walden's 3D VGG16: thirteen convolutions in five blocks, and three dense layers."""

from torch import nn

from adflow.models.architectures._volume import VolumeNetwork, conv, pool, voxels_after
from adflow.models.network import Dimensions

_BLOCKS = ((16, 2), (32, 2), (64, 3), (128, 3), (128, 3))


class Architecture(VolumeNetwork):
    """A quarter of VGG16's widths. The dense layers are sized to give 46.2 million parameters."""

    def __init__(self, size: Dimensions) -> None:
        layers: list[nn.Module] = []
        before = size.shape[0]
        for width, depth in _BLOCKS:
            layers += [conv(before, width, 3), *(conv(width, width, 3) for _ in range(depth - 1)), pool()]
            before = width
        super().__init__(size, layers, before * voxels_after(size, 32), (2048, 2048))
