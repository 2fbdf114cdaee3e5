"""The thickness of the cortex: the distance from its outer border to the nearest point of its inner one."""

import numpy as np
from nibabel.affines import apply_affine
from scipy.spatial import KDTree

from adflow.anatomy.thickness.borders import find_borders
from adflow.anatomy.thickness.rays import cast_rays, total_by_voxel, values_at, voxel_indices
from adflow.captions import Caption
from adflow.data.regions import CORTEX, is_too_coarse_for_thickness, on_side
from adflow.imaging import template
from adflow.imaging.image import Image
from adflow.imaging.resample import blur
from adflow.imaging.threads import each

_LEAST_AREA_MM2 = 20
"""A region with less measured surface has no thickness."""
_PULL_MM = 1
"""A ray that ran into the dura, or ended at a speck of noise, pulls its region's mean only this far."""
_MAP_SMOOTHING_MM = 1.5


@Caption("Cortical thickness", "rays from the white surface", "thickness map, regional means")
def measure_thickness(
    corrected: Image, tissues: Image, regions: Image
) -> tuple[Image, np.ndarray, np.ndarray]:
    """The map in mm; each region's mean over its surface, by index, or NaN; and the borders.

    The borders are ``(2, n, 3)`` world points: on the inner border, and on the outer one.
    A scan with too large voxels gets an empty map, no means and no borders.
    """
    names = template.region_names()
    by_region = np.full(max(names) + 1, np.nan)
    nothing = regions.with_data(np.zeros(regions.grid.shape, np.float32)), by_region, np.empty((2, 0, 3))
    if is_too_coarse_for_thickness(corrected.grid.spacing.max()):
        return nothing
    brain = Image(corrected.data, np.diag([*corrected.grid.spacing, 1]))
    is_cortical = np.isin([names.get(index, "") for index in range(len(by_region))], on_side("", CORTEX))
    labels = regions.data.astype(np.uint8)
    is_cortex = is_cortical[labels]
    rays = cast_rays(brain, tissues.data, is_cortex)
    borders = find_borders(rays)
    if not (found := borders.found()).any():
        return nothing
    inner, outer = (rays.points(offsets)[:, found] for offsets in (borders.inner, borders.outer))
    thickness, areas, middle = _to_nearest(outer, inner), rays.areas[found], (inner + outer) / 2

    region = values_at(brain.with_data(labels), middle, "nearest").astype(int)
    area = np.bincount(region, areas, len(by_region))
    usual = (np.bincount(region, thickness * areas, len(by_region)) / area.clip(min=1e-6))[region]
    total = np.bincount(region, thickness.clip(usual - _PULL_MM, usual + _PULL_MM) * areas, len(by_region))
    np.divide(total, area, out=by_region, where=is_cortical & (area >= _LEAST_AREA_MM2))

    voxels = voxel_indices(middle, brain.grid)
    sums = np.stack([total_by_voxel(voxels, part, brain.grid) for part in (thickness * areas, areas)])
    total, area = blur(brain.with_data(sums), _MAP_SMOOTHING_MM).data[:, is_cortex]
    local = np.zeros(brain.grid.shape, np.float32)
    # A voxel that no ray came near takes its region's mean.
    local[is_cortex] = (total + 1e-3 * np.nan_to_num(by_region)[labels[is_cortex]]) / (area + 1e-3)
    points = apply_affine(corrected.affine @ np.linalg.inv(brain.affine), np.stack([inner.T, outer.T]))
    return regions.with_data(local), by_region, points.astype(np.float32)


def _to_nearest(points: np.ndarray, surface: np.ndarray) -> np.ndarray:
    """A ray that crosses the cortex at a slant is longer than the cortex is thick."""
    tree = KDTree(surface.T, leafsize=48, balanced_tree=False)
    # This tolerance adds under 0.001 mm to the mean distance.
    return np.concatenate(each(lambda part: tree.query(part, eps=0.15)[0], np.array_split(points.T, 4)))
