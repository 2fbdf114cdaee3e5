"""Moving images between grids."""

import math
from functools import lru_cache

import numpy as np
import torch
from nibabel.affines import from_matvec
from numpy.typing import ArrayLike
from torch import Tensor

from adflow.imaging.grid import Grid
from adflow.imaging.image import Image
from adflow.imaging.sampling import (
    AxisMatrix,
    as_tensor,
    gaussian_matrix,
    lattice,
    sample,
    separable,
    smooth,
    voxel_to_unit,
)

_VOXELS_AT_ONCE = 2**20
"""The points of a whole large grid would take three times the memory of the result."""


def resample(
    image: Image, grid: Grid, matrix: np.ndarray | None = None, mode: str = "bilinear", device: str = "cpu"
) -> Image:
    """``image`` on ``grid``, zero outside. ``matrix`` takes the grid's world points to the image's."""
    to_image = world_to_unit(image.grid) @ (np.eye(4) if matrix is None else matrix) @ grid.affine
    source, out = (
        image.with_data(as_tensor(image.data).numpy()),
        np.empty(image.data.shape[:-3] + grid.shape, np.float32),
    )
    step = grid.shape[0] if device == "cuda" else max(_VOXELS_AT_ONCE // math.prod(grid.shape[1:]), 1)
    for first in range(0, grid.shape[0], step):
        slab = out[..., first : first + step, :, :]
        points = lattice(slab.shape[-3:], to_image @ from_matvec(np.eye(3), [first, 0, 0]), device)
        slab[:] = sample_image(source, points, mode).cpu().numpy()
    return Image(out, grid.affine)


def world_to_unit(grid: Grid) -> np.ndarray:
    """The matrix from world coordinates to those that ``sample`` takes for an image on ``grid``."""
    return voxel_to_unit(grid.shape) @ np.linalg.inv(grid.affine)


def to_unit(points: Tensor, grid: Grid) -> Tensor:
    """:func:`world_to_unit` applied to ``(3, n)`` points, giving ``(n, 3)``."""
    matrix = as_tensor(world_to_unit(grid)[:3], points.device)
    return torch.addmm(matrix[:, 3:], matrix[:, :3], points).T


def sample_at(image: Image, world_points: Tensor, mode: str = "bilinear", padding: str = "zeros") -> Tensor:
    """The image's values at ``(3, n)`` points, on their device."""
    return sample_image(image, to_unit(world_points, image.grid), mode, padding)


def sample_image(image: Image, points: Tensor, mode: str = "bilinear", padding: str = "zeros") -> Tensor:
    """The image's values at ``points`` (see :func:`world_to_unit`), on their device."""
    values = sample(as_tensor(image.data, points.device).view(-1, *image.grid.shape), points, mode, padding)
    return values.reshape(image.data.shape[:-3] + points.shape[:-1])


def regrid(image: Image, grid: Grid) -> Image:
    """Fast resampling to a grid with the same axes: blurs against aliasing and repeats the edges."""
    return Image(regrid_tensor(as_tensor(image.data), image.grid, grid).numpy(), grid.affine)


def regrid_tensor(data: Tensor, source: Grid, grid: Grid) -> Tensor:
    to_voxels = np.linalg.solve(source.affine, grid.affine)
    axes = zip(source.shape, grid.shape, to_voxels.diagonal(), to_voxels[:, 3], strict=False)
    return separable(data, [_interpolation(*axis, data.device) for axis in axes])


@lru_cache(maxsize=64)
def _interpolation(old: int, new: int, step: float, first: float, device: torch.device) -> AxisMatrix:
    position = np.clip(np.arange(new) * step + first, 0, old - 1)
    linear = np.maximum(1 - np.abs(position[:, None] - np.arange(old)), 0)
    return AxisMatrix(linear @ gaussian_matrix(old, 0.4 * np.sqrt(max(step**2 - 1, 0))), device)


def coarsen(image: Image, spacing: float) -> Image:
    """The image with voxels of at least ``spacing`` mm."""
    return regrid(image, image.grid.with_spacing(np.maximum(image.grid.spacing, spacing)))


def blur(image: Image, sigma_mm: ArrayLike) -> Image:
    return image.with_data(smooth(as_tensor(image.data), np.asarray(sigma_mm) / image.grid.spacing).numpy())
