"""Greedy diffeomorphic registration by local cross-correlation (Avants et al. 2008, Med Image Anal 12:26).

Each step composes the field with a small, smooth update along the correlation's gradient. Lengths are
in voxels of the level in hand. The constants were chosen by the overlap of manual labels (docs/accuracy.md).
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from adflow.imaging import template
from adflow.imaging.grid import Grid
from adflow.imaging.image import Image
from adflow.imaging.resample import blur, regrid, world_to_unit
from adflow.imaging.sampling import as_tensor, gradient, lattice, sample, smooth
from adflow.imaging.transforms import Warp, determinant

_LEVELS = ((8, 12), (4, 12), (2, 8))
"""Voxel size in mm, and steps."""
_WINDOW_SIGMA = 0.9
_UPDATE_SIGMA = 0.9
_FIELD_SIGMA = 0.7
_STEP = 0.5
_MOMENTUM = 0.5
_NOISE_VARIANCE = 1e-3
_LEAST_JACOBIAN = 0.12
_BRIGHTEST = 1.3
"""Vessels and fat are clipped to this multiple of white matter."""


def fit_warp(brain: Image, affine: np.ndarray, device: str = "cpu") -> Warp:
    """Register a brain whose white matter is near 1, starting from a template-to-native affine."""
    brain = brain.with_data(brain.data.clip(max=_BRIGHTEST))
    field = Image(np.zeros((3, 2, 2, 2), np.float32), np.eye(4))
    for spacing, steps in _LEVELS:
        fixed = _template_at(spacing)
        moving = blur(brain, 0.4 * np.sqrt(np.maximum(spacing**2 - brain.grid.spacing**2, 0)))
        start = as_tensor(regrid(field, fixed.grid).data / spacing, device)
        found = _unfold(_descend(fixed, moving, affine, start, steps))
        field = fixed.with_data(found.cpu().numpy() * spacing)
    return Warp.from_forward(affine, field)


@cache
def _template_at(spacing: float) -> Image:
    return regrid(template.load_brain(), template.FIELD_GRID.with_spacing(spacing))


class _Puller:
    """Samples images on ``source`` at the voxels of ``grid``, each moved by a field."""

    def __init__(self, source: Grid, grid: Grid, matrix: np.ndarray, device: torch.device) -> None:
        to_unit = world_to_unit(source) @ matrix @ grid.affine
        self._points = lattice(grid.shape, to_unit, device).view(-1, 3)
        self._linear = as_tensor(to_unit[:3, :3].T, device)

    def __call__(self, data: Tensor, field: Tensor) -> Tensor:
        points = torch.addmm(self._points, field.flatten(1).T, self._linear)
        return sample(data, points.view(*field.shape[1:], 3), padding="border" if len(data) > 1 else "zeros")


def _descend(fixed: Image, moving: Image, affine: np.ndarray, field: Tensor, steps: int) -> Tensor:
    target, source = as_tensor(fixed.data, field.device), as_tensor(moving.data, field.device)[None]
    pull_image = _Puller(moving.grid, fixed.grid, affine, field.device)
    pull_field = _Puller(fixed.grid, fixed.grid, np.eye(4), field.device)
    target_mean, target_square = smooth(torch.stack([target, target**2]), _WINDOW_SIGMA)
    target_variance = target_square - target_mean**2 + _NOISE_VARIANCE
    update = torch.zeros_like(field)
    for _ in range(steps):
        (warped,) = pull_image(source, field)
        force = _correlation_gradient(warped, target, target_mean, target_variance)
        pull = smooth(gradient(warped).mul_(force), _UPDATE_SIGMA)
        # Strong pulls saturate at one step, so that faint edges move as well as sharp ones.
        size = pull.square().sum(0).sqrt_()
        size += size.flatten()[::37].quantile(0.95) + 1e-12
        update = update.mul_(_MOMENTUM).addcdiv_(pull, size, value=_STEP)
        field = smooth(pull_field(field, update).add_(update), _FIELD_SIGMA)
    return field


def _correlation_gradient(
    warped: Tensor, target: Tensor, target_mean: Tensor, target_variance: Tensor
) -> Tensor:
    """The derivative of the summed local correlations with respect to each voxel of ``warped``."""
    mean, square, product = smooth(torch.stack([warped, warped**2, warped * target]), _WINDOW_SIGMA)
    variance = square - mean**2 + _NOISE_VARIANCE
    scale = (variance * target_variance).rsqrt_()
    slope = scale * (product - mean * target_mean) / variance
    scale, slope, offset = smooth(
        torch.stack([scale, slope, slope * mean - scale * target_mean]), _WINDOW_SIGMA
    )
    return scale * target - slope * warped + offset


def _unfold(field: Tensor, max_steps: int = 40) -> Tensor:
    """Smooth the field where it comes close to folding, until it no longer does."""
    for _ in range(max_steps):
        tight = determinant(field) < _LEAST_JACOBIAN
        if not tight.any():
            break
        field = field.lerp(smooth(field, 1.5), smooth(tight.float(), 1.5).mul_(30).clamp_(max=1))
    return field
