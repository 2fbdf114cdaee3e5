"""Each hippocampus in a scan's own space. The warp says where to look, and a network draws the outline."""

from functools import cache

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.linalg import polar
from scipy.spatial.transform import Rotation
from scipy.special import expit

from adflow.anatomy.temporal.network import outline
from adflow.imaging import template
from adflow.imaging.grid import Grid
from adflow.imaging.image import Image, bounding_box
from adflow.imaging.resample import blur, coarsen, resample, sample_at
from adflow.imaging.sampling import as_tensor
from adflow.imaging.transforms import Warp

_BOX = Grid.upright((40, 56, 40), (-19.5, -27.5, -19.5))
_TILT_DEGREES = 13
"""The hippocampus lies this much flatter in the network's training scans than in the template."""
_REACH_MM = 6
"""The network's outline counts only within this distance of the atlas's hippocampus."""
_DOUBT = 4
"""The network's training labels are drawn more tightly than the atlas. So the atlas's grey matter is added,
unless the network's log odds against it exceed this. Checked against DLMUSE's labels of IXI heads."""


def find_hippocampus(brain: Image, regions: Image, shares: Image, warp: Warp, index: int) -> Image:
    """How much of each voxel is the hippocampus with this index, on a part of the brain's grid.

    ``regions`` and ``shares`` are the atlas's answer: each voxel's region, and how much of it belongs there.
    In the result, the voxels above one half form one piece without holes.
    """
    view = _view_of(index, warp)
    box = brain.grid.box_around(view.corners)
    part = brain.crop(box)
    nearness = warp.to_native(_nearness(index), view).data
    logits = outline(resample(coarsen(part, 1), view).data, nearness > _REACH_MM - 0.5, warp.device)
    answers = Image(expit(np.stack([logits, logits + _DOUBT])) * nearness.clip(max=1), view.affine)
    against_aliasing = 0.4 * np.sqrt(max(part.grid.spacing.min() ** 2 - 1, 0))
    likely, possible = resample(blur(answers, against_aliasing), part.grid).data
    by_atlas = shares.data[box] * (regions.data[box] == index)
    # Where the white matter under the hippocampus has wasted away, the network runs on into the cortex.
    allowed = (part.data > 0) & ~np.isin(regions.data[box], template.region_indices("Entorhinal"))
    return part.with_data(_one_piece(np.maximum(likely, possible * by_atlas) * allowed))


@cache
def _nearness(index: int) -> Image:
    """In the template: ``_REACH_MM`` inside the atlas's region, and 1 less for each mm outside it."""
    atlas = template.load_atlas()
    region = atlas.with_data(atlas.data == index)
    region = region.crop(bounding_box(region, _REACH_MM + 1))
    return region.with_data((_REACH_MM - ndimage.distance_transform_edt(~region.data)).clip(min=0))


def _view_of(index: int, warp: Warp) -> Grid:
    """The network's box in the scan. It is turned, and mirrored on the right, but never scaled."""
    near = _nearness(index)
    points = apply_affine(near.affine, np.argwhere(near.data >= _REACH_MM))
    shift = sample_at(warp.forward, as_tensor(points.T)).numpy().mean(1, dtype=float)
    center = apply_affine(warp.affine, points.mean(0) + shift)
    tilt = Rotation.from_euler("x", -_TILT_DEGREES, degrees=True).as_matrix()
    axes = polar(warp.affine[:3, :3])[0] @ tilt @ np.diag([-np.sign(points[0, 0]), 1, 1])
    return Grid(_BOX.shape, from_matvec(axes, center) @ _BOX.affine)


def _one_piece(share: np.ndarray) -> np.ndarray:
    """The largest piece with its holes filled, and the partly filled voxels around it."""
    pieces, count = ndimage.label(share > 0.5)
    if not count:
        return np.zeros_like(share)
    solid = ndimage.binary_fill_holes(pieces == np.bincount(pieces.ravel())[1:].argmax() + 1)
    rim = ndimage.binary_dilation(solid, iterations=2)
    return np.where(solid, share.clip(min=0.51), share.clip(max=0.5) * rim)
