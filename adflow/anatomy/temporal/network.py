"""A small U-Net (Ronneberger et al. 2015) that outlines one hippocampus in a box of 1 mm voxels.

It knows the left side, in RAS order. `.ci/train_hippocampus.py` makes its weights.
"""

from functools import cache

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from adflow.data import DATA_DIR
from adflow.imaging.devices import full_precision
from adflow.imaging.sampling import as_tensor

WEIGHTS = DATA_DIR / "hippocampus" / "unet.safetensors"


def outline(box: np.ndarray, roughly: np.ndarray, device: str = "cpu") -> np.ndarray:
    """The log odds that each voxel is hippocampus. The mask ``roughly`` only scales the intensities."""
    values = standardise(as_tensor(box, device), torch.from_numpy(roughly).to(device))
    with full_precision():
        return load_network(device)(values[None])[0].cpu().numpy()


def standardise(box: Tensor, inside: Tensor) -> Tensor:
    """The network's input: 0 is the median under a rough mask of the hippocampus, and 1 is white matter."""
    grey, white = (box[inside] if inside.any() else box).median(), box.flatten()[::7].quantile(0.9)
    contrast = torch.maximum(white - grey, 0.1 * white).clamp(min=1e-6)
    return ((box - grey) / contrast).clamp(-3, 2)


def _layer(convolution: nn.Conv3d | nn.ConvTranspose3d) -> nn.Sequential:
    return nn.Sequential(
        convolution, nn.BatchNorm3d(convolution.out_channels, momentum=0.02), nn.ReLU(inplace=True)
    )


def _same(inputs: int, outputs: int) -> nn.Sequential:
    return _layer(nn.Conv3d(inputs, outputs, 3, padding=1, bias=False))


class _Level(nn.Module):
    """Adds to its input what is seen at half the resolution, and below."""

    def __init__(self, outer: int, width: int, *deeper: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            _layer(nn.Conv3d(outer, width, 2, stride=2, bias=False)),
            _same(width, width),
            *([_Level(width, *deeper)] if deeper else []),
            _same(width, width),
            _layer(nn.ConvTranspose3d(width, outer, 2, stride=2, bias=False)),
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layers(features)


class UNet(nn.Module):
    """From ``(batch, x, y, z)``, with sides that are multiples of 8, to logits of the same shape."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(_same(1, 8), _Level(8, 24, 40, 48), _same(8, 8))
        self.logit = nn.Linear(8, 1)

    def forward(self, boxes: Tensor) -> Tensor:
        """Channels stay last in memory throughout, which is fastest on a CPU."""
        features = self.layers(boxes.contiguous()[..., None].movedim(-1, 1))
        return self.logit(features.movedim(1, -1))[..., 0]


@cache
def load_network(device: str) -> UNet:
    network = UNet()
    network.load_state_dict(load_file(WEIGHTS))
    return network.to(device).eval().requires_grad_(False)
