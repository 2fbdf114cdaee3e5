"""Rays that leave the white matter at right angles, and the T1w's intensity along them.

Points are in mm along the axes of the scan's grid, and arrays of points have the shape ``(3, n)``.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from adflow.imaging.grid import Grid
from adflow.imaging.image import Image
from adflow.imaging.resample import blur, regrid, sample_at
from adflow.imaging.sampling import as_tensor, gradient
from adflow.imaging.threads import each

STEP_MM = 0.4
START = 5
"""The index in :data:`OFFSETS_MM` of a ray's own starting point."""
OFFSETS_MM = STEP_MM * np.arange(-START, 17, dtype=np.float32)
DENOISE_MM = 0.6
"""Less left the rescans of old heads noisier, and more made thin phantoms too thick."""
_CELL_MM, _LOCAL_MM = 3, 6


@dataclass(frozen=True, eq=False)
class Rays:
    starts: np.ndarray
    directions: np.ndarray
    areas: np.ndarray
    """How much of the white surface each ray stands for, in mm²."""
    profiles: np.ndarray
    """``(offset, ray)``: the intensities at :data:`OFFSETS_MM`."""
    grey: np.ndarray
    """A first estimate of the cortex's intensity at each ray."""
    fluid: float
    brain: Image

    def points(self, offsets_mm: np.ndarray | float) -> np.ndarray:
        return self.starts + self.directions * offsets_mm

    def intensity(self, offsets_mm: np.ndarray | float) -> np.ndarray:
        """Of the image itself, which is noisier than the profiles, but sharper."""
        return values_at(self.brain, self.points(offsets_mm))

    def local_mean(self, values: np.ndarray, counts: np.ndarray | bool = True) -> np.ndarray:
        """Each ray's mean over the nearby rays that count."""
        cells, weights = self.brain.grid.with_spacing(_CELL_MM), self.areas * counts
        sums = np.stack([total_by_voxel(self._cells, part, cells) for part in (values * weights, weights)])
        return _ratio(*blur(Image(sums, cells.affine), _LOCAL_MM).data).ravel()[self._cells]

    @cached_property
    def _cells(self) -> np.ndarray:
        return voxel_indices(self.starts, self.brain.grid.with_spacing(_CELL_MM))


def cast_rays(brain: Image, tissues: np.ndarray, is_cortex: np.ndarray) -> Rays:
    """A ray wherever intensity passes from white matter's to that of cortex. ``brain`` must be upright.

    The tissue maps give first estimates of the intensities, and so the places from which the rays start.
    """
    denoised, cells = blur(brain, DENOISE_MM), brain.grid.with_spacing(_CELL_MM)

    def local_level(where: np.ndarray) -> Image:
        sums = (blur(regrid(brain.with_data(part), cells), 8).data for part in (brain.data * where, where))
        return Image(_ratio(*sums), cells.affine)

    grey, white = each(local_level, ((tissues[0] > 0.8) & is_cortex, tissues[1] > 0.8))
    halfway = regrid(grey.with_data((grey.data + white.data) / 2), brain.grid)
    cortex = brain.with_data(is_cortex.astype(np.float32))
    starts, faces = _crossings(brain.with_data(denoised.data - halfway.data), blur(cortex, 1).data > 0.05)
    slopes = brain.with_data(gradient(as_tensor(blur(brain, 1).data)).numpy())
    directions = -values_at(slopes, starts) / brain.grid.spacing.astype(np.float32)[:, None]
    directions /= np.linalg.norm(directions, axis=0) + 1e-9
    enters_cortex = values_at(cortex, starts + 1.2 * directions) > 0.3
    starts, directions = starts[:, enters_cortex], directions[:, enters_cortex]
    # A slanted surface crosses more edges of the grid than a straight one of the same area.
    areas = faces[enters_cortex] / np.abs(directions).sum(0).clip(min=1)
    profiles = np.stack(each(lambda offset: values_at(denoised, starts + directions * offset), OFFSETS_MM))
    fluid = _fluid_level(denoised, tissues[2])
    return Rays(starts, directions, areas, profiles, values_at(grey, starts), fluid, brain)


def values_at(image: Image, points: np.ndarray, mode: str = "bilinear") -> np.ndarray:
    shape = image.data.shape[:-3] + points.shape[1:]
    if not points.size:
        return np.zeros(shape, np.float32)
    return sample_at(image, as_tensor(points.reshape(3, -1)), mode).numpy().reshape(shape)


def voxel_indices(points: np.ndarray, grid: Grid) -> np.ndarray:
    """Of the flattened voxels of an upright grid."""
    voxels = np.rint((points - grid.affine[:3, 3:]) / grid.spacing[:, None]).astype(int)
    return np.ravel_multi_index(tuple(voxels), grid.shape, mode="clip")


def total_by_voxel(indices: np.ndarray, values: np.ndarray, grid: Grid) -> np.ndarray:
    return np.bincount(indices, values, np.prod(grid.shape)).astype(np.float32).reshape(grid.shape)


def _ratio(total: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """A weighted mean from its two sums. Where there is hardly any weight, it is the overall mean."""
    little = 0.01 * weight.mean() + 1e-9
    return (total + little * total.sum() / (weight.sum() + 1e-9)) / (weight + little)


def _crossings(image: Image, where: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points between neighbouring voxels where an image is zero, and the area of the face at each."""
    values, positive, spacing = image.data.ravel(), image.data.ravel() > 0, image.grid.spacing
    points, faces = [], []
    for axis in range(3):
        stride = int(np.prod(image.grid.shape[axis + 1 :]))
        first = np.flatnonzero((positive[:-stride] != positive[stride:]) & where.ravel()[:-stride])
        voxels = np.array(np.unravel_index(first, image.grid.shape), np.float32)
        voxels[axis] += values[first] / (values[first] - values[first + stride])
        points.append(voxels * spacing[:, None])
        faces.append(np.full(len(first), spacing.prod() / spacing[axis]))
    return np.concatenate(points, 1, dtype=np.float32), np.concatenate(faces, dtype=np.float32)


def _fluid_level(brain: Image, csf: np.ndarray) -> float:
    """The intensity in the middle of the widest bodies of CSF."""
    some = (slice(None, None, 2),) * 3
    purity = blur(brain.with_data(csf), 1.5).data[some]
    return float(np.median(brain.data[some][purity >= min(0.9, 0.95 * purity.max())]))
