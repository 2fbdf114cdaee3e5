"""Nonlinear transforms between a template and a scan."""

import itertools
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from adflow.imaging.grid import Grid
from adflow.imaging.image import Image
from adflow.imaging.resample import regrid, sample_at, sample_image, to_unit, world_to_unit
from adflow.imaging.sampling import as_tensor, lattice, sample


@dataclass(frozen=True, eq=False)
class Warp:
    """A diffeomorphism and its inverse.

    The template's point ``x`` lies at ``affine(x + forward(x))`` in the scan, and the scan's point
    ``affine(y)`` at ``y + inverse(y)`` in the template. Both fields are ``(3, x, y, z)`` displacements
    in RAS mm on one upright grid in template space.
    """

    affine: np.ndarray
    forward: Image
    inverse: Image

    @classmethod
    def from_forward(cls, affine: np.ndarray, forward: Image) -> "Warp":
        return cls(affine, forward, invert(forward))

    def to_template(self, image: Image, grid: Grid, mode: str = "bilinear") -> Image:
        """A native image on an upright grid in template space."""
        matrix = world_to_unit(image.grid) @ self.affine
        shift = as_tensor(regrid(self.forward, grid).data)
        points = lattice(grid.shape, matrix @ grid.affine)
        points.view(-1, 3).addmm_(shift.flatten(1).T, as_tensor(matrix[:3, :3].T))
        return Image(sample_image(image, points, mode), grid.affine)

    def to_native(
        self, image: Image, grid: Grid, mode: str = "bilinear", where: np.ndarray | None = None
    ) -> Image:
        """A template-space image on a native grid; with the mask ``where``, only there and zero elsewhere."""
        inside = np.ones(grid.shape, bool) if where is None else where
        values = sample_at(image, self.template_points(grid, inside), mode)
        data = np.zeros(image.data.shape[:-3] + grid.shape, np.float32)
        for channel, channel_values in zip(data.reshape(-1, *grid.shape), np.atleast_2d(values), strict=True):
            channel[inside] = channel_values
        return Image(data, grid.affine)

    def template_points(self, grid: Grid, where: np.ndarray) -> Tensor:
        """The ``(n, 3)`` template coordinates of the native voxels in the mask ``where``."""
        aligned = lattice(grid.shape, np.linalg.solve(self.affine, grid.affine)).numpy()
        points = torch.from_numpy(aligned.reshape(-1, 3).compress(where.ravel(), axis=0))
        return (
            points
            + sample(as_tensor(self.inverse.data), to_unit(points, self.inverse.grid), padding="border").T
        )

    def jacobian(self, grid: Grid | None = None) -> Image:
        """Native volume per unit of template volume, on an upright grid; by default the fields' own."""
        field = regrid(self.forward, grid) if grid else self.forward
        local = determinant(as_tensor(field.data) / as_tensor(field.grid.spacing)[:, None, None, None])
        return field.with_data(local.mul_(np.linalg.det(self.affine)).numpy())

    def save(self, path: Path) -> Path:
        """Write a work file. Derivatives are written by ``imaging.itk``."""
        fields = np.stack([self.forward.data, self.inverse.data])
        np.savez(path, affine=self.affine, fields=fields, grid=self.forward.affine)
        return path

    @classmethod
    def load(cls, path: Path | str) -> "Warp":
        with np.load(path) as file:
            return cls(file["affine"], *(Image(field, file["grid"]) for field in file["fields"]))


def determinant(field: Tensor) -> Tensor:
    """The Jacobian determinant of ``x + field(x)``, for a ``(3, x, y, z)`` field in voxels."""
    columns = torch.gradient(field, dim=(1, 2, 3))
    for axis, column in enumerate(columns):
        column[axis] += 1
    return _triple_product(*columns)


def least_determinant(field: Tensor) -> Tensor:
    """The least determinant at the corners of each cell: central differences can miss a fold."""
    x, y, z = edges = [field.diff(dim=axis) for axis in (1, 2, 3)]
    for axis, edge in enumerate(edges):
        edge[axis] += 1
    corners = itertools.product((slice(None, -1), slice(1, None)), repeat=3)
    return reduce(
        torch.minimum, (_triple_product(x[:, :, j, k], y[:, i, :, k], z[:, i, j]) for i, j, k in corners)
    )


def _triple_product(first: Tensor, second: Tensor, third: Tensor) -> Tensor:
    (a, b, c), (d, e, f), (g, h, i) = first, second, third
    return a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)


def invert(field: Image, tolerance_mm: float = 0.02, max_steps: int = 60) -> Image:
    """The inverse of a displacement field, by damped fixed-point iteration (Chen et al. 2008).

    Each step revisits only the points whose round trip still misses by more than the tolerance.
    """
    forward = as_tensor(field.data)
    start = lattice(field.grid.shape, field.affine).view(-1, 3)
    inverse = -forward.flatten(1).T.contiguous()
    open_points = torch.arange(len(inverse))
    for step in range(max_steps):
        guess = inverse[open_points]
        miss = guess + sample(forward, to_unit(start[open_points] + guess, field.grid), padding="border").T
        # Full steps diverge where the field stretches more than twofold, so they shorten.
        inverse[open_points] = guess - miss * max(0.9**step, 0.3)
        open_points = open_points[miss.square().sum(1) > tolerance_mm**2]
        if not len(open_points):
            break
    return field.with_data(inverse.T.reshape(forward.shape).contiguous().numpy())
