"""The entorhinal cortex, found alike on both sides, and without the dura beside it.

The template's two sides differ here by more than a warp can follow, which would bias each side's volume by
up to a tenth. So the atlas is placed by a smooth warp of its own, to the symmetric template.

In a T1w scan the dura and the tentorium are as bright as cortex, so tissue counts only if it is joined to the
inside of the lobe. The wall of a wide temporal horn also looks like cortex, as its voxels mix fluid and white
matter, and is left out.
"""

from dataclasses import replace

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from adflow.anatomy.meninges import above_fluid, without_meninges
from adflow.imaging import greedy, template
from adflow.imaging.grid import Grid
from adflow.imaging.image import Image
from adflow.imaging.resample import blur, regrid
from adflow.imaging.threads import constant
from adflow.imaging.transforms import Warp

_AROUND_LOBES = Grid.upright((61, 41, 36), (-60, -48, -56), 2)
_NEIGHBOURS = ("Entorhinal", "Parahippocampal", "Fusiform", "Temporal", "Insula")
"""Words in the names of the regions that may take voxels from the entorhinal cortex."""
# These three were chosen by the outlines in old heads, and by the volumes of the IXI heads.
_SMOOTHING_MM = 5
_SOLID = 0.6
"""A voxel with less tissue than this separates the cortex from the dura."""
_REACH_MM = 11
"""The longest path from the inside of the lobe, in steps along the axes."""
_WALL_MM = 2.1
"""The thickness of the horn's wall: one voxel of the coarsest scans that pass QC."""


def fit_lobes(corrected: Image, tissues: Image, affine: np.ndarray, device: str) -> Warp:
    """The warp of the temporal lobes to the symmetric template."""
    is_white = tissues.data[1, ::2, ::2, ::2] > 0.5
    white = np.median(corrected.data[::2, ::2, ::2][is_white]) if is_white.any() else 1
    brain = without_meninges(corrected.with_data(corrected.data / np.float32(max(white, 1e-6))))
    field = greedy.unfold(greedy.coarse_to_fine(_targets(), brain, affine, device), device)
    warp = Warp.from_forward(affine, field, device)
    return replace(warp, inverse=blur(warp.inverse, _SMOOTHING_MM))


@constant
def _targets() -> list[Image]:
    brain = above_fluid(template.load_symmetric())
    whole = [regrid(brain, brain.grid.with_spacing(level.spacing_mm)) for level in greedy.LEVELS[:-1]]
    return [*whole, regrid(brain, _AROUND_LOBES)]


def refine_entorhinal(
    regions: Image, shares: Image, ventricles: np.ndarray, tissues: Image, warp: Warp
) -> None:
    """Correct, in place, each voxel's region and the share of it that counts.

    ``ventricles`` is above zero where the atlas allows a ventricle. ``warp`` is that of :func:`fit_lobes`.
    """
    lobes = template.load_lobes()
    box = tissues.grid.box_around(apply_affine(warp.affine, lobes.grid.corners))
    part = tissues.crop(box)
    new, inner = warp.to_native(lobes.with_data(lobes.data[:2]), part.grid, "nearest").data.astype(np.uint8)
    beyond_mm = warp.to_native(lobes.with_data(lobes.data[2] / 10), part.grid).data
    entorhinal, neighbours = template.region_indices("Entorhinal"), template.region_indices(*_NEIGHBOURS)
    # Beyond the atlas's outline, tissue is more often dura. Large voxels blur the cortex further out.
    extent = np.where(np.isin(new, entorhinal), 1 - beyond_mm / part.grid.spacing.mean(), 1).clip(min=0)
    changed = np.isin(regions.data[box], entorhinal) | (np.isin(new, entorhinal) & (extent > 0))
    horn = (ventricles[box] > 0) & (part.data[2] > 0.5)
    cortex = _joined_to(inner > 0, part) & ~_with_wall(horn, part.grid)
    regions.data[box][changed] = (new * np.isin(new, neighbours))[changed]
    shares.data[box][changed] = (part.data[0] * cortex * extent)[changed]


def _joined_to(inner: np.ndarray, tissues: Image) -> np.ndarray:
    """What a short path through solid tissue reaches, with the partly filled voxels at its surface."""
    solid = tissues.data[0] + tissues.data[1] > _SOLID
    steps = max(int(_REACH_MM / tissues.grid.spacing.mean() + 0.6), 1)
    reached = ndimage.binary_dilation(inner & solid, iterations=steps, mask=solid)
    return reached | (ndimage.binary_dilation(reached) & ~solid)


def _with_wall(horn: np.ndarray, grid: Grid) -> np.ndarray:
    offsets = np.meshgrid(*(size * np.arange(-2, 3) for size in grid.spacing), indexing="ij")
    return ndimage.binary_dilation(horn, np.linalg.norm(offsets, axis=0) < _WALL_MM)
