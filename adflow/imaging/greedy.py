"""Greedy diffeomorphic registration by local cross-correlation (Avants et al. 2008, Med Image Anal 12:26).

Each step composes the field with a small, smooth update along the correlation's gradient. Lengths are
in voxels of the current level. The constants were set by the overlap of manual labels (docs/validation.md).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from adflow.imaging.grid import Grid
from adflow.imaging.image import Image
from adflow.imaging.resample import blur, regrid, world_to_unit
from adflow.imaging.sampling import as_tensor, gradient, lattice, quantile, sample, smooth
from adflow.imaging.threads import each
from adflow.imaging.transforms import least_determinant


@dataclass(frozen=True)
class Level:
    spacing_mm: float
    steps: int
    sigma: float = 0.9
    """Of the correlation's window, and of the smoothing of each update."""
    noise_variance: float = 1e-3


LEVELS = (Level(8, 12), Level(4, 12), Level(2, 8))
_FIELD_SIGMA = 0.7
_STEP = 0.5
_MOMENTUM = 0.5
_LEAST_JACOBIAN = 0.06


def coarse_to_fine(targets: Sequence[Image], moving: Image, affine: np.ndarray, device: str) -> Image:
    """The field in mm that fits ``moving`` to a template, given at each of :data:`LEVELS`."""
    field = Image(np.zeros((3, 2, 2, 2), np.float32), np.eye(4))
    for level, target in zip(LEVELS, targets, strict=True):
        field = descend(target, blurred_for(level, moving), affine, unfold(field, device), level, device)
    return field


def blurred_for(level: Level, image: Image) -> Image:
    return blur(image, 0.4 * np.sqrt(np.maximum(level.spacing_mm**2 - image.grid.spacing**2, 0)))


class _Puller:
    """Samples images on ``source`` at the voxels of ``grid``, each moved by a field."""

    def __init__(self, source: Grid, grid: Grid, matrix: np.ndarray, device: torch.device) -> None:
        to_unit = world_to_unit(source) @ matrix @ grid.affine
        self._points = lattice(grid.shape, to_unit, device).view(-1, 3).T
        self._linear = as_tensor(to_unit[:3, :3], device)

    def __call__(self, data: Tensor, field: Tensor) -> Tensor:
        points = torch.addmm(self._points, self._linear, field.flatten(1)).T
        return sample(data, points.view(*field.shape[1:], 3), padding="border" if len(data) > 1 else "zeros")


def descend(
    fixed: Image, moving: Image, affine: np.ndarray, start: Image, level: Level, device: str
) -> Image:
    """Improve a field in mm. It comes back on the grid of ``fixed``."""
    target, source = as_tensor(fixed.data, device), as_tensor(moving.data, device)[None]
    field = as_tensor(regrid(start, fixed.grid).data / level.spacing_mm, device)
    pull_image = _Puller(moving.grid, fixed.grid, affine, field.device)
    pull_field = _Puller(fixed.grid, fixed.grid, np.eye(4), field.device)
    target_mean, target_square = smooth(torch.stack([target, target**2]), level.sigma)
    target_variance = target_square - target_mean**2 + level.noise_variance
    update = torch.zeros_like(field)
    for _ in range(level.steps):
        (warped,) = pull_image(source, field)
        force = _correlation_gradient(warped, target, target_mean, target_variance, level)
        pull = smooth(gradient(warped).mul_(force), level.sigma)
        # Strong pulls saturate at one step, so that faint edges move as well as sharp ones.
        size = pull[0].square().addcmul_(pull[1], pull[1]).addcmul_(pull[2], pull[2]).sqrt_()
        size += quantile(size.flatten()[::37], 0.95) + 1e-12
        update = update.mul_(_MOMENTUM).addcdiv_(pull, size, value=_STEP)
        field = smooth(pull_field(field, update).add_(update), _FIELD_SIGMA)
    return fixed.with_data(field.cpu().numpy() * level.spacing_mm)


def _correlation_gradient(
    warped: Tensor, target: Tensor, target_mean: Tensor, target_variance: Tensor, level: Level
) -> Tensor:
    """The derivative of the summed local correlations with respect to each voxel of ``warped``."""
    local_mean = partial(smooth, sigma=level.sigma)
    mean, square, product = each(local_mean, (warped, warped**2, warped * target))
    variance = square.addcmul_(mean, mean, value=-1).add_(level.noise_variance)
    scale = (variance * target_variance).rsqrt_()
    slope = product.addcmul_(mean, target_mean, value=-1).mul_(scale).div_(variance)
    offset = mean.mul_(slope).addcmul_(scale, target_mean, value=-1)
    scale, slope, offset = each(local_mean, (scale, slope, offset))
    return offset.addcmul_(scale, target).addcmul_(slope, warped, value=-1)


def unfold(in_mm: Image, device: str, max_steps: int = 40) -> Image:
    """Smooth the field where it comes close to folding, until it no longer does."""
    spacing = float(in_mm.grid.spacing[0])
    field = as_tensor(in_mm.data / spacing, device)
    for _ in range(max_steps):
        tight = functional.pad(least_determinant(field) < _LEAST_JACOBIAN, (0, 1) * 3)
        if not tight.any():
            break
        field = field.lerp(smooth(field, 1.5), smooth(tight.float(), 1.5).mul_(30).clamp_(max=1))
    return in_mm.with_data(field.cpu().numpy() * spacing)
