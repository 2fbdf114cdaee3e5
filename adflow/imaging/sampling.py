"""Interpolation and filtering of tensors shaped ``(..., x, y, z)``, in voxel units."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from adflow.errors import AdflowError


def as_tensor(array: ArrayLike, device: torch.device | str = "cpu") -> Tensor:
    return torch.from_numpy(np.require(array, np.float32, ["C", "W"])).to(device)


def lattice(shape: Sequence[int], matrix: np.ndarray, device: torch.device | str = "cpu") -> Tensor:
    """``matrix`` applied to the indices of every voxel, as ``(x, y, z, 3)``."""
    x, y, z = (as_tensor(np.outer(np.arange(n), matrix[:3, axis]), device) for axis, n in enumerate(shape))
    return (x[:, None, None] + y[None, :, None] + as_tensor(matrix[:3, 3], device)) + z


def voxel_to_unit(shape: Sequence[int]) -> np.ndarray:
    """The matrix from voxel indices to the coordinates that :func:`sample` takes."""
    size = np.array(shape[-3:], float)
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = np.diag(2 / size), 1 / size - 1
    return matrix[[2, 1, 0, 3]]


def sample(data: Tensor, points: Tensor, mode: str = "bilinear", padding: str = "zeros") -> Tensor:
    """Interpolate ``(channel, x, y, z)`` at ``(..., 3)`` points (see :func:`voxel_to_unit`)."""
    flat = points.reshape(-1, 3)
    count = len(flat)
    # On the CPU grid_sample gives each batch item one thread, so the points are dealt into batches.
    batches = torch.get_num_threads() if data.is_cpu else 1
    if count % batches:
        flat = functional.pad(flat, (0, 0, 0, -count % batches))
    values = functional.grid_sample(
        data.expand(batches, *data.shape), flat.view(batches, 1, 1, -1, 3), mode, padding, False
    )
    return values.transpose(0, 1).reshape(len(data), -1)[:, :count].reshape(len(data), *points.shape[:-1])


def separable(data: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Multiply each spatial axis by its ``(new size, old size)`` matrix."""
    along_x, along_y, along_z = matrices
    data = (along_x @ data.flatten(-2)).unflatten(-1, data.shape[-2:])
    return (along_y @ data) @ along_z.T


def smooth(data: Tensor, sigma: ArrayLike) -> Tensor:
    """Gaussian smoothing, renormalised at the edges. Matrix products beat convolution at these sizes."""
    sigmas = np.broadcast_to(np.asarray(sigma, float), 3).tolist()
    return separable(
        data, [_gaussian(n, s, data.device) for n, s in zip(data.shape[-3:], sigmas, strict=True)]
    )


def gaussian_matrix(size: int, sigma: float) -> np.ndarray:
    distance = np.subtract.outer(np.arange(size), np.arange(size)) / max(sigma, 1e-3)
    # Cutting the tails keeps out denormal numbers, which slow a matrix product tenfold.
    weights = np.where(np.abs(distance) <= 4, np.exp(-0.5 * np.minimum(distance**2, 16)), 0)
    return weights / weights.sum(1, keepdims=True)


@lru_cache(maxsize=256)
def _gaussian(size: int, sigma: float, device: torch.device) -> Tensor:
    return as_tensor(gaussian_matrix(size, sigma), device)


def gradient(data: Tensor) -> Tensor:
    """Central differences along x, y and z, stacked on a new first axis."""
    return torch.stack(torch.gradient(data, dim=(-3, -2, -1)))


def resolve_device(name: str) -> str:
    """``auto`` is the GPU if there is one."""
    if name == "cuda" and not torch.cuda.is_available():
        raise AdflowError("--device cuda was given, but PyTorch finds no GPU.")
    return name if name != "auto" else "cuda" if torch.cuda.is_available() else "cpu"
