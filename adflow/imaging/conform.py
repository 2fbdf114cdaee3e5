"""Reading a user's scan and bringing it to one orientation, resolution and intensity range."""

import math
import zlib
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.affines import from_matvec
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from adflow.bids.raw import check_readable
from adflow.errors import ScanError
from adflow.imaging.grid import Grid
from adflow.imaging.image import Image
from adflow.imaging.resample import regrid, resample

MAX_AXIS = 1024
MAX_VOXELS = 2**29
FINEST_MM = 0.9
"""Axes sampled more finely than this are resampled to 1 mm, the template's resolution."""

_UNIT_MM = {1: 1000.0, 3: 0.001}
"""NIfTI's codes for metres and microns."""
_READ_ERRORS = (OSError, EOFError, ValueError, zlib.error, ImageFileError, HeaderDataError)


def conform(path: Path) -> tuple[Image, list[str]]:
    """The scan in RAS order with perpendicular axes and sane values, and remarks for its QC row.

    World coordinates are the input's, in mm. The 99.5th percentile of the head becomes 1000.
    """
    image, remarks = read_scan(path)
    image = image.with_data(_clean_values(image.data))
    spacing = image.grid.spacing
    if spacing.min() < FINEST_MM:
        image = regrid(image, image.grid.with_spacing(np.where(spacing < FINEST_MM, 1.0, spacing)))
    square = _without_shear(image.grid)
    return Image(image.data, square.affine) if square.matches(image.grid) else resample(
        image, square
    ), remarks


def read_scan(path: Path) -> tuple[Image, list[str]]:
    """Read one 3D NIfTI volume in RAS order, or raise :class:`ScanError` with the cause."""
    check_readable(path)
    try:
        nifti = nib.load(path, mmap=False)
        assert isinstance(nifti, nib.Nifti1Image)
        _check_shape(nifti.shape)
        affine, remarks = _world_affine(nifti.header)
        if nifti.get_data_dtype().kind not in "iuf":
            raise ScanError("its voxels are colours or complex numbers, not magnitudes")
        data = nifti.get_fdata(dtype=np.float32).reshape(nifti.shape[:3])
    except _READ_ERRORS as error:
        raise ScanError("the file is truncated, damaged or not NIfTI") from error
    order = nib.io_orientation(affine)
    affine = affine @ nib.orientations.inv_ornt_aff(order, data.shape)
    return Image(np.ascontiguousarray(nib.apply_orientation(data, order)), affine), remarks


def _check_shape(shape: tuple[int, ...]) -> None:
    size = "×".join(map(str, shape))
    if max(shape[:3]) > MAX_AXIS or math.prod(shape[:3]) > MAX_VOXELS:
        raise ScanError(f"its header claims {size} voxels; the limit is {MAX_AXIS} an axis and 2^29 in all")
    if len(shape) < 3 or min(shape[:3]) < 2:
        raise ScanError(f"it is a 2D image ({size}), not a volume")
    if math.prod(shape[3:]) != 1:
        raise ScanError(f"it holds {math.prod(shape[3:])} volumes; a T1w file must hold one")


def _world_affine(header: nib.Nifti1Header) -> tuple[np.ndarray, list[str]]:
    has_sform, has_qform = header["sform_code"] > 0, header["qform_code"] > 0
    if not has_sform and not has_qform:
        raise ScanError("its header has no orientation (qform and sform codes are 0), so left is unknown")
    affine = header.get_best_affine()
    to_mm = np.diag([_UNIT_MM.get(int(header["xyzt_units"]) % 8, 1.0)] * 3 + [1])
    grid = Grid(header.get_data_shape()[:3], to_mm @ affine)
    if not np.isfinite(affine).all() or grid.voxel_ml * 1000 <= 0.5 * grid.spacing.prod():
        raise ScanError("its header's orientation matrix is degenerate")
    extent = (grid.spacing * grid.shape).max()
    if not 30 <= extent <= 1100:
        raise ScanError(
            f"its header gives a field of view of {extent:.3g} mm; check the voxel size and units"
        )
    other = Grid(grid.shape, to_mm @ header.get_qform()) if has_sform and has_qform else grid
    if np.abs(other.corners - grid.corners).max() > 1:
        return grid.affine, ["the header's qform and sform disagree, and the sform was used"]
    return grid.affine, []


def _clean_values(data: np.ndarray) -> np.ndarray:
    """Zero what is negative or not finite, and cap stray bright voxels."""
    data[~np.isfinite(data)] = 0
    some = np.maximum(data[::2, ::2, ::2], 0)
    head = some[some > np.minimum(some, np.quantile(some[some > 0], 0.99) if some.any() else 0).mean()]
    if not head.size or some.min() == some.max():
        raise ScanError("the image is constant")
    data *= np.float32(1000 / np.quantile(head, 0.995))
    return np.clip(data, 0, 2000, out=data)


def _without_shear(grid: Grid) -> Grid:
    """The nearest grid with perpendicular axes, the only kind that ITK and a qform can hold."""
    left, _, right = np.linalg.svd(grid.affine[:3, :3] / grid.spacing)
    axes = left @ right * grid.spacing
    return Grid(grid.shape, from_matvec(axes, grid.center - axes @ (np.array(grid.shape) - 1) / 2))
