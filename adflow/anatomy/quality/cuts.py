"""How finely the scan samples the brain, and where it cuts it off."""

from functools import cache

import numpy as np

from adflow.anatomy.pose import has_signal
from adflow.anatomy.quality.evidence import (
    Evidence,
    deep_cerebrum,
    largest_piece,
    overlap,
    reference,
    regions,
    smoothed,
)
from adflow.imaging import linear, template
from adflow.imaging.image import Image
from adflow.imaging.resample import blur, resample
from adflow.imaging.threads import constant

_PARALLEL = np.cos(np.radians(8))
_DIRECTIONS = 200
_SAME_SHAPE = 0.9
"""The masks of whole brains overlap the template's by 0.92 or more (Dice, after the affine)."""


def largest_voxel_mm(scan: Evidence) -> float:
    """Rounded, since headers store 2 mm as 2.0001."""
    return round(scan.head.grid.spacing.max(), 2)


def cut_cm2(scan: Evidence) -> float:
    return cut_area(scan.head, scan.tissues)


def missing_ml(scan: Evidence) -> float:
    """The largest part of the template's interior where the scan has no signal.

    The affine stretches a brain that has lost its cerebellum over the gap. So if the mask has an odd shape,
    the template's cerebrum is tried alone.
    """
    affine, mask = scan.warp.affine, scan.coarse_mask
    if overlap(scan.aligned.mask, reference().mask) < _SAME_SHAPE:
        cerebrum, targets = _cerebrum()
        other = linear.refine(mask, targets, affine)
        if overlap(resample(mask, template.FIELD_GRID, other).data > 0.5, cerebrum) > _SAME_SHAPE:
            affine = other
    signal = resample(has_signal(scan.coarse_head), template.FIELD_GRID, affine).data
    # Fluid can be black, so the ventricles and what is thin do not count.
    empty = (smoothed(signal, 3) < 0.2) & _interior()
    return largest_piece(empty, np.broadcast_to(np.linalg.det(affine), empty.shape))


@constant
def _interior() -> np.ndarray:
    return (smoothed(reference().mask, 4) > 0.9) & ~deep_cerebrum()


@cache
def _cerebrum() -> tuple[np.ndarray, list[linear.Target]]:
    kept = reference().mask & (smoothed(regions("Cerebellum", "Vermal"), 3) < 0.2)
    image = Image(kept.astype(np.float32), template.FIELD_GRID.affine)
    around = image.with_data(smoothed(kept, 10) > 0.02)
    return kept, [linear.prepare_target(image, around, spacing) for spacing in (12, 6)]


def cut_area(head: Image, tissues: Image) -> float:
    """The cut face of grey and white matter in cm²: at the edge of the field of view, or against zeros."""
    face_mm2 = tissues.grid.spacing.prod() / tissues.grid.spacing
    # Elsewhere the crop leaves a margin.
    edge = sum(
        np.moveaxis(tissues.data[:2], axis + 1, 0)[[0, -1]].sum() * face_mm2[axis] for axis in range(3)
    )
    return float(max(edge, _flat_face(head, tissues))) / 100


def _flat_face(head: Image, tissues: Image) -> float:
    """The largest area of tissue, in mm², that borders on zeros and faces one way.

    Padding and defacing cut along planes. The surface of a skull-stripped brain borders on zeros too,
    but faces all ways.
    """
    x, y, z = np.maximum(np.rint(2 / tissues.grid.spacing), 1).astype(int)
    raw = head.crop(head.grid.box_around(tissues.grid.corners)).data[::x, ::y, ::z]
    seen = blur(Image(raw > 0, tissues.affine @ np.diag([x, y, z, 1])), 2)
    tissue = blur(seen.with_data(tissues.data[:2, ::x, ::y, ::z].sum(0)), 2).data
    border = (seen.data > 0.2) & (seen.data < 0.8) & (tissue > 0.05)
    if not border.any():
        return 0
    slope = np.stack([along[border] for along in np.gradient(seen.data, *seen.grid.spacing)], 1)
    steepness = np.linalg.norm(slope, axis=1) + 1e-9
    area = steepness / 0.6 * seen.grid.voxel_ml * 1000 * (tissue / seen.data.clip(min=0.2))[border]
    normals = slope / steepness[:, None]
    return float(((normals[:: len(normals) // _DIRECTIONS + 1] @ normals.T > _PARALLEL) @ area).max())
