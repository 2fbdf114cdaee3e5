"""Layers with PyTorch's parameters and results, where its own routines are slow or wrong.

The faster routines are used only to predict on a CPU: not in training, for saliency or on a GPU.
"""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
"""Where polynomials are evaluated, besides infinity. With these, float32 keeps five digits."""
_TILE = len(_POINTS) + 1
_VALUES_AT_ONCE = 2**21
"""Chosen by measurement: larger parts leave the cache."""


class Conv2d(nn.Conv2d):
    def forward(self, features: Tensor) -> Tensor:
        return winograd(self, features) if _gains(self, features) else super().forward(features)


class Conv3d(nn.Conv3d):
    def forward(self, features: Tensor) -> Tensor:
        if features.is_cpu and torch.is_grad_enabled() and self._must_pad_first(features):
            margins = np.repeat(self.padding[::-1], 2).tolist()
            return functional.conv3d(functional.pad(features, margins), self.weight, self.bias, self.stride)
        return winograd(self, features) if _gains(self, features) else super().forward(features)

    def _must_pad_first(self, features: Tensor) -> bool:
        """If oneDNN pads a short axis itself, the weights' gradient is wrong and memory is overwritten.

        In PyTorch 2.13 that happens with a stride (up to 13 voxels for a kernel of 11), and in bfloat16 also
        without one, if the axis is shorter than the kernel.
        """
        is_short = min(features.shape[2:]) < max(self.kernel_size)
        return max(self.stride) > 1 or (is_short and torch.is_autocast_enabled("cpu"))


class LocalMaximum(nn.MaxPool3d):
    """The largest of the 3×3×3 voxels around each, found one axis at a time."""

    def __init__(self) -> None:
        super().__init__(3, 1, 1)

    def forward(self, features: Tensor) -> Tensor:
        if not _predicting_on_cpu(features):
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


def winograd(layer: nn.Conv2d | nn.Conv3d, features: Tensor) -> Tensor:
    """The layer's result from about half the multiplications (Lavin & Gray 2016, along one axis).

    Along the kernel's longest axis, the input is cut into overlapping tiles of eight values, and tiles and
    kernel are evaluated as polynomials at eight points. There they only need multiplying, which is a
    convolution over the other axes. A stride is first turned into channels.
    """
    axis = int(np.argmax(layer.kernel_size))
    sizes, strides, pads = (np.array(v) for v in (layer.kernel_size, layer.stride, layer.padding))
    shape = ((features.shape[2:] + 2 * pads - sizes) // strides + 1).tolist()
    stride, taps = int(strides[axis]), math.ceil(sizes[axis] / strides[axis])
    other_strides, other_pads = [1, *np.delete(strides, axis)][-2:], [0, *np.delete(pads, axis)][-2:]
    for_input, for_kernel, for_output = _matrices(taps)
    kernels = torch.tensordot(for_kernel, _rows(layer.weight, axis, stride, 0, taps), 1).movedim(-1, 2)
    result = features.new_empty(len(features), *shape, layer.out_channels)
    step, row_size = len(for_output), features.numel() // shape[axis]
    at_once = step * max(_VALUES_AT_ONCE // (_TILE * row_size), 1)
    for start in range(0, shape[axis], at_once):
        part = result.movedim(1 + axis, 0)[start : start + at_once]
        count = math.ceil(len(part) / step)
        rows = _rows(features, axis, stride, start * stride - pads[axis], count * step + taps - 1)
        tiles = for_input @ rows.flatten(1).unfold(0, _TILE, step).transpose(1, 2)
        values = tiles.transpose(0, 1).reshape(_TILE, -1, *rows.shape[2:]).movedim(-1, 2)
        products = [
            functional.conv2d(value, kernel, None, other_strides, other_pads)
            .movedim(1, -1)
            .reshape(count, -1)
            for value, kernel in zip(values, kernels, strict=True)
        ]
        sums = (for_output @ torch.stack(products, 1)).view(-1, *part.shape[1:])
        torch.add(sums[: len(part)], 0 if layer.bias is None else layer.bias, out=part)
    return result.movedim(-1, 1)


def _rows(values: Tensor, axis: int, stride: int, first: int, count: int) -> Tensor:
    """Of ``(item, channel, ...)``, ``count`` strides along the axis from ``first``, with zeros outside.

    The result is ``(row, item, the two other axes, stride × channel)``.
    """
    values = values.movedim(1, -1).movedim(1 + axis, 0)
    values = values if values.ndim == 5 else values.unsqueeze(2)
    if first < 0 or first + count * stride > len(values):
        values = functional.pad(values, (0,) * 8 + (-first, first + count * stride - len(values)))
    else:
        values = values[first : first + count * stride]
    return values.unflatten(0, (count, stride)).movedim(1, -2).contiguous().flatten(-2)


@cache
def _matrices(taps: int) -> tuple[Tensor, ...]:
    """The Toom-Cook transforms of a tile, of a kernel with so many taps, and back from their product."""

    def powers(count: int) -> np.ndarray:
        return np.r_[np.vander(_POINTS, count, increasing=True), np.eye(count)[-1:]]

    matrices = np.linalg.inv(powers(_TILE)).T, powers(taps), powers(_TILE + 1 - taps).T
    return tuple(torch.tensor(m, dtype=torch.float32) for m in matrices)


def _gains(layer: nn.Conv2d | nn.Conv3d, features: Tensor) -> bool:
    """Chosen by measurement: with less work for each value, the transforms cost what they save."""
    work = layer.weight[0].numel() if min(layer.kernel_size) > 1 else 0
    return _predicting_on_cpu(features) and work >= 400 and min(features.shape[2:]) >= _TILE


def _predicting_on_cpu(features: Tensor) -> bool:
    return features.is_cpu and not torch.is_grad_enabled()
