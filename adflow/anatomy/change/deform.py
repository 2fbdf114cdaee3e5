"""Nonlinear registration of a person's scans to their own mean (after Ashburner & Ridgway 2013, Front
Neurosci 6:197).

The point ``x`` of the mean lies at ``x + field(x)`` in a scan. The fields sum to zero, and each scan is
interpolated once, from its own voxels. A step compares every scan with the mean, so its cost is linear in
their number. It first removes what differs between the scans without being anatomy: bias, contrast and blur.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

import torch
from torch import Tensor

from adflow.anatomy.change.fields import Cosines
from adflow.anatomy.change.scans import COARSE_MM, Head
from adflow.imaging.grid import Grid
from adflow.imaging.image import Image
from adflow.imaging.resample import regrid, regrid_tensor, sample_at
from adflow.imaging.sampling import as_tensor, gradient, lattice, smooth


@dataclass(frozen=True)
class _Level:
    voxel_mm: float
    node_mm: float
    stiffness: float
    outlying: tuple[float, ...]
    """For each step, how many times the usual difference makes a place count half.

    At first all places count alike, as true change also shows as a large difference until it is registered.
    """


_COARSE = _Level(COARSE_MM, 6, 2e-3, (inf,) * 4)
_FINE = _Level(1.5, 3.8, 7e-4, (inf, 3, 2, 2))
"""Voxels of 1 mm measured no better. Softer, rescans differ more; stiffer, more of a focal loss is missed."""
_LEAST_NOISE = 0.018
"""That of a 1.5 T scan. With a lower value, true change would count as outlying, and be smoothed away."""
_BIAS_STEPS = 20
_BIAS_MM = 10.0
_BIAS_GRID_MM = 6.0
_FLATTEN_MM = 20.0


@dataclass(frozen=True, eq=False)
class Deformation:
    basis: Cosines
    coefficients: list[Tensor]
    misfit: Tensor
    """The variance that remains between the scans at each voxel."""

    def pull(self, index: int, image: Image, mode: str = "bilinear", grid: Grid | None = None) -> Tensor:
        return _pull(image, self.basis, self.coefficients[index], mode, grid)


def deform(heads: Sequence[Head], brain: Image, white: Image) -> Deformation:
    """Register heads that are already aligned, by the mask ``brain``. ``white`` is their white matter."""
    coarse, fine = (
        Cosines(brain.grid.with_spacing(level.voxel_mm), level.node_mm, level.stiffness)
        for level in (_COARSE, _FINE)
    )
    coefficients = [torch.zeros(3, *coarse.nodes.shape) for _ in heads]
    coefficients, _ = _descend(
        [h.coarse for h in heads], coarse, coefficients, brain, white, _COARSE.outlying
    )
    coefficients = [fine.adopt(coarse, field) for field in coefficients]
    coefficients, misfit = _descend([h.fine for h in heads], fine, coefficients, brain, white, _FINE.outlying)
    return Deformation(fine, coefficients, misfit)


def fine_basis(grid: Grid) -> Cosines:
    """The fields that :func:`deform` ends with, on another grid."""
    return Cosines(grid, _FINE.node_mm, _FINE.stiffness)


def _descend(
    images: Sequence[Image],
    basis: Cosines,
    coefficients: list[Tensor],
    brain: Image,
    white: Image,
    steps: Sequence[float],
) -> tuple[list[Tensor], Tensor]:
    grid = basis.grid
    spacing = float(grid.spacing[0])
    inside = as_tensor(regrid(brain, grid).data) > 0.5
    bias = _Bias(grid, len(images))
    weights = inside.float()
    for step, outlying in enumerate(steps):
        values = torch.empty(len(images), *grid.shape)
        for row, image, field in zip(values, images, coefficients, strict=True):
            row.copy_(_pull(image, basis, field))
        total = values.sum(0)
        seen = inside & gradient(total).sum(0).add_(total).isfinite()
        values.nan_to_num_()
        if step == 0:
            bias.flatten(values, as_tensor(regrid(white, grid).data) * seen)
        mean = bias.remove(values, weights * seen)
        slope = gradient(mean).div_(spacing)
        lacking = values.neg_().add_(mean)
        _remove_contrast_and_blur(lacking, mean, weights * seen)
        misfit = smooth(sum((row.square() for row in lacking), torch.zeros(())) * seen, 1)
        misfit /= len(images) - 1
        usual = misfit[seen][::11].median().clamp(min=_LEAST_NOISE**2)
        weights = seen / (1 + (misfit / (usual * outlying**2)).square())
        curvature = basis.curvature(slope, weights)
        slope *= weights
        moved = [
            basis.improve(c, slope * row, curvature) for c, row in zip(coefficients, lacking, strict=True)
        ]
        drift = torch.stack(moved).mean(0)
        coefficients = [field - drift for field in moved]
    return coefficients, misfit


def _pull(
    image: Image, basis: Cosines, coefficients: Tensor, mode: str = "bilinear", grid: Grid | None = None
) -> Tensor:
    field, grid = basis.field(coefficients, grid), grid or basis.grid
    points = field.add_(lattice(grid.shape, grid.affine).movedim(-1, 0))
    return sample_at(image, points.flatten(1), mode, "border").view(grid.shape)


class _Bias:
    """A smooth gain for each scan, which is refined at every step."""

    def __init__(self, grid: Grid, scans: int) -> None:
        self._grid, self._small = grid, grid.with_spacing(_BIAS_GRID_MM)
        self._gains = torch.ones(scans, *self._small.shape)

    def flatten(self, values: Tensor, white: Tensor) -> None:
        """Start with gains that make white matter 1 everywhere, so the fields are as stiff everywhere."""
        sums = torch.stack([self._local(row * white, _FLATTEN_MM) for row in values])
        self._gains = (self._local(white, _FLATTEN_MM) + 1e-5) / (sums + 1e-5)

    def remove(self, values: Tensor, weights: Tensor) -> Tensor:
        """In place, make the scans locally as bright as their mean, which is returned."""
        self._apply(values, self._gains)
        weighted = values.mean(0).mul_(weights)
        sums = torch.stack([regrid_tensor(row * weighted, self._grid, self._small) for row in values])
        total, ratios = sums.mean(0), torch.ones_like(sums)
        nearby = smooth(total, _BIAS_MM / _BIAS_GRID_MM) + 1e-4
        # A single local mean falls short where the bias is steep at the surface.
        for _ in range(_BIAS_STEPS):
            ratios += smooth(sums - ratios * total, _BIAS_MM / _BIAS_GRID_MM) / nearby
        ratios.clamp_(min=0.2)
        self._apply(values, 1 / ratios)
        self._gains /= ratios
        return values.mean(0)

    def _local(self, data: Tensor, sigma_mm: float) -> Tensor:
        return smooth(regrid_tensor(data, self._grid, self._small), sigma_mm / _BIAS_GRID_MM)

    def _apply(self, values: Tensor, gains: Tensor) -> None:
        for row, gain in zip(values, gains, strict=True):
            row *= regrid_tensor(gain, self._small, self._grid)


def _remove_contrast_and_blur(differences: Tensor, mean: Tensor, weights: Tensor) -> None:
    """In place, take out what a parabola in the mean's intensity and its second derivatives explain."""
    terms = torch.zeros(6, *mean.shape)
    for axis in range(3):
        terms[axis].movedim(axis, 0)[1:-1] = mean.movedim(axis, 0).diff(2, dim=0)
    terms[3], terms[4], terms[5] = 1, mean - 0.7, (mean - 0.7).square()
    terms, differences = terms.flatten(1), differences.flatten(1)
    weighted = terms * weights.flatten()
    normal = (weighted @ terms.T).double() + 1e-6 * torch.eye(len(terms))
    amounts = torch.linalg.solve(normal, (weighted @ differences.T).double())
    differences.addmm_(amounts.T.float(), terms, alpha=-1)
