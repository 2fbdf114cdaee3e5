"""How well the mask and the warp fit the template."""

import numpy as np
from nibabel.affines import apply_affine

from adflow.anatomy.quality.evidence import (
    VESSEL,
    Evidence,
    correlation,
    overlap,
    reference,
    regions,
    smoothed,
)
from adflow.anatomy.quality.record import Detailed
from adflow.imaging import template
from adflow.imaging.resample import sample_at
from adflow.imaging.sampling import as_tensor
from adflow.imaging.threads import constant

_LARGE_ML = 2000
_SPILL_MM = 8
_ALIKE = 0.83
"""Wrong fits correlated at up to 0.82 with the template after the warp, and sound ones at 0.87 or more."""


def brain_mask_ml(scan: Evidence) -> float:
    volume = np.count_nonzero(scan.corrected.data) * scan.corrected.grid.voxel_ml
    if scan.stripped and volume > _LARGE_ML:
        return Detailed(volume, "it may be a whole head, which was taken as already skull-stripped")
    return volume


def spill_percent(scan: Evidence) -> float:
    """A test of shape under the affine alone, which neither contrast nor atrophy affects much."""
    return 100 * len(_spill(scan)) * scan.coarse.grid.voxel_ml / brain_mask_ml(scan)


def misplaced_percent(scan: Evidence) -> float:
    """A wrong fit spoils both shape and likeness. Another contrast, or another species, spoils only one."""
    return 0 if template_correlation(scan) > _ALIKE else spill_percent(scan)


def face_ml(scan: Evidence) -> float:
    """The spill that lies before the pituitary and below the brow."""
    _, y, z = _spill(scan).T
    return np.count_nonzero((y > 15) & (z < -10)) * scan.coarse.grid.voxel_ml


def _spill(scan: Evidence) -> np.ndarray:
    """The template coordinates of the voxels that lie well outside its brain, but for the spinal cord."""
    to_template = np.linalg.solve(scan.warp.affine, scan.coarse.affine)
    points = apply_affine(to_template, np.argwhere(scan.coarse_mask.data > 0.5))
    distance = sample_at(template.distance_from_brain(), as_tensor(points.T), padding="border").numpy()
    x, y, z = (outside := points[distance > _SPILL_MM]).T
    return outside[(np.abs(x) > 20) | (y > -15) | (z > -55)]


def affine_stretch(scan: Evidence) -> float:
    scales = np.linalg.svd(scan.warp.affine[:3, :3], compute_uv=False)
    return scales.max() / scales.min()


def mask_overlap(scan: Evidence) -> float:
    return overlap(scan.warped.mask, reference().mask)


def template_correlation(scan: Evidence) -> float:
    return _likeness(scan, reference().mask)


def mtl_correlation(scan: Evidence) -> float:
    return _likeness(scan, _medial_temporal_lobe())


def _likeness(scan: Evidence, region: np.ndarray) -> float:
    """Without cavities, and vessels that contrast agent has brightened: neither is a fault of the fit."""
    is_cavity = (scan.fluid > 0.75) & (reference().tissues[2] < 0.5) & scan.warped.mask
    inside = region & ~is_cavity & (scan.warped.brain < VESSEL * max(scan.levels.gm, scan.levels.wm))
    return correlation(scan.warped.brain[inside], reference().brain[inside])


def tissue_overlap(scan: Evidence) -> float:
    tissues, priors = scan.warped.tissues[:2], reference().tissues[:2]
    return (2 * np.minimum(tissues, priors).sum((1, 2, 3)) / (tissues + priors).sum((1, 2, 3))).min()


def least_jacobian(scan: Evidence) -> float:
    return scan.jacobian.min() / np.linalg.det(scan.warp.affine)


@constant
def _medial_temporal_lobe() -> np.ndarray:
    return smoothed(regions("Hippocampus", "Amygdala"), 4) > 0.05
