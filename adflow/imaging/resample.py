"""Moving images between grids."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from adflow.imaging.grid import Grid
from adflow.imaging.image import Image
from adflow.imaging.sampling import (
    as_tensor,
    gaussian_matrix,
    lattice,
    sample,
    separable,
    smooth,
    voxel_to_unit,
)


def resample(image: Image, grid: Grid, matrix: np.ndarray | None = None, mode: str = "bilinear") -> Image:
    """``image`` on ``grid``, zero outside. ``matrix`` takes the grid's world points to the image's."""
    to_image = world_to_unit(image.grid) @ (np.eye(4) if matrix is None else matrix) @ grid.affine
    return Image(sample_image(image, lattice(grid.shape, to_image), mode), grid.affine)


def world_to_unit(grid: Grid) -> np.ndarray:
    """The matrix from world coordinates to those that ``sample`` takes for an image on ``grid``."""
    return voxel_to_unit(grid.shape) @ np.linalg.inv(grid.affine)


def to_unit(points: torch.Tensor, grid: Grid) -> torch.Tensor:
    """:func:`world_to_unit` applied to ``(n, 3)`` points."""
    matrix = as_tensor(world_to_unit(grid)[:3])
    return torch.addmm(matrix[:, 3], points, matrix[:, :3].T)


def sample_at(image: Image, world_points: torch.Tensor, mode: str = "bilinear") -> np.ndarray:
    return sample_image(image, to_unit(world_points, image.grid), mode)


def sample_image(image: Image, points: torch.Tensor, mode: str = "bilinear") -> np.ndarray:
    """The image's values at ``points`` (see :func:`world_to_unit`)."""
    values = sample(as_tensor(image.data).view(-1, *image.grid.shape), points, mode)
    return values.reshape(image.data.shape[:-3] + points.shape[:-1]).numpy()


def regrid(image: Image, grid: Grid) -> Image:
    """Fast resampling to a grid with the same axes: blurs against aliasing and repeats the edges."""
    to_voxels = np.linalg.solve(image.affine, grid.affine)
    matrices = []
    for axis, (old, new) in enumerate(zip(image.grid.shape, grid.shape, strict=True)):
        step = to_voxels[axis, axis]
        position = np.clip(np.arange(new) * step + to_voxels[axis, 3], 0, old - 1)
        linear = np.maximum(1 - np.abs(position[:, None] - np.arange(old)), 0)
        blur = gaussian_matrix(old, 0.4 * np.sqrt(max(step**2 - 1, 0)))
        matrices.append(as_tensor(linear @ blur))
    return Image(separable(as_tensor(image.data), matrices).numpy(), grid.affine)


def coarsen(image: Image, spacing: float) -> Image:
    """The image with voxels of at least ``spacing`` mm."""
    return regrid(image, image.grid.with_spacing(np.maximum(image.grid.spacing, spacing)))


def blur(image: Image, sigma_mm: ArrayLike) -> Image:
    return image.with_data(smooth(as_tensor(image.data), np.asarray(sigma_mm) / image.grid.spacing).numpy())
