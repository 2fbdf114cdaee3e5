"""Parmar & Walden's 3D AlexNet: five convolutions and three dense layers."""

from adflow.models.architectures._volume import VolumeNetwork, conv, pool, voxels_after
from adflow.models.network import Dimensions


class Architecture(VolumeNetwork):
    """AlexNet's kernels at half its widths. The dense layers are sized to give 16.8 million parameters."""

    def __init__(self, size: Dimensions) -> None:
        layers = [conv(size.shape[0], 48, 11, 4), pool(), conv(48, 128, 5), pool()]
        layers += [conv(128, 192, 3), conv(192, 192, 3), conv(192, 128, 3), pool()]
        super().__init__(size, layers, 128 * voxels_after(size, 32), (688, 512))
