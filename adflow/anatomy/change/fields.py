"""Smooth displacement fields as sums of cosines (Ashburner & Friston 1999, Hum Brain Mapp 7:254).

A field is held as ``(3, i, j, k)`` coefficients in mm. Its roughness is a weighted sum of their squares.
"""

import numpy as np
import torch
from torch import Tensor

from adflow.imaging.grid import Grid
from adflow.imaging.resample import regrid_tensor
from adflow.imaging.sampling import as_tensor

_WAVE_MM = 21.0
_POWER = 5
"""The penalty grows with this power of a wave's frequency. Bending energy has 4."""
_SOLVER_STEPS = 12
_PAIRS = ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))
_SYMMETRIC = ((0, 3, 4), (3, 1, 5), (4, 5, 2))
"""Where each element of a symmetric 3×3 matrix is among :data:`_PAIRS`."""


class Cosines:
    """The basis over an upright grid. Its shortest wave spans two nodes.

    ``stiffness`` is the penalty on a wave of 21 mm, against squared differences of images near 1.
    """

    def __init__(self, grid: Grid, node_mm: float, stiffness: float) -> None:
        self.grid, self.nodes = grid, grid.with_spacing(node_mm)
        self._at_voxels, self._at_nodes = self._evaluate(grid), self._evaluate(self.nodes)
        cycles = np.meshgrid(*(np.arange(n) / (2 * n * node_mm) for n in self.nodes.shape), indexing="ij")
        self._penalty = as_tensor(stiffness * (np.linalg.norm(cycles, axis=0) * _WAVE_MM) ** _POWER)

    def _evaluate(self, grid: Grid) -> list[Tensor]:
        """A ``(voxels, waves)`` matrix for each axis. On the nodes it is orthonormal."""
        to_nodes, matrices = np.linalg.solve(self.nodes.affine, grid.affine), []
        for axis, (size, waves) in enumerate(zip(grid.shape, self.nodes.shape, strict=True)):
            position = (np.arange(size) * to_nodes[axis, axis] + to_nodes[axis, 3] + 0.5) / waves
            scale = np.sqrt(np.where(np.arange(waves) == 0, 1, 2) / waves)
            matrices.append(as_tensor(np.cos(np.pi * np.outer(position, np.arange(waves))) * scale))
        return matrices

    def field(self, coefficients: Tensor, grid: Grid | None = None) -> Tensor:
        """Displacements in mm at the voxels of an upright grid; by default the basis's own."""
        return _expand(coefficients, self._evaluate(grid) if grid else self._at_voxels)

    def adopt(self, other: "Cosines", coefficients: Tensor) -> Tensor:
        """The coefficients in this basis of a field in another."""
        return _project(_expand(coefficients, other._evaluate(self.nodes)), self._at_nodes)

    def curvature(self, slope: Tensor, weights: Tensor) -> Tensor:
        """The Gauss-Newton Hessian of the squared differences: a 3×3 matrix at each node."""
        weighted = slope * weights
        parts = [regrid_tensor(weighted[i] * slope[j], self.grid, self.nodes) for i, j in _PAIRS]
        return torch.stack(parts)[torch.tensor(_SYMMETRIC)]

    def improve(self, coefficients: Tensor, force: Tensor, curvature: Tensor) -> Tensor:
        """One Gauss-Newton step, solved by preconditioned conjugate gradients.

        ``force`` is the image's slope times its difference from the target, at the grid's voxels.
        """
        pull = _project(force, self._at_voxels) * (self.grid.voxel_ml / self.nodes.voxel_ml)
        left = pull - self._penalty * coefficients
        guess = 1 / (self._penalty + 1.5 * curvature.diagonal().mean())
        direction, size = torch.zeros_like(left), torch.ones(())
        for _ in range(_SOLVER_STEPS):
            before, size = size, (left * left * guess).sum() + 1e-30
            direction = left * guess + direction * (size / before)
            x, y, z = _expand(direction, self._at_nodes)
            pushed = (curvature[0] * x).addcmul_(curvature[1], y).addcmul_(curvature[2], z)
            response = _project(pushed, self._at_nodes).addcmul_(self._penalty, direction)
            length = size / ((direction * response).sum() + 1e-30)
            coefficients, left = coefficients + length * direction, left - length * response
        return coefficients


def _expand(coefficients: Tensor, waves: list[Tensor]) -> Tensor:
    """These matrices have no zeros to skip, so this is twice as fast as ``sampling.separable``."""
    x, y, z = waves
    planes = y @ (coefficients @ z.T)
    return (x @ planes.flatten(-2)).unflatten(-1, planes.shape[-2:])


def _project(data: Tensor, waves: list[Tensor]) -> Tensor:
    return _expand(data, [matrix.T for matrix in waves])
