"""Voxel grids. World coordinates are RAS millimetres throughout."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from numpy.typing import ArrayLike

Box = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Grid:
    shape: tuple[int, ...]
    affine: np.ndarray
    """Voxel indices to world coordinates."""

    @classmethod
    def upright(cls, shape: Sequence[int], origin: ArrayLike, spacing: ArrayLike = 1.0) -> "Grid":
        """A RAS grid whose first voxel is centred on ``origin``."""
        return cls(tuple(shape), from_matvec(np.eye(3) * np.asarray(spacing), np.asarray(origin, float)))

    @property
    def spacing(self) -> np.ndarray:
        return voxel_sizes(self.affine)

    @property
    def voxel_ml(self) -> float:
        return float(abs(np.linalg.det(self.affine))) / 1000

    @property
    def center(self) -> np.ndarray:
        return apply_affine(self.affine, (np.array(self.shape) - 1) / 2)

    @property
    def corners(self) -> np.ndarray:
        """World coordinates of the eight outermost voxels."""
        return apply_affine(self.affine, list(itertools.product(*((0, n - 1) for n in self.shape))))

    def with_spacing(self, spacing: ArrayLike) -> "Grid":
        """The same field of view, centre and axes, with other voxel sizes."""
        step = np.asarray(spacing) / self.spacing
        shape = np.ceil(np.array(self.shape) / step - 1e-3).astype(int)
        first = (np.array(self.shape) - 1 - (shape - 1) * step) / 2
        return Grid(tuple(shape.tolist()), self.affine @ from_matvec(np.diag(step), first))

    def crop(self, box: Box) -> "Grid":
        offset = from_matvec(np.eye(3), np.array([axis.start for axis in box]))
        return Grid(tuple(axis.stop - axis.start for axis in box), self.affine @ offset)

    def box_around(self, points: np.ndarray) -> Box:
        """The part of the grid that spans these world points; at least one voxel."""
        voxels = np.rint(apply_affine(np.linalg.inv(self.affine), points)).clip(0, np.array(self.shape) - 1)
        return tuple(slice(int(axis.min()), int(axis.max()) + 1) for axis in voxels.T)

    def matches(self, other: "Grid") -> bool:
        return self.shape == other.shape and np.allclose(self.corners, other.corners, atol=1e-2)


MNI_GRID = Grid.upright((157, 189, 156), (-78, -112, -70))
"""SPM's default bounding box at 1 mm, which Parmar & Walden's networks read."""

MTL_GRID = Grid.upright((256, 30, 256), (-128, -38, -110))
"""Bae's 30 coronal slices, y = −38 to −9."""
