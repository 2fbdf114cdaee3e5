"""The two brain-extraction networks of deepbet (Fisch et al. 2024, Comput Biol Med 179:108845)."""

import warnings
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from adflow.imaging.devices import cpu_has_bfloat16, full_precision
from adflow.imaging.sampling import as_tensor

WHOLE_HEAD = "bbox_model"
"""Finds the brain roughly in a whole field of view."""
CLOSE_UP = "model"
"""Outlines an upright brain that fills its box but for a tenth on each side."""
_STRIDES = (1, 2, 2, 2)


def brain_probability(network: str, volume: np.ndarray, device: str) -> np.ndarray:
    """Apply a network to a conformed RAS volume whose sides are multiples of 32.

    Where a CPU has bfloat16, it halves the time, and changes about 0.03% of a mask's voxels.
    """
    data = as_tensor(volume, device).clamp(0, 1000)
    data -= data.mean()
    data *= 0.226 / (data.norm(dim=2).square().mean() / data.shape[2]).sqrt().clamp(min=1e-6)
    dtype = torch.bfloat16 if device == "cpu" and cpu_has_bfloat16() else torch.float32
    with torch.no_grad(), full_precision():
        log_odds = _LinkNet(_weights(network, device, dtype))(data.add_(0.449).to(dtype)[None, None])
    return log_odds[0, 0].float().sigmoid_().cpu().numpy()


@dataclass(frozen=True)
class _LinkNet:
    """Both networks' layers. On a GPU, deepbet's own traced modules are neither precise nor repeatable."""

    weights: dict[str, Tensor]

    def __call__(self, volume: Tensor) -> Tensor:
        features = functional.max_pool3d(self._conv(volume, "init.0", 2), 3, 2, 1).relu_()
        skips = []
        for level, stride in enumerate(_STRIDES):
            skips.append(features)
            features = self._block(
                self._block(features, f"down{level}.block1", stride), f"down{level}.block2", 1
            )
        for level, stride in enumerate(reversed(_STRIDES)):
            features = self._conv(features, f"up{level}.conv1.0").relu_()
            features = self._transposed(features, f"up{level}.tp_conv.0", stride).relu_()
            features = self._conv(features, f"up{level}.conv2.0").relu_().add_(skips.pop())
        features = self._conv(self._transposed(features, "tp_conv1.0", 2).relu_(), "conv.0").relu_()
        # The softmax of two classes is the sigmoid of their difference.
        weight, bias = self.weights["tp_conv2.weight"].diff(dim=1), self.weights["tp_conv2.bias"].diff()
        return functional.conv_transpose3d(features, weight, bias, 2)

    def _block(self, features: Tensor, name: str, stride: int) -> Tensor:
        inner = self._conv(features, f"{name}.double_conv.0", stride).relu_()
        shortcut = features if stride == 1 else self._conv(features, f"{name}.downsample.0", stride)
        return self._conv(inner, f"{name}.double_conv.3").add_(shortcut).relu_()

    def _conv(self, features: Tensor, name: str, stride: int = 1) -> Tensor:
        """With its instance normalisation, which would cancel a bias."""
        weight = self.weights[f"{name}.weight"]
        return _normalised(functional.conv3d(features, weight, None, stride, weight.shape[-1] // 2))

    def _transposed(self, features: Tensor, name: str, stride: int) -> Tensor:
        weight = self.weights[f"{name}.weight"]
        return _normalised(functional.conv_transpose3d(features, weight, None, stride, 1, stride - 1))


def _normalised(features: Tensor) -> Tensor:
    """Instance normalisation, from sums over planes. PyTorch's changes the layout or loses digits."""
    features = features.contiguous(memory_format=torch.channels_last_3d)
    planes = features[0].movedim(0, -1).flatten(1, 2)
    mean = planes.sum(0).float().mean(0) / len(planes)
    variance = (planes.mT @ planes).diagonal(0, 1, 2).float().mean(0) / planes.shape[1] - mean**2
    return functional.batch_norm(features, mean, variance.clamp_(min=0))


def load_published(network: str) -> torch.nn.Module:
    path = distribution("deepbet").locate_file(f"data/models/{network}.pt")
    with warnings.catch_warnings(action="ignore"):  # torch has deprecated the format of these files
        return torch.jit.load(str(path), map_location="cpu")


@cache
def _weights(network: str, device: str, dtype: torch.dtype) -> dict[str, Tensor]:
    weights = load_published(network).state_dict()
    return {
        name: weight.to(device, dtype, memory_format=torch.channels_last_3d if weight.ndim == 5 else None)
        for name, weight in weights.items()
    }
