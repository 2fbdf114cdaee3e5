"""Whether the mask cuts through brain. A sound mask ends in CSF, dura or bone."""

import numpy as np
from nibabel.affines import apply_affine
from scipy.ndimage import distance_transform_edt
from scipy.spatial import KDTree

from adflow.anatomy.quality.evidence import VESSEL, Evidence, Maps, place, reference
from adflow.anatomy.quality.record import Detailed
from adflow.imaging import template
from adflow.imaging.image import Image
from adflow.imaging.resample import blur, sample_at
from adflow.imaging.sampling import as_tensor
from adflow.imaging.threads import constant

_OFFSETS_MM = np.arange(-3, 3)
"""Outwards from the mask's edge."""
_DARKEST = 0.75
"""Of grey matter's intensity."""
_DEPTH_MM = 4
"""Nearer to the surface of the template's brain, muscle under thin bone can look like more of a lobe."""
_PATCH_MM = 20


def mask_cut_cm2(scan: Evidence) -> float:
    """The largest patch of the mask's edge that has tissue on both sides, where the template has brain."""
    points, outwards, areas = _edge(scan.coarse.with_data(Maps.of(scan.coarse).mask))
    in_template = apply_affine(np.linalg.inv(scan.warp.affine), points)
    x, y, z = in_template.T
    is_spinal_cord = (np.abs(x) < 20) & (y < -15) & (z < -45)
    inside = Maps.of(scan.coarse.with_data(_at(scan.coarse, points + _OFFSETS_MM[0] * outwards)))
    across = np.stack([_at(scan.head, points + offset * outwards) for offset in _OFFSETS_MM])
    across *= inside.brain / inside.raw.clip(min=1e-6)  # the bias correction, carried across the edge
    is_tissue = (across.min(0) > _DARKEST * scan.levels.gm) & (across.max(0) < VESSEL * scan.levels.wm)
    is_cut = is_tissue & (_at(_depth(), in_template) > _DEPTH_MM) & ~is_spinal_cord
    if not is_cut.any():
        return 0
    cut, areas = in_template[is_cut], areas[is_cut]
    centres = cut[:: len(cut) // 500 + 1]
    patches = np.array([areas[near].sum() for near in KDTree(cut).query_ball_point(centres, _PATCH_MM)])
    return Detailed(patches.max(), f"look {place(centres[patches.argmax()])}")


def _edge(mask: Image) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """World points on the edge of a mask, the directions that lead out of it, and their areas in cm²."""
    soft, spacing = blur(mask, 2).data, mask.grid.spacing
    is_edge = (soft > 0.3) & (soft < 0.7)
    slope = np.stack([along[is_edge] for along in np.gradient(soft, *spacing)], 1)
    steepness = np.linalg.norm(slope, axis=1, keepdims=True).clip(min=0.05)
    outwards = -slope / steepness @ (mask.affine[:3, :3] / spacing).T
    to_edge_mm = (soft[is_edge, None] - 0.5) / steepness
    points = apply_affine(mask.affine, np.argwhere(is_edge)) + outwards * to_edge_mm
    return points, outwards, 10 * mask.grid.voxel_ml * steepness[:, 0] / 0.4


def _at(image: Image, points: np.ndarray) -> np.ndarray:
    return sample_at(image, as_tensor(points.T)).numpy()


@constant
def _depth() -> Image:
    """In mm below the surface of the template's brain."""
    return Image(distance_transform_edt(reference().mask, 2), template.FIELD_GRID.affine)
