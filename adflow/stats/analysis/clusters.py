"""The clusters of a corrected map, with their peaks and regions.

nilearn's cluster table stops at four peaks a cluster, which hides most of a cluster that spans a lobe.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from adflow.imaging import template
from adflow.imaging.image import Image
from adflow.imaging.resample import resample
from adflow.stats.analysis.options import ALPHA
from adflow.stats.analysis.vbm import GRID, Finding

COLUMNS = (
    *("contrast", "volume_ml", "peak_z", "x", "y", "z", "peak_passes_bonferroni", "main_region"),
    *("cluster", "peak", "region", "p_corrected", "regions"),
)
PEAK_DISTANCE_MM = 8
_LEAST_SHARE = 0.01

Voxels = tuple[np.ndarray, ...]


@dataclass(frozen=True, eq=False)
class Clusters:
    thresholded: Image
    """z in the clusters, and zero elsewhere."""
    rows: list[dict[str, Any]]
    """One for each peak: the largest cluster first, and in each the highest peak first."""
    count: int
    too_small: int


def find_clusters(finding: Finding, least_voxels: int) -> Clusters:
    """Significant voxels of one sign that share a face."""
    z, found = finding.z.data, []
    for sign in (-1, 1):
        labels, _ = ndimage.label((finding.p.data <= ALPHA) & (sign * z > 0))
        found += ndimage.value_indices(labels, ignore_value=0).values()
    kept = sorted((voxels for voxels in found if len(voxels[0]) >= least_voxels), key=lambda v: -len(v[0]))
    thresholded, rows = np.zeros_like(z), []
    for number, voxels in enumerate(kept, 1):
        thresholded[voxels] = z[voxels]
        cluster = {"contrast": finding.contrast.name, "cluster": number, **_extent(voxels)}
        rows += [
            cluster | _peak(finding, voxel) | {"peak": n} for n, voxel in enumerate(_peaks(z, voxels), 1)
        ]
    return Clusters(finding.z.with_data(thresholded), rows, len(kept), len(found) - len(kept))


def _peaks(z: np.ndarray, voxels: Voxels) -> Iterator[tuple[int, ...]]:
    """Local maxima of |z|, the highest first, without those that lie near a higher one."""
    points = np.transpose(voxels)
    inside = tuple((points - points.min(0)).T)
    box = np.zeros(np.ptp(points, axis=0) + 1)
    box[inside] = np.abs(z[voxels])
    points = points[(box == ndimage.maximum_filter(box, 3))[inside]]
    points = points[np.argsort(-np.abs(z[tuple(points.T)]), kind="stable")]
    while len(points):
        yield tuple(points[0])
        points = points[np.linalg.norm((points - points[0]) * GRID.spacing, axis=1) > PEAK_DISTANCE_MM]


def _peak(finding: Finding, voxel: tuple[int, ...]) -> dict[str, Any]:
    z, (atlas, nearest) = float(finding.z.data[voxel]), _regions()
    return {
        "peak_z": z,
        **dict(zip("xyz", apply_affine(GRID.affine, voxel).tolist(), strict=True)),
        "peak_passes_bonferroni": "yes" if abs(z) >= finding.bonferroni_z else "no",
        "region": template.region_names().get(int(atlas[voxel] or nearest[voxel])),
        "p_corrected": float(finding.p.data[voxel]),
    }


def _extent(voxels: Voxels) -> dict[str, Any]:
    names, count = template.region_names(), len(voxels[0])
    shares = np.bincount(_regions()[0][voxels]) / count
    order = [int(index) for index in np.argsort(-shares, kind="stable") if shares[index]]
    listed = [index for index in sorted(order, key=lambda index: not index) if shares[index] >= _LEAST_SHARE]
    return {
        "volume_ml": count * GRID.voxel_ml,
        "main_region": next((names[index] for index in order if index), None),
        "regions": "; ".join(f"{names.get(index, 'unlabelled')} {shares[index]:.0%}" for index in listed),
    }


@cache
def _regions() -> tuple[np.ndarray, np.ndarray]:
    """The atlas, and for the voxels just outside it the nearest region."""
    images = template.load_atlas(), template.load_territories()
    atlas, territories = (resample(image, GRID, mode="nearest").data.astype(np.uint8) for image in images)
    return atlas, territories[0]
