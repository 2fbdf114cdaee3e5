"""One of a person's scans, made ready for comparison with the others."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from adflow.anatomy.change.slices import blank_slices
from adflow.anatomy.conform import conform
from adflow.anatomy.shading import without_shading
from adflow.errors import ScanError
from adflow.imaging import itk
from adflow.imaging.image import Image, bounding_box, read_stored
from adflow.imaging.resample import blur, coarsen

GREY, WHITE, FLUID = 1, 2, 3
"""The tissues' labels."""
COARSE_MM = 3.0

_SKULL_MM = 15
"""How much of the head is kept around the brain."""
_BLUR_MM = 0.8
"""Enough that interpolation adds little to it, wherever a point falls between voxels."""
_VOXEL_BLUR = 0.42
"""The Gaussian that is as wide as a voxel, in voxels."""
_LEAST_SIGNAL = 2
_MOST_BLANK = 0.08
"""The share of blank voxels around a point, above which it is too near their edge."""


@dataclass(frozen=True)
class ScanFiles:
    """The raw scan, and what is read of its published derivatives."""

    raw: Path
    tissues: Path
    regions: Path
    to_template: Path


@dataclass(frozen=True, eq=False)
class Head:
    fine: Image
    """The raw scan around the brain, a little blurred, with white matter near 1.

    It is NaN where the scan says nothing: at its border, and near what stripping or defacing removed.
    """
    coarse: Image
    """The same with large voxels and no NaN, for the first steps of a registration."""
    tissues: Image
    regions: Image
    affine: np.ndarray
    """Template to scan."""
    blank_axes: frozenset[int] = frozenset()
    """The axes along which it has a blank slice."""

    def placed(self, matrix: np.ndarray) -> "Head":
        """The same voxels, with the world coordinates of the space that ``matrix`` takes to the scan."""
        images = (self.fine, self.coarse, self.tissues, self.regions)
        fine, coarse, tissues, regions = (Image(i.data, np.linalg.solve(matrix, i.affine)) for i in images)
        return Head(fine, coarse, tissues, regions, np.linalg.solve(matrix, self.affine), self.blank_axes)


def load_head(files: ScanFiles, widest_mm: float) -> Head:
    """``widest_mm`` is the size of the person's largest voxels. Finer scans are blurred to match them."""
    tissues = _labels(files.tissues)
    brain = tissues.crop(bounding_box(tissues, _SKULL_MM))
    raw, _ = conform(files.raw, fill_blank=False)
    raw = raw.crop(raw.grid.box_around(brain.grid.corners))
    if not raw.grid.matches(brain.grid):
        raise ScanError(f"{files.raw.name} is not the image that was processed; process it with --overwrite")
    missing = _VOXEL_BLUR**2 * max(widest_mm**2 - voxel_width(raw.grid.spacing) ** 2, 0)
    fine = blur(without_shading(raw), np.sqrt(_BLUR_MM**2 + missing))
    some = (slice(None, None, 3),) * 3
    fine.data[...] /= np.median(fine.data[some][brain.data[some] == WHITE])
    coarse = blur(coarsen(fine, COARSE_MM), COARSE_MM / 2)
    blank = raw.with_data((raw.data < _LEAST_SIGNAL) & (brain.data == 0))
    lost = blank_slices(raw.with_data(raw.data * (brain.data > 0)))
    for axis, index in lost:
        blank.data.swapaxes(0, axis)[index] = True
    fine.data[blur(blank, 1.5 * _BLUR_MM).data > _MOST_BLANK] = np.nan
    for axis in range(3):
        fine.data.swapaxes(0, axis)[[0, -1]] = np.nan
    box = bounding_box(tissues, 2)
    tissues, regions = (_copy(labels.crop(box)) for labels in (tissues, _labels(files.regions)))
    return Head(fine, coarse, tissues, regions, itk.read_affine(files.to_template), frozenset(dict(lost)))


def _copy(image: Image) -> Image:
    return image.with_data(image.data.copy())


def voxel_width(spacing: np.ndarray) -> float:
    """One size for a voxel, in mm."""
    return float(np.sqrt(np.mean(spacing**2)))


def _labels(path: Path) -> Image:
    data, _, _, affine = read_stored(path)
    return Image(data, affine)
