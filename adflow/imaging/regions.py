"""CerebrA regions in a scan's own space, and their volumes."""

from functools import cache
from typing import Any

import numpy as np

from adflow.imaging import template
from adflow.imaging.image import Image
from adflow.imaging.transforms import Warp


def label_regions(tissues: Image, warp: Warp) -> tuple[Image, list[dict[str, Any]]]:
    """The label image, and a row for each region with its volume.

    The warp says which region a voxel is in, and the tissue maps say how much of it belongs there.
    """
    inside = tissues.data.sum(0) > 0.5
    atlas, grey, ventricle = (
        x[inside].astype(np.uint8) for x in warp.to_native(_maps(), tissues.grid, "nearest", inside).data
    )
    gm, wm, csf = tissues.data[:, inside]
    solid = np.isin(atlas, template.region_indices(*_SOLID))
    tissue_label = np.where(solid, atlas, np.where(np.isin(grey, template.region_indices(*_SOLID)), 0, grey))
    share = np.where(solid, gm + wm, gm)
    labels = np.zeros(inside.shape, np.uint8)
    labels[inside] = np.where(csf > 0.5, ventricle, tissue_label * (share >= 0.5))
    size = max(template.region_names()) + 1
    voxels = np.bincount(tissue_label, share, size) + np.bincount(ventricle, csf, size)
    rows = [
        {"index": index, "name": name, "volume_ml": round(float(voxels[index]) * tissues.grid.voxel_ml, 4)}
        for index, name in template.region_names().items()
    ]
    return tissues.with_data(labels), rows


_SOLID = ("Brainstem", "White Matter", "Chiasm", "Diencephalon", "Thalamus", "Pallidum", "Putamen")


@cache
def _maps() -> Image:
    atlas = template.load_atlas()
    return atlas.with_data(np.concatenate([atlas.data[None], template.load_territories().data]))
