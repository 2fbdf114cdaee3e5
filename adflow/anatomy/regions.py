"""CerebrA regions in a scan's own space, and their volumes."""

from functools import partial

import numpy as np

from adflow.anatomy.temporal.entorhinal import fit_lobes, refine_entorhinal
from adflow.anatomy.temporal.hippocampus import find_hippocampus
from adflow.captions import Caption
from adflow.imaging import template
from adflow.imaging.devices import full_precision
from adflow.imaging.image import Image
from adflow.imaging.resample import sample_at
from adflow.imaging.sampling import Voxels
from adflow.imaging.threads import each, together
from adflow.imaging.transforms import Warp

_RIGHT_HIPPOCAMPUS, _LEFT_HIPPOCAMPUS = _HIPPOCAMPI = template.region_indices("Hippocampus")


@Caption("Atlas propagation", "CerebrA, with the tissue maps", "atlas in the scan")
def place_atlas(corrected: Image, tissues: Image, warp: Warp) -> Image:
    """Three channels: each voxel's region of tissue, the share of it that is that tissue, and its ventricle.

    The warp says which region a voxel is in, and the tissue maps say how much of it belongs there.
    """
    atlas, lobes = together(
        partial(_from_atlas, tissues, warp), partial(fit_lobes, corrected, tissues, warp.affine, warp.device)
    )
    regions, shares, ventricles = atlas
    refine_entorhinal(tissues.with_data(regions), tissues.with_data(shares), ventricles, tissues, lobes)
    return tissues.with_data(atlas)


@Caption("Hippocampus segmentation", "3D U-Net", "both hippocampi")
def outline_hippocampi(corrected: Image, atlas: Image, warp: Warp) -> list[Image]:
    """How much of each voxel is the right hippocampus, and the left, each on a part of the brain's grid."""
    regions, shares = map(atlas.with_data, atlas.data[:2])
    with full_precision():  # The setting is the process's, so neither thread may put the default back.
        return each(partial(find_hippocampus, corrected, regions, shares, warp), _HIPPOCAMPI)


@Caption("Parcellation", "atlas and U-Net combined", "labelled regions")
def label_regions(
    tissues: Image, atlas: Image, right_hippocampus: Image, left_hippocampus: Image
) -> tuple[Image, np.ndarray]:
    """The label image, and each region's volume in ml by index. The hippocampi go before their neighbours."""
    inside = tissues.data.sum(0) > 0.5
    regions, ventricles = atlas.data[0].astype(np.uint8), atlas.data[2].astype(np.uint8)
    shares, csf = atlas.data[1].copy(), tissues.data[2].copy()
    hippocampi = right_hippocampus, left_hippocampus
    boxes = [tissues.grid.box_around(found.grid.corners) for found in hippocampi]
    for found, box in zip(hippocampi, boxes, strict=True):
        for others in (shares, csf):
            np.minimum(others[box], 1 - found.data, out=others[box])
    regions[(regions == _RIGHT_HIPPOCAMPUS) | (regions == _LEFT_HIPPOCAMPUS)] = 0
    labels = np.where(csf > 0.5, ventricles, regions * (shares >= 0.5))
    size = max(template.region_names()) + 1
    voxels = np.bincount(regions[inside], shares[inside], size)
    voxels += np.bincount(ventricles[inside], csf[inside], size)
    for index, found, box in zip(_HIPPOCAMPI, hippocampi, boxes, strict=True):
        labels[box][found.data > 0.5] = index
        voxels[index] = found.data.sum(dtype=float)
    return tissues.with_data(labels), voxels * tissues.grid.voxel_ml


def _from_atlas(tissues: Image, warp: Warp) -> np.ndarray:
    voxels = Voxels(tissues.data.sum(0) > 0.5, warp.device)
    points = warp.template_points(tissues.grid, voxels)
    territories = sample_at(template.load_territories(), points, "nearest").byte()
    regions, ventricles = voxels.put(territories).cpu().numpy()
    takes_white = np.isin(np.arange(256), template.region_indices(*template.MIXED))
    extent = voxels.put(sample_at(template.load_extent(), points)).cpu().numpy()
    shares = (tissues.data[0] + tissues.data[1] * takes_white[regions]) * extent
    return np.stack([regions, shares, ventricles], dtype=np.float32)
