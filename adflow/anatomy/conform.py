"""Reading a user's scan and bringing it to one orientation, resolution and intensity range."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.affines import from_matvec
from nibabel.arrayproxy import ArrayProxy
from nibabel.orientations import axcodes2ornt, inv_ornt_aff, io_orientation, ornt_transform

from adflow.anatomy.mp2rage import clear_background
from adflow.bids.raw import check_readable
from adflow.captions import Caption
from adflow.errors import ScanError
from adflow.imaging.grid import Grid
from adflow.imaging.image import DamagedImageError, Image, reading
from adflow.imaging.resample import regrid, resample

MAX_AXIS = 1024
MAX_VOXELS = 2**29
FINEST_MM = 0.9
"""Axes sampled more finely than this are resampled to 1 mm, the template's resolution."""

_MAX_HELD = 2**27
"""Voxels in memory at once: a cube of 512 mm at 1 mm."""
_SLAB = 16
"""Slices that are read at once."""
_SLIGHT_SHEAR_MM = 2
_SAME_SIZE = 0.003
"""Voxel sizes that differ by less than this share change no volume by 1%."""
_STRAY = 5
"""A voxel this many times brighter than all tissue is replaced. Capped, it would still disturb ANTs."""
_BLANK = 0.2
"""A slice with less than this share of its neighbours' signal is blank."""
_NEIGHBOURS = np.concatenate([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
_UNIT_MM = {1: 1000.0, 3: 0.001}
"""NIfTI's codes for metres and microns."""


@Caption("Reorientation", "to RAS axes")
def conform(path: Path, fill_blank: bool = True) -> tuple[Image, list[str]]:
    """The scan in RAS order with perpendicular axes and sane values, and remarks for its QC row.

    World coordinates are the input's, in mm. The 99.5th percentile of the head becomes 1000.
    With ``fill_blank``, a single blank slice is interpolated.
    A file that is not one 3D NIfTI volume raises :class:`ScanError` with the cause.
    """
    check_readable(path)
    try:
        with reading(path), igzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            header = _read_header(file)
            stored, remarks = _world_grid(header)
            image = _gather(_slabs(file, header), stored)
    except DamagedImageError as error:
        raise ScanError("the file is truncated, damaged or not NIfTI") from error
    _rescale(image.data)
    if fill_blank:
        remarks += _fill_blank_slice(image.data)
    cleared = clear_background(image)
    if cleared is not image and image.grid.spacing.max() > 1.5:
        remarks.append(
            "removing this coarse MP2RAGE's background also removed scalp, so icv_ml is unreliable"
        )
    return _without_shear(cleared), remarks


def stored_spacing(path: Path) -> np.ndarray:
    """The voxel sizes in mm along R, A and S that are stored in a file which :func:`conform` accepts."""
    with igzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        stored = _world_grid(_read_header(file))[0]
    return stored.spacing[np.argsort(io_orientation(stored.affine)[:, 0])]


def _read_header(file: IO[bytes]) -> nib.Nifti1Header:
    """Extensions, which can be of any size, are skipped."""
    start = file.read(nib.Nifti2Header.sizeof_hdr)
    kind = nib.Nifti2Header if nib.Nifti2Header.may_contain_header(start) else nib.Nifti1Header
    header = kind(start[: kind.sizeof_hdr])
    header.set_data_offset(max(header.get_data_offset(), kind.single_vox_offset))
    _check_shape(header.get_data_shape())
    if header.get_data_dtype().kind not in "iuf":
        raise ScanError("its voxels are colours or complex numbers, not magnitudes")
    return header


def _slabs(file: IO[bytes], header: nib.Nifti1Header) -> Iterator[np.ndarray]:
    """The volume, a few slices at a time, with zero for what is negative or not finite."""
    voxels = ArrayProxy(file, header, mmap=False).reshape(header.get_data_shape()[:3])
    for first in range(0, voxels.shape[2], _SLAB):
        slab = voxels[:, :, first : first + _SLAB]
        if slab.dtype.kind == "f":
            slab = np.where((slab > 0) & (slab <= np.finfo(np.float32).max), slab, 0)
        yield slab.clip(min=0) if slab.dtype.kind == "i" else slab
    file.read(1)  # gzip compares its checksum only on reaching the end


def _gather(slabs: Iterator[np.ndarray], stored: Grid) -> Image:
    """Join slabs into a RAS image. Fine ones are reduced as they come, so the file is never held whole."""
    is_fine = stored.spacing < FINEST_MM * (1 - _SAME_SIZE)
    spacing = np.where(is_fine, 1.0, stored.spacing)
    held = stored.with_spacing([*spacing[:2], stored.spacing[2]])
    if math.prod(held.shape) > _MAX_HELD:
        size = "×".join(f"{side:.0f}" for side in stored.spacing * stored.shape)
        raise ScanError(f"its field of view, {size} mm, is too large; crop it to the head")
    order = io_orientation(stored.affine)
    axes = np.argsort(order[:, 0])
    image = Image(
        np.empty(np.array(held.shape)[axes], np.float32), held.affine @ inv_ornt_aff(order, held.shape)
    )
    as_stored = nib.apply_orientation(image.data, ornt_transform(axcodes2ornt("RAS"), order))
    for first, slab in zip(range(0, held.shape[2], _SLAB), slabs, strict=True):
        if is_fine.any():  # Reducing would spread a stray voxel over its neighbours.
            slab = slab.astype(np.float32)
            some = slab[::3, ::3, ::3]
            _replace_strays(slab, np.quantile(some[some > 0], 0.995) if some.any() else np.inf)
        if not held.matches(stored):
            # Transposed, the slab is in the order that the file has it, and needs no copy.
            flat = Grid((slab.shape[2], *held.shape[1::-1]), held.affine[:, [2, 1, 0, 3]])
            slab = regrid(Image(slab.T, stored.affine[:, [2, 1, 0, 3]]), flat).data.T
        as_stored[:, :, first : first + _SLAB] = slab
    return regrid(image, image.grid.with_spacing(spacing[axes])) if is_fine[2] else image


def _check_shape(shape: tuple[int, ...]) -> None:
    size = "×".join(map(str, shape))
    if max(shape[:3]) > MAX_AXIS or math.prod(shape[:3]) > MAX_VOXELS:
        raise ScanError(f"its header claims {size} voxels; the limit is {MAX_AXIS} an axis and 2^29 in all")
    if len(shape) < 3 or min(shape[:3]) < 2:
        raise ScanError(f"it is a 2D image ({size}), not a volume")
    if math.prod(shape[3:]) != 1:
        raise ScanError(f"it holds {math.prod(shape[3:])} volumes; a T1w file must hold one")


def _world_grid(header: nib.Nifti1Header) -> tuple[Grid, list[str]]:
    grid, remarks = _trusted_form(header)
    if not np.isfinite(grid.affine).all() or grid.voxel_ml * 1000 <= 0.5 * grid.spacing.prod():
        raise ScanError("its header's orientation matrix is degenerate")
    extent = (grid.spacing * grid.shape).max()
    if not 30 <= extent <= 1100:
        raise ScanError(
            f"its header gives a field of view of {extent:.3g} mm; check the voxel size and units"
        )
    return grid, remarks


def _trusted_form(header: nib.Nifti1Header) -> tuple[Grid, list[str]]:
    """The sform. A qform is used instead if the sform's voxel sizes contradict ``pixdim``."""
    to_mm = np.diag([_UNIT_MM.get(int(header["xyzt_units"]) % 8, 1.0)] * 3 + [1])
    forms = (header.get_sform(coded=True)[0], header.get_qform(coded=True)[0])
    grids = [Grid(header.get_data_shape()[:3], to_mm @ form) for form in forms if form is not None]
    if not grids:
        raise ScanError(
            "its header has no orientation (qform and sform codes are 0), so left and right are unknown"
        )
    sform, qform = grids[0], grids[-1]
    if sform is qform or np.abs(sform.corners - qform.corners).max() <= 1:
        return sform, []
    remark = "the header's qform and sform disagree, and the {} was used"
    if np.allclose(sform.spacing, qform.spacing, rtol=_SAME_SIZE) or not np.isfinite(qform.affine).all():
        return sform, [remark.format("sform")]
    return qform, [remark.format("qform") + ", as the sform's voxel sizes are not those of pixdim"]


def _rescale(data: np.ndarray) -> None:
    """In place, make the least value 0 and the head's 99.5th percentile 1000, and replace stray voxels."""
    some = data[::2, ::2, ::2].copy()
    if some.min() >= some.max() * 0.9999:
        raise ScanError("the image is constant")
    if some.min() > 0:
        data -= data.min()
        some = data[::2, ::2, ::2]
    level = np.minimum(some, np.quantile(some[some > 0], 0.99)).mean()
    data *= np.float32(1000 / np.quantile(some[some > level], 0.995))
    _replace_strays(data, 1000)
    np.minimum(data, 2000, out=data)


def _replace_strays(data: np.ndarray, brightest: float) -> None:
    """In place, give voxels far above the brightest tissue their neighbours' median."""
    if data.max() > _STRAY * brightest:
        stray = np.argwhere(data > _STRAY * brightest)
        around = (stray[:, None] + _NEIGHBOURS).clip(0, np.array(data.shape) - 1)
        data[tuple(stray.T)] = np.median(data[tuple(around.T)], 0)


def _fill_blank_slice(data: np.ndarray) -> list[str]:
    """In place, interpolate a slice of the head that has no signal. Several are left to fail the checks."""
    blanks = []
    for axis, plane in enumerate(("sagittal", "coronal", "axial")):
        slices = np.moveaxis(data, axis, 0)
        signal = slices[:, ::4, ::4].sum((1, 2))
        beside = np.minimum(signal[:-2], signal[2:])
        is_blank = (signal[1:-1] < _BLANK * beside) & (beside > _BLANK * signal.max())
        blanks += [(slices, index + 1, plane) for index in np.flatnonzero(is_blank)]
    if len(blanks) != 1:
        return []
    slices, index, plane = blanks[0]
    slices[index] = (slices[index - 1] + slices[index + 1]) / 2
    return [f"one {plane} slice is missing: it was blank, and was filled in from its neighbours"]


def _without_shear(image: Image) -> Image:
    """The image on the nearest grid with perpendicular axes, the only kind that ITK and a qform can hold."""
    grid = image.grid
    left, _, right = np.linalg.svd(grid.affine[:3, :3] / grid.spacing)
    axes = left @ right * grid.spacing
    square = Grid(grid.shape, from_matvec(axes, grid.center - axes @ (np.array(grid.shape) - 1) / 2))
    if square.matches(grid):
        return Image(image.data, square.affine)
    # If the shear is slight, the blur of interpolation would change tissue volumes more than the shear does.
    is_slight = np.abs(square.corners - grid.corners).max() < _SLIGHT_SHEAR_MM
    return resample(image, square, mode="nearest" if is_slight else "bilinear")
