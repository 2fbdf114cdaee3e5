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

    bfloat16_on_cpu = True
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
        self._even_out(volume)

    @torch.no_grad()
    def _even_out(self, volume: Tensor) -> None:
        """Scale each convolution to give unit variance on a scan (Mishkin & Matas 2016).

        On a small grid most of a deep kernel lies on padding, so He's weights alone let the signal die.
        """

        def rescale(layer: nn.Conv3d, _: object, output: Tensor) -> Tensor:
            spread = float(output.std()) or 1
            layer.weight.div_(spread)
            return output / spread

        convolutions = (layer for layer in self.features.modules() if isinstance(layer, nn.Conv3d))
        hooks = [layer.register_forward_hook(rescale) for layer in convolutions]
        self.features(((volume - self.mean) / self.spread)[None])
        for hook in hooks:
            hook.remove()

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
