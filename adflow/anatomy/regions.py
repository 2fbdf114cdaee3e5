"""CerebrA regions in a scan's own space, and their volumes."""

from functools import partial
from typing import Any

import numpy as np

from adflow.anatomy.temporal.entorhinal import fit_lobes, refine_entorhinal
from adflow.anatomy.temporal.hippocampus import find_hippocampus
from adflow.imaging import template
from adflow.imaging.image import Image
from adflow.imaging.resample import sample_at
from adflow.imaging.sampling import Voxels, full_precision
from adflow.imaging.threads import each
from adflow.imaging.transforms import Warp


def label_regions(corrected: Image, tissues: Image, warp: Warp) -> tuple[Image, list[dict[str, Any]]]:
    """The label image, and a row for each region with its volume.

    The warp says which region a voxel is in, and the tissue maps say how much of it belongs there.
    The hippocampi are outlined in the bias-corrected brain itself, and take precedence over their neighbours.
    """
    inside = tissues.data.sum(0) > 0.5
    regions, ventricles, shares = _from_atlas(tissues, inside, warp)
    by_atlas = tissues.with_data(regions), tissues.with_data(shares)
    refine_entorhinal(*by_atlas, ventricles, tissues, fit_lobes(corrected, tissues, warp.affine, warp.device))
    indices, csf = template.region_indices("Hippocampus"), tissues.data[2].copy()
    with full_precision():  # The setting is the process's, so neither thread may put the default back.
        hippocampi = each(partial(find_hippocampus, corrected, *by_atlas, warp), indices)
    boxes = [tissues.grid.box_around(found.grid.corners) for found in hippocampi]
    for found, box in zip(hippocampi, boxes, strict=True):
        for others in (shares, csf):
            np.minimum(others[box], 1 - found.data, out=others[box])
    regions[(regions == indices[0]) | (regions == indices[1])] = 0
    labels = np.where(csf > 0.5, ventricles, regions * (shares >= 0.5))
    size = max(template.region_names()) + 1
    voxels = np.bincount(regions[inside], shares[inside], size)
    voxels += np.bincount(ventricles[inside], csf[inside], size)
    for index, found, box in zip(indices, hippocampi, boxes, strict=True):
        labels[box][found.data > 0.5] = index
        voxels[index] = found.data.sum(dtype=float)
    rows = [
        {"index": index, "name": name, "volume_ml": round(float(voxels[index]) * tissues.grid.voxel_ml, 4)}
        for index, name in template.region_names().items()
    ]
    return tissues.with_data(labels), rows


def _from_atlas(tissues: Image, inside: np.ndarray, warp: Warp) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each voxel's region of tissue, its ventricle, and the share of it that is that region's tissue."""
    voxels = Voxels(inside, warp.device)
    points = warp.template_points(tissues.grid, voxels)
    territories = sample_at(template.load_territories(), points, "nearest").byte()
    regions, ventricles = voxels.put(territories).cpu().numpy()
    takes_white = np.isin(np.arange(256), template.region_indices(*template.MIXED))
    extent = voxels.put(sample_at(template.load_extent(), points)).cpu().numpy()
    return regions, ventricles, (tissues.data[0] + tissues.data[1] * takes_white[regions]) * extent
