"""Inception-v4 (Szegedy et al. 2017) on coronal slices, with the classifier of Bae et al. (2020).

Parameters are named as in timm, so that its ImageNet weights load as they are.
"""

from collections import OrderedDict
from pathlib import Path

import torch
from torch import Tensor, nn

from adflow.errors import ModelError
from adflow.files import file_digest
from adflow.models.architectures import IMAGENET_SHA256
from adflow.models.layers import LocalMean
from adflow.models.network import Dimensions, Network, load_weights

HUB_REPOSITORY = "timm/inception_v4.tf_in1k"
HUB_REVISION = "ad5d294cda312745a9afa433e45d9ccd956a1548"
FEATURES = 1536
_SMALLEST = 75

Step = tuple[int, int | tuple[int, int]] | tuple[int, int, int]
"""A convolution's width and kernel. With a stride as well, it is not padded."""


class Architecture(Network):
    slicewise = True
    bfloat16_on_cpu = True

    def __init__(self, size: Dimensions) -> None:
        super().__init__()
        channels, width, _, height = size.shape
        if channels not in (1, 3) or min(width, height) < _SMALLEST:
            raise ModelError(
                f"inception_v4 needs 1 or 3 channels, and slices of at least {_SMALLEST} voxels each way."
            )
        self.features = backbone()
        self.dropout = nn.Dropout(size.dropout)
        self.head = nn.Linear(FEATURES + size.covariates + 1, size.classes)
        self.features.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor, covariates: Tensor) -> Tensor:
        # Upright pictures from −1 to 1, like those that the ImageNet weights were trained on.
        pictures = (images[:, :, :, 0].transpose(2, 3).flip(2) * 2 - 1).expand(-1, 3, -1, -1)
        features = self.features(pictures.contiguous(memory_format=torch.channels_last)).mean((2, 3))
        return self.head(torch.cat([self.dropout(features), covariates], 1))

    def load_pretrained(self, file: Path | None) -> None:
        load_weights(ImageNet(self.features), file or download_weights())


class ImageNet(Network):
    """The published network, with its 1000 classes."""

    def __init__(self, features: nn.Module) -> None:
        super().__init__()
        self.features = features
        self.last_linear = nn.Linear(FEATURES, 1000)

    def forward(self, pictures: Tensor) -> Tensor:
        return self.last_linear(self.features(pictures).mean((2, 3)))


def download_weights() -> Path:
    """The ImageNet weights (171 MB), through the Hugging Face cache."""
    from huggingface_hub import hf_hub_download

    try:
        file = Path(hf_hub_download(HUB_REPOSITORY, "model.safetensors", revision=HUB_REVISION))
    except Exception as error:  # The hub's HTTP client, and so its errors, differ between versions.
        raise ModelError(
            f"The ImageNet weights cannot be downloaded ({type(error).__name__}). Fetch model.safetensors "
            f"from huggingface.co/{HUB_REPOSITORY} (revision {HUB_REVISION[:7]}) on another machine, and "
            "give it with --weights."
        ) from None
    if file_digest(file) != IMAGENET_SHA256:
        raise ModelError(
            f"The downloaded ImageNet weights are damaged. Delete {file.resolve()} and try again."
        )
    return file


def backbone() -> nn.Sequential:
    return nn.Sequential(
        _conv(3, 32, 3, 2),
        _conv(32, 32, 3, 1),
        _conv(32, 64, 3),
        _Branches(maxpool=nn.MaxPool2d(3, 2), conv=_conv(64, 96, 3, 2)),
        _Branches(
            branch0=_chain(160, (64, 1), (96, 3, 1)),
            branch1=_chain(160, (64, 1), (64, (1, 7)), (64, (7, 1)), (96, 3, 1)),
        ),
        _Branches(conv=_conv(192, 192, 3, 2), maxpool=nn.MaxPool2d(3, 2)),
        *(_inception_a() for _ in range(4)),
        _Branches(
            branch0=_conv(384, 384, 3, 2),
            branch1=_chain(384, (192, 1), (224, 3), (256, 3, 2)),
            branch2=nn.MaxPool2d(3, 2),
        ),
        *(_inception_b() for _ in range(7)),
        _Branches(
            branch0=_chain(1024, (192, 1), (192, 3, 2)),
            branch1=_chain(1024, (256, 1), (256, (1, 7)), (320, (7, 1)), (320, 3, 2)),
            branch2=nn.MaxPool2d(3, 2),
        ),
        *(_InceptionC() for _ in range(3)),
    )


class _Branches(nn.ModuleDict):
    def __init__(self, **branches: nn.Module) -> None:
        super().__init__(branches)

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([branch(features) for branch in self.values()], 1)


class _InceptionC(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.branch0 = _conv(FEATURES, 256, 1)
        self.branch1_0 = _conv(FEATURES, 384, 1)
        self.branch1_1a, self.branch1_1b = _conv(384, 256, (1, 3)), _conv(384, 256, (3, 1))
        self.branch2_0 = _conv(FEATURES, 384, 1)
        self.branch2_1, self.branch2_2 = _conv(384, 448, (3, 1)), _conv(448, 512, (1, 3))
        self.branch2_3a, self.branch2_3b = _conv(512, 256, (1, 3)), _conv(512, 256, (3, 1))
        self.branch3 = _pooled(FEATURES, 256)

    def forward(self, features: Tensor) -> Tensor:
        short = self.branch1_0(features)
        long = self.branch2_2(self.branch2_1(self.branch2_0(features)))
        forks = self.branch1_1a(short), self.branch1_1b(short), self.branch2_3a(long), self.branch2_3b(long)
        return torch.cat([self.branch0(features), *forks, self.branch3(features)], 1)


def _inception_a() -> nn.Module:
    return _Branches(
        branch0=_conv(384, 96, 1),
        branch1=_chain(384, (64, 1), (96, 3)),
        branch2=_chain(384, (64, 1), (96, 3), (96, 3)),
        branch3=_pooled(384, 96),
    )


def _inception_b() -> nn.Module:
    return _Branches(
        branch0=_conv(1024, 384, 1),
        branch1=_chain(1024, (192, 1), (224, (1, 7)), (256, (7, 1))),
        branch2=_chain(1024, (192, 1), (192, (7, 1)), (224, (1, 7)), (224, (7, 1)), (256, (1, 7))),
        branch3=_pooled(1024, 128),
    )


def _conv(before: int, after: int, kernel: int | tuple[int, int], stride: int | None = None) -> nn.Module:
    height, width = (kernel, kernel) if isinstance(kernel, int) else kernel
    padding = 0 if stride else (height // 2, width // 2)
    conv = nn.Conv2d(before, after, kernel, stride or 1, padding, bias=False)
    return nn.Sequential(OrderedDict(conv=conv, bn=nn.BatchNorm2d(after, eps=1e-3), relu=nn.ReLU(True)))


def _chain(before: int, *steps: Step) -> nn.Module:
    widths = (before, *(step[0] for step in steps))
    return nn.Sequential(*(_conv(width, *step) for width, step in zip(widths, steps, strict=False)))


def _pooled(before: int, after: int) -> nn.Module:
    return nn.Sequential(LocalMean(), _conv(before, after, 1))
