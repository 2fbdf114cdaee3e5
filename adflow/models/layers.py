"""Layers with PyTorch's parameters and results, where its own routines are slow or wrong."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


class Conv3d(nn.Conv3d):
    def forward(self, features: Tensor) -> Tensor:
        if features.is_cpu and torch.is_grad_enabled() and self._must_pad_first(features):
            margins = np.repeat(self.padding[::-1], 2).tolist()
            return functional.conv3d(functional.pad(features, margins), self.weight, self.bias, self.stride)
        return super().forward(features)

    def _must_pad_first(self, features: Tensor) -> bool:
        """If oneDNN pads a short axis itself, the weights' gradient is wrong and memory is overwritten.

        In PyTorch 2.13 that happens with a stride (up to 13 voxels for a kernel of 11), and in bfloat16 also
        without one, if the axis is shorter than the kernel.
        """
        is_short = min(features.shape[2:]) < max(self.kernel_size)
        return max(self.stride) > 1 or (is_short and torch.is_autocast_enabled("cpu"))


class LocalMaximum(nn.MaxPool3d):
    """The largest of the 3×3×3 voxels around each. To predict on a CPU, it is found one axis at a time."""

    def __init__(self) -> None:
        super().__init__(3, 1, 1)

    def forward(self, features: Tensor) -> Tensor:
        if not features.is_cpu or torch.is_grad_enabled():
            return super().forward(features)
        for axis in (2, 3, 4):
            line = features.movedim(axis, 0)
            largest = line.clone()
            largest[1:].clamp_(min=line[:-1])
            largest[:-1].clamp_(min=line[1:])
            features = largest.movedim(0, axis)
        return features


class LocalMean(nn.AvgPool2d):
    """The mean of the 3×3 pixels around each."""

    def __init__(self) -> None:
        super().__init__(3, 1, 1, count_include_pad=False)

    def forward(self, features: Tensor) -> Tensor:
        if features.is_cpu:
            return super().forward(features)
        # With channels last, CUDA's gradient ignores the padding (github.com/pytorch/pytorch/issues/188344).
        return super().forward(features.contiguous()).contiguous(memory_format=torch.channels_last)
