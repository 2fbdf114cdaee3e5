"""Interpolation and filtering of tensors shaped ``(..., x, y, z)``, in voxel units."""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from adflow.imaging import opencv
from adflow.imaging.threads import each

_Block = tuple[slice, slice, np.ndarray]
_BLOCK_ROWS = 16
_POINTS_AT_ONCE = 2**17
_WIDE_SIGMA = 2.1
_LARGE_VOXELS = 2**16
"""From this size on, it pays on a CPU to divide work, and to skip the zeros of a matrix."""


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
    if data.is_cuda or mode != "bilinear" or data.requires_grad or points.requires_grad:
        values = functional.grid_sample(data[None], flat[None, None, None], mode, padding, False)[0, :, 0, 0]
        return values.unflatten(1, points.shape[:-1])
    source, unit = data.contiguous().numpy(), flat.numpy().T[::-1]
    half = np.array(data.shape[1:], np.float32)[:, None] / 2
    values = data.new_empty(len(data), len(flat))

    def fill(part: slice) -> None:
        voxels = np.multiply(unit[:, part], half, order="C")
        voxels += half - 0.5
        opencv.interpolate(source, voxels, padding == "border", values.numpy()[:, part])

    each(fill, parts(flat))
    return values.unflatten(1, points.shape[:-1])


def parts(points: Tensor) -> list[slice]:
    """Runs of points to treat together: on a CPU, as many as stay in its cache."""
    if not points.is_cpu:
        return [slice(0, len(points))]
    whole_lines = len(points) - len(points) % opencv.LINE
    edges = sorted({*range(0, len(points), _POINTS_AT_ONCE), whole_lines, len(points)})
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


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
    def blocks(self) -> list[_Block]:
        """Groups of rows, each cut down to the columns that are not zero, and transposed."""
        matrix, blocks = self.dense.numpy(), []
        for first in range(0, len(matrix), _BLOCK_ROWS):
            rows = slice(first, first + _BLOCK_ROWS)
            used = np.flatnonzero(matrix[rows].any(0))
            columns = slice(used[0], used[-1] + 1)
            blocks.append((rows, columns, matrix[rows, columns].T.copy()))
        return blocks

    def roll(self, lines: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Multiply the first axis, which then becomes the last. The others come back flattened."""
        lines = lines.reshape(self.dense.shape[1], -1).T
        shape = len(lines), self.dense.shape[0]
        out = np.empty(shape, np.float32) if out is None else out.reshape(shape)
        for rows, columns, weights in self.blocks:
            np.matmul(lines[:, columns], weights, out=out[:, rows])
        return out


def separable(data: Tensor, matrices: Sequence[AxisMatrix]) -> Tensor:
    """Multiply each spatial axis by its matrix."""
    x, y, z = matrices
    shape = [len(matrix.dense) for matrix in matrices]
    if data.is_cuda or data.requires_grad or max(map(math.prod, (shape, data.shape[-3:]))) < _LARGE_VOXELS:
        data = (x.dense @ data.flatten(-2)).unflatten(-1, data.shape[-2:])
        return (y.dense @ data) @ z.dense.T
    source, out = data.flatten(-2).numpy(), np.empty((*data.shape[:-3], *shape), np.float32)

    def fill_slab(part: tuple[tuple[int, ...], _Block]) -> None:
        """A slab stays in the cache through all three products."""
        channel, (rows, columns, weights) = part
        z.roll(y.roll(source[channel][columns].T @ weights), out[channel][rows])

    each(fill_slab, itertools.product(np.ndindex(data.shape[:-3]), x.blocks))
    return torch.from_numpy(out)


def smooth(data: Tensor, sigma: ArrayLike) -> Tensor:
    """Gaussian smoothing, renormalised at the edges. A wide one is fastest as matrix products."""
    sigmas, shape = np.broadcast_to(np.asarray(sigma, float), 3).tolist(), data.shape[-3:]
    if data.is_cuda or data.requires_grad or max(sigmas) > _WIDE_SIGMA or math.prod(shape) < _LARGE_VOXELS:
        return separable(data, [_gaussian(n, s, data.device) for n, s in zip(shape, sigmas, strict=True)])
    source, out = data.float().contiguous().numpy(), np.empty(data.shape, np.float32)
    each(lambda channel: opencv.smooth(source[channel], sigmas, out[channel]), np.ndindex(data.shape[:-3]))
    return torch.from_numpy(out)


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


def quantile(values: Tensor, share: float) -> Tensor:
    """The nearest of the values. ``torch.quantile`` would sort them all."""
    return values.kthvalue(round(share * (len(values) - 1)) + 1).values
