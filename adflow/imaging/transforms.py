"""Nonlinear transforms between a template and a scan."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from adflow.imaging.grid import Grid
from adflow.imaging.image import Image
from adflow.imaging.resample import regrid, sample_image, world_to_unit
from adflow.imaging.sampling import as_tensor, gradient, lattice, sample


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
        to_unit = world_to_unit(image.grid) @ self.affine
        shift = as_tensor(regrid(self.forward, grid).data)
        points = _displace(lattice(grid.shape, to_unit @ grid.affine), shift, to_unit)
        return Image(sample_image(image, points, mode), grid.affine)

    def to_native(self, image: Image, grid: Grid, mode: str = "bilinear") -> Image:
        """A template-space image on a native grid."""
        to_template = np.linalg.solve(self.affine, grid.affine)
        in_field = lattice(grid.shape, world_to_unit(self.inverse.grid) @ to_template)
        shift = sample(as_tensor(self.inverse.data), in_field, padding="border")
        to_unit = world_to_unit(image.grid)
        points = _displace(lattice(grid.shape, to_unit @ to_template), shift, to_unit)
        return Image(sample_image(image, points, mode), grid.affine)

    def jacobian(self) -> Image:
        """Native volume per unit of template volume, on the fields' grid."""
        local = determinant(as_tensor(self.forward.data / self.forward.grid.spacing[:, None, None, None]))
        return self.forward.with_data(local.numpy() * np.float32(np.linalg.det(self.affine)))

    def save(self, path: Path) -> Path:
        """Write a work file. Derivatives are written by ``imaging.itk``."""
        fields = np.stack([self.forward.data, self.inverse.data])
        np.savez(path, affine=self.affine, fields=fields, grid=self.forward.affine)
        return path

    @classmethod
    def load(cls, path: Path | str) -> "Warp":
        with np.load(path) as file:
            return cls(file["affine"], *(Image(field, file["grid"]) for field in file["fields"]))


def _displace(points: Tensor, shift_mm: Tensor, to_unit: np.ndarray) -> Tensor:
    points.view(-1, 3).addmm_(shift_mm.flatten(1).T, as_tensor(to_unit[:3, :3].T))
    return points


def determinant(field: Tensor) -> Tensor:
    """The Jacobian determinant of ``x + field(x)``, for a ``(3, x, y, z)`` field in voxels."""
    (a, b, c), (d, e, f), (g, h, i) = gradient(field)
    a, e, i = a + 1, e + 1, i + 1
    return a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)


def invert(field: Image, tolerance_mm: float = 0.02, max_steps: int = 60) -> Image:
    """The inverse of a displacement field, by damped fixed-point iteration (Chen et al. 2008).

    Each step revisits only the points whose round trip still misses by more than the tolerance.
    """
    forward = as_tensor(field.data)
    to_unit = world_to_unit(field.grid)
    start = lattice(field.grid.shape, to_unit @ field.affine).view(-1, 3)
    inverse = -forward.flatten(1).T.contiguous()
    open_points = torch.arange(len(inverse))
    for step in range(max_steps):
        guess = inverse[open_points]
        points = torch.addmm(start[open_points], guess, as_tensor(to_unit[:3, :3].T))
        miss = guess + sample(forward, points, padding="border").T
        # Full steps diverge where the field stretches more than twofold, so they shorten.
        inverse[open_points] = guess - miss * max(0.9**step, 0.3)
        open_points = open_points[miss.square().sum(1) > tolerance_mm**2]
        if not len(open_points):
            break
    return field.with_data(inverse.T.reshape(forward.shape).contiguous().numpy())
