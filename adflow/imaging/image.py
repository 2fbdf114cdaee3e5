"""Images in memory and in NIfTI files."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import nibabel as nib
import numpy as np
from isal import igzip, igzip_lib
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError
from numpy.typing import DTypeLike
from zlib_ng import gzip_ng

from adflow.errors import ScanError
from adflow.files import atomic
from adflow.imaging.grid import Box, Grid
from adflow.imaging.threads import each

_REVERSED = b"axes reversed"
"""The intent name of a work file. NIfTI and NumPy count axes from opposite ends of the same bytes."""
_REVERSE = [2, 1, 0, 3]
_VOXELS_AT_ONCE = 2**18
_MOST_VOXELS = 2**27
_READ_ERRORS: Any = (
    *(OSError, EOFError, ValueError, OverflowError, zlib.error, igzip_lib.IsalError),
    *(HeaderDataError, ImageFileError, WrapStructError),
)


class DamagedImageError(ScanError):
    """A file cannot be read as the image that is needed. The message begins with its name."""


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Turn the many errors of gzip, isal and nibabel into one."""
    try:
        yield
    except _READ_ERRORS as error:
        detail = f" ({error.strerror})" if getattr(error, "strerror", None) else ""
        message = f"{Path(path).name} is missing or damaged, or is not a NIfTI file{detail}"
        raise DamagedImageError(message) from error


@dataclass(frozen=True, eq=False)
class Image:
    data: np.ndarray
    """``(x, y, z)``, or ``(channel, x, y, z)``."""
    affine: np.ndarray

    @property
    def grid(self) -> Grid:
        return Grid(self.data.shape[-3:], self.affine)

    def with_data(self, data: np.ndarray) -> "Image":
        return Image(data, self.affine)

    def crop(self, box: Box) -> "Image":
        return Image(self.data[..., box[0], box[1], box[2]], self.grid.crop(box).affine)

    def pad_to(self, grid: Grid) -> "Image":
        """Undo a crop: put the image back into ``grid``, with zeros around it."""
        data = np.zeros(self.data.shape[:-3] + grid.shape, self.data.dtype)
        x, y, z = grid.box_around(self.grid.corners)
        data[..., x, y, z] = self.data
        return Image(data, grid.affine)


def bounding_box(mask: Image, margin_mm: float = 0) -> Box:
    """The smallest box that holds the mask and a margin, as far as the grid reaches."""
    box = []
    for axis, margin in enumerate(np.ceil(margin_mm / mask.grid.spacing - 1e-3).astype(int)):
        filled = np.flatnonzero(mask.data.any(axis=tuple({0, 1, 2} - {axis})))
        stop = min(filled[-1] + 1 + margin, mask.data.shape[axis])
        box.append(slice(int(max(filled[0] - margin, 0)), int(stop)))
    return tuple(box)


def load_image(path: Path | str, dtype: DTypeLike = np.float32) -> Image:
    """Read a derivative or a work file. Users' raw scans go through ``conform``."""
    stored, slope, offset, affine = read_stored(path)
    stored = np.moveaxis(stored, 3, 0) if stored.ndim == 4 else stored
    if (slope, offset) == (1, 0):
        is_ready = stored.flags.c_contiguous and stored.flags.writeable and stored.dtype == dtype
        return Image(stored if is_ready else reorder(stored, dtype), affine)
    data = reorder(stored, np.float32)
    data *= np.float32(slope)
    data += np.float32(offset)
    return Image(data.astype(dtype, copy=False), affine)


def load_users_volume(path: Path) -> Image:
    """An atlas or a mask from any program, with the file's own type of number and order of axes."""
    with reading(path):
        nifti = nib.load(path)
        if not isinstance(nifti, nib.Nifti1Image):
            raise DamagedImageError(f"{path.name} is not a NIfTI file")
        shape, is_real = nifti.shape, nifti.get_data_dtype().kind in "iuf"
        if not is_real or len(shape) < 3 or math.prod(shape[3:]) != 1 or math.prod(shape) > _MOST_VOXELS:
            raise DamagedImageError(f"{path.name} must be one 3D volume of at most 2^27 real numbers")
        if not (nifti.header["sform_code"] or nifti.header["qform_code"]):
            raise DamagedImageError(f"{path.name} has a header that does not say which side is left")
        return Image(np.asanyarray(nifti.dataobj).reshape(shape[:3]), nifti.affine)


def read_stored(path: Path | str) -> tuple[np.ndarray, float, float, np.ndarray]:
    """A file's voxels in their own type and order, the slope and offset that scale them, and its affine."""
    is_compressed = str(path).endswith(".gz")
    with reading(path), igzip.open(path) if is_compressed else Path(path).open("rb") as file:
        nifti = nib.Nifti1Image.from_stream(file)
        proxy: ArrayProxy = nifti.dataobj  # type: ignore[assignment]
        file.seek(proxy.offset)
        count = math.prod(proxy.shape)
        # A mapped file would add to a worker's memory, where a copy reuses what earlier steps freed.
        voxels = (_decompress if is_compressed else np.fromfile)(file, proxy.dtype, count)
        stored = voxels.reshape(proxy.shape, order="F")
    affine = nifti.affine
    if nifti.header["intent_name"] == _REVERSED:
        stored, affine = stored.swapaxes(0, 2), affine[:, _REVERSE]
    return stored, float(proxy.slope), float(proxy.inter), affine


def _decompress(file: IO[bytes], dtype: DTypeLike, count: int) -> np.ndarray:
    """Runs of zeros are left unwritten, so the space around a brain takes no memory."""
    voxels = np.zeros(count, dtype)
    for part in np.split(voxels, range(_VOXELS_AT_ONCE, len(voxels), _VOXELS_AT_ONCE)):
        if (values := np.frombuffer(file.read(part.nbytes), dtype, len(part))).any():
            part[:] = values
    file.read(1)  # gzip compares its checksum only on reaching the end
    return voxels


def reorder(data: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """A C-ordered copy of a transposed array, plane by plane: NumPy's own copy misses the cache."""
    out = np.empty(data.shape, dtype)
    source, target = data.swapaxes(-3, -2), out.swapaxes(-3, -2)

    def copy(planes: list[tuple[int, ...]]) -> None:
        for plane in planes:
            target[plane] = source[plane].copy("K")

    planes = list(np.ndindex(source.shape[:-2]))
    each(copy, (planes[first : first + 32] for first in range(0, len(planes), 32)))
    return out


def load_grid(path: Path | str) -> Grid:
    nifti = nib.Nifti1Image.from_filename(path)
    if nifti.header["intent_name"] == _REVERSED:
        return Grid(nifti.shape[2::-1], nifti.affine[:, _REVERSE])
    return Grid(nifti.shape[:3], nifti.affine)


def save_work_image(image: Image, path: Path) -> Path:
    """Write a valid NIfTI file with its axes reversed, which :func:`load_image` reads without reordering."""
    data = np.ascontiguousarray(image.data, np.float32)
    nifti = nib.Nifti1Image(data.T, image.affine[:, _REVERSE])
    nifti.header.set_intent("none", name=_REVERSED.decode())
    nifti.header.set_xyzt_units("mm")
    with path.open("wb") as file:
        nifti.header.write_to(file)
        file.write(data.data)
    return path


def save_image(
    image: Image,
    path: Path,
    store_as: type[np.integer] | None = None,
    pad_to: Grid | None = None,
    in_template: bool = False,
) -> Path:
    """Write a NIfTI file with a fresh header, whole or not at all.

    ``store_as`` names an integer type whose range then spans 0 to the image's maximum, through the
    header's scale factor. It suits images without negative values, and keeps zeros exact.
    ``pad_to`` is the grid that the image was cropped from. ``in_template`` marks its coordinates as MNI's.
    """
    data, slope = image.data, 1.0
    if store_as is not None:
        # Rounded down, so that a fraction of 1, with any rounding error, never reads back as more.
        top = float(data.max() or 1)
        slope = (1 if 1 < top < 1.00001 else top) / np.iinfo(store_as).max * (1 - 1e-7)
        data = data / np.float32(slope)
        data = np.rint(data, out=data).astype(store_as)
    elif data.dtype == bool:
        data = data.view(np.uint8)
    grid = pad_to or image.grid
    header = nib.Nifti1Header()
    header.set_data_dtype(data.dtype)
    header.set_data_shape(grid.shape + data.shape[:-3])
    for set_form in (header.set_qform, header.set_sform):
        set_form(grid.affine, "mni" if in_template else "aligned")
    header.set_slope_inter(slope, 0)
    header.set_xyzt_units("mm")
    with atomic(path) as partial, partial.open("wb") as file:
        # ISA-L is a little faster, but now and then gives other bytes for the same data.
        stream = gzip_ng.GzipNGFile("", "wb", 1, file, mtime=0) if path.suffix == ".gz" else file
        with stream:
            header.write_to(stream)
            for plane in _planes(image.with_data(data), grid):
                stream.write(plane.data)
    return path


def _planes(image: Image, grid: Grid) -> Iterator[np.ndarray]:
    """The image's planes in a file's order, padded to ``grid`` one at a time: the whole can be huge."""
    x, y, z = grid.box_around(image.grid.corners)
    for volume in image.data.reshape(-1, *image.grid.shape):
        planes = reorder(volume.T, volume.dtype)
        for index in range(grid.shape[2]):
            plane = np.zeros(grid.shape[1::-1], volume.dtype)
            if z.start <= index < z.stop:
                plane[y, x] = planes[index - z.start]
            yield plane
