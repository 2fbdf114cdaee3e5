"""Interpolation and filtering of tensors shaped ``(..., x, y, z)``, in voxel units."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from adflow.errors import AdflowError

_BLOCK_ROWS = 16
_LARGE_VOXELS = 2**16
"""From this size on, skipping a matrix's zeros pays on a CPU: fivefold for a 1 mm brain."""


def as_tensor(array: ArrayLike, device: torch.device | str = "cpu") -> Tensor:
    return torch.from_numpy(np.require(array, np.float32, ["C", "W"])).to(device)


def lattice(shape: Sequence[int], matrix: np.ndarray, device: torch.device | str = "cpu") -> Tensor:
    """``matrix`` applied to the indices of every voxel, as ``(x, y, z, 3)``.

    Each coordinate is contiguous in memory, which makes arithmetic on the points several times faster.
    """
    x, y, z = (as_tensor(np.outer(matrix[:3, axis], np.arange(n)), device) for axis, n in enumerate(shape))
    planes = x[:, :, None] + y[:, None] + as_tensor(matrix[:3, 3, None, None], device)
    return (planes[..., None] + z[:, None, None]).movedim(0, -1)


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
        flat = functional.pad(flat.T, (0, -count % batches)).T
    values = functional.grid_sample(
        data.expand(batches, *data.shape), flat.view(batches, 1, 1, -1, 3), mode, padding, False
    )
    return values.transpose(0, 1).reshape(len(data), -1)[:, :count].reshape(len(data), *points.shape[:-1])


class Voxels:
    """The voxels of a mask, for moving values between volumes and ``(..., n)`` lists."""

    def __init__(self, mask: np.ndarray, device: torch.device | str = "cpu") -> None:
        self._shape, self._index = mask.shape, torch.from_numpy(np.flatnonzero(mask)).to(device)

    def take(self, data: Tensor) -> Tensor:
        return data.flatten(-3).gather(-1, self._index.expand(*data.shape[:-3], -1))

    def put(self, values: Tensor) -> Tensor:
        """Zero outside the mask."""
        data = values.new_zeros(*values.shape[:-1], math.prod(self._shape))
        return data.scatter_(-1, self._index.expand_as(values), values).unflatten(-1, self._shape)


class AxisMatrix:
    """A ``(new size, old size)`` matrix that filters or resamples one axis."""

    def __init__(self, matrix: np.ndarray, device: torch.device | str = "cpu") -> None:
        self.dense = as_tensor(matrix, device)

    @cached_property
    def _blocks(self) -> list[tuple[slice, slice, Tensor]]:
        """Groups of rows, each cut down to the columns that are not zero."""
        blocks = []
        for first in range(0, len(self.dense), _BLOCK_ROWS):
            rows = slice(first, first + _BLOCK_ROWS)
            used = np.flatnonzero(self.dense[rows].numpy().any(0))
            columns = slice(used[0], used[-1] + 1)
            blocks.append((rows, columns, self.dense[rows, columns].T.contiguous()))
        return blocks

    def roll(self, volume: Tensor, out: Tensor | None = None) -> Tensor:
        """Multiply the first axis, which then becomes the last."""
        lines = volume.flatten(1).T
        out = volume.new_empty(*volume.shape[1:], len(self.dense)) if out is None else out
        for rows, columns, block in self._blocks:
            torch.mm(lines[:, columns], block, out=out.view(len(lines), -1)[:, rows])
        return out


def separable(data: Tensor, matrices: Sequence[AxisMatrix]) -> Tensor:
    """Multiply each spatial axis by its matrix."""
    x, y, z = matrices
    if data.is_cuda or data.requires_grad or math.prod(data.shape[-3:]) < _LARGE_VOXELS:
        data = (x.dense @ data.flatten(-2)).unflatten(-1, data.shape[-2:])
        return (y.dense @ data) @ z.dense.T
    out = data.new_empty(*data.shape[:-3], len(x.dense), len(y.dense), len(z.dense))
    for channel in np.ndindex(data.shape[:-3]):
        z.roll(y.roll(x.roll(data[channel])), out[channel])
    return out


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


@lru_cache(maxsize=64)
def _gaussian(size: int, sigma: float, device: torch.device) -> AxisMatrix:
    return AxisMatrix(gaussian_matrix(size, sigma), device)


def gradient(data: Tensor) -> Tensor:
    """Central differences along x, y and z, stacked on a new first axis; one-sided at the edges.

    ``torch.gradient`` gives the same, but copies each result three times.
    """
    out = data.new_empty(3, *data.shape)
    for axis, derivative in zip((-3, -2, -1), out, strict=True):
        values, slope = data.movedim(axis, 0), derivative.movedim(axis, 0)
        torch.sub(values[2:], values[:-2], out=slope[1:-1]).mul_(0.5)
        slope[0], slope[-1] = values[1] - values[0], values[-1] - values[-2]
    return out


def resolve_device(name: str) -> str:
    """``auto`` is the GPU if there is one."""
    if name == "cuda" and not torch.cuda.is_available():
        raise AdflowError("--device cuda was given, but PyTorch finds no GPU.")
    return name if name != "auto" else "cuda" if torch.cuda.is_available() else "cpu"
