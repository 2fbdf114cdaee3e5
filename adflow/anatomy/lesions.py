"""White matter lesions and cavities, which every engine mistakes for the tissue that they resemble.

In a T1w a lesion is as dark as grey matter, or darker. It is recognised by its place: it lies where the
warped template has only white matter. A cavity is dark throughout, and wider than any cortex or lesion.
"""

from typing import NamedTuple

import cc3d
import numpy as np

from adflow.captions import Caption
from adflow.imaging import template
from adflow.imaging.image import Image, bounding_box
from adflow.imaging.resample import blur, coarsen, regrid, resample
from adflow.imaging.threads import constant
from adflow.imaging.transforms import Warp

_NUCLEI = ("Caudate", "Putamen", "Pallidum", "Thalamus", "Accumbens", "Forebrain", "Hippocampus", "Amygdala")
_BELOW_CEREBRUM = ("Cerebellum", "Vermal", "Brainstem", "Diencephalon", "Chiasm", "Third", "Fourth")
# These were chosen on one patient's traced lesions, on planted ones and on young heads (docs/validation.md).
_WHITE_AT_CORE, _WHITE_AT_EDGE = 0.8, 0.15
"""The least probability of white matter, in the warped template, at a lesion's core and at its edge."""
_BRIGHTEST_CORE, _BRIGHTEST_EDGE = 0.15, 0.3
"""From 0 at the intensity of GM to 1 at that of WM."""
_CORTEX_AT_CORE, _CORTEX_AT_EDGE = 0.1, 0.28
"""The largest share of cortex within about 2 mm. The floor of a deep sulcus looks like a lesion."""
_CLEARLY_WHITE = 0.85
"""Part of a core must lie where the template has this much white matter, not counting the ventricles. Their
thin corners and horns, and the tail of the caudate, are as dark as lesions and have no label in the atlas."""
_BRIGHTER_IF_DEEP = 0.15
"""Where the template has nothing but white matter, a core and its edge may be this much brighter."""
_MOST_CORTEX_AROUND = 0.15
"""A dark piece is the floor of a sulcus if more of its border runs on into cortex, and its core is small."""
_LARGEST_FLOOR_ML = 0.3
_FLUID_SHADES = (0.05, 0.1, 0.3)
"""Fluid, nearly fluid and very dark, from 0 at the intensity of the ventricles to 1 at that of WM."""
_LARGEST_HOLE_ML = 0.5
"""A larger body of fluid is a ventricle or a sulcus. A smaller one may be the darkest part of a lesion."""
_SMALLEST_CORE_ML = 0.02
_REACH_MM = 6
_CAVITY_MM = 5
"""Nearly all under a Gaussian of this sigma must be dark. That needs a cavity about 2 cm wide."""


class Levels(NamedTuple):
    """The intensities of the pure tissues."""

    gm: float
    wm: float
    csf: float


@Caption("Lesion detection", "WM hypointensities and cavities", "lesion mask, corrected tissue maps")
def correct_tissues(corrected: Image, tissues: Image, warp: Warp) -> tuple[Image, Image]:
    """The tissue fractions with lesions as white matter and cavities as CSF, and the mask of the lesions."""
    data, (lesions, rims) = tissues.data.copy(), np.zeros((2, *corrected.grid.shape), bool)
    small = coarsen(corrected, 2)
    places = warp.to_native(_places(), small.grid, where=small.data > 0)
    deep, ventricle = places.data[0] > _WHITE_AT_CORE, places.data[1]
    pure = [corrected.data[::2, ::2, ::2][fraction[::2, ::2, ::2] > 0.9] for fraction in data[:2]]
    if all(values.size for values in pure) and deep.any() and (ventricle > 0.8).any():
        gm, wm = (float(np.median(values)) for values in pure)
        levels = Levels(gm, wm, csf=float(np.quantile(small.data[ventricle > 0.8], 0.25)))
        box = corrected.grid.box_around(small.grid.crop(bounding_box(small.with_data(deep), 4)).corners)
        part = corrected.crop(box)
        lesions[box], rims[box] = _lesions(part, regrid(places, part.grid), levels)
        cavities = _cavities(corrected, small, ventricle, levels)
        lesions &= ~cavities
        for tissue, found in ((1, lesions | rims), (2, cavities)):
            data.reshape(3, -1)[:, np.flatnonzero(found)] = np.eye(3)[:, [tissue]]
    return tissues.with_data(data), corrected.with_data(lesions)


def _lesions(brain: Image, places: Image, levels: Levels) -> tuple[np.ndarray, np.ndarray]:
    """Dark cores deep in the white matter, each grown to its edge; and the brighter rim around them."""

    def share_of(mask: np.ndarray, sigma_mm: float | np.ndarray) -> np.ndarray:
        return blur(brain.with_data(mask), sigma_mm).data

    white, ventricle, cortex, only_white = places.data
    values = blur(brain, 0.7).data
    shade = (values - levels.gm) / (levels.wm - levels.gm or 1e-6)
    shade -= _BRIGHTER_IF_DEEP * ((only_white - _CLEARLY_WHITE) / 0.1).clip(0, 1)
    dark = shade < _BRIGHTEST_EDGE
    noise = 1.48 * np.median(np.abs(brain.data - values)[white > _WHITE_AT_CORE][::5])
    fluid, nearly_fluid, very_dark = (
        values < levels.csf + max(2 * noise, share * (levels.wm - levels.csf)) for share in _FLUID_SHADES
    )
    cortex = share_of(dark * cortex, 2)

    core = (shade < _BRIGHTEST_CORE) & (white > _WHITE_AT_CORE)
    core &= (ventricle < 0.25) & (cortex < _CORTEX_AT_CORE)
    # A voxel that is part fluid and part white matter looks like a lesion.
    core &= share_of(nearly_fluid, np.maximum(1.2, 0.7 * brain.grid.spacing)) < 0.05
    core = _without_specks(core, _SMALLEST_CORE_ML, brain)

    allowed = (white > _WHITE_AT_EDGE) & (cortex < _CORTEX_AT_EDGE) & (brain.data > 0)
    allowed &= ~_without_specks(fluid, _LARGEST_HOLE_ML, brain)
    # A large core reaches further. What is very dark and not close to one is a horn of the ventricle.
    near = share_of(core, _REACH_MM) > np.where(very_dark, np.float32(0.06), np.float32(0.02))
    near |= share_of(core, 1.5) > 0.02
    pieces = cc3d.connected_components(near & dark & allowed, connectivity=6)
    core_ml, clear_core_ml = (
        np.bincount(pieces[found], minlength=pieces.max() + 1) * brain.grid.voxel_ml
        for found in (core, core & (only_white > _CLEARLY_WHITE))
    )
    joins_cortex = _share_of_border(pieces, dark & (cortex > _CORTEX_AT_CORE)) > _MOST_CORTEX_AROUND
    is_sulcus = joins_cortex & (core_ml < _LARGEST_FLOOR_ML)
    lesions = ((clear_core_ml > 0) & ~is_sulcus)[pieces] & (pieces > 0)
    return lesions, (share_of(lesions, 1) > 0.1) & ~dark & allowed


def _share_of_border(pieces: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """For each numbered piece, the share of the voxels next to it that lie in ``mask``."""
    at = np.argwhere(pieces)
    steps = np.concatenate([np.eye(3, dtype=int), -np.eye(3, dtype=int)])[:, None]
    beside = tuple((at + steps).clip(0, np.array(pieces.shape) - 1).T)
    owner, is_border = pieces[tuple(at.T)], pieces[beside] == 0
    inside, total = (np.bincount(owner, found.sum(1), 1) for found in (is_border & mask[beside], is_border))
    return inside / np.maximum(total, 1)


def _without_specks(mask: np.ndarray, least_ml: float, image: Image) -> np.ndarray:
    return cc3d.dust(mask, max(2, least_ml / image.grid.voxel_ml), connectivity=6, binary_image=True)


def _cavities(brain: Image, small: Image, ventricle: np.ndarray, levels: Levels) -> np.ndarray:
    """Wide dark spaces other than the ventricles. ``ventricle`` is on the grid of ``small``, at 2 mm."""
    darker_than = levels.gm - 0.25 * (levels.gm - levels.csf)
    dark = (small.data > 0) & (small.data < darker_than) & (ventricle < 0.05)
    core = blur(small.with_data(dark), _CAVITY_MM).data > 0.9
    if not core.any():
        return np.zeros(brain.grid.shape, bool)
    near = regrid(blur(small.with_data(core), _CAVITY_MM), brain.grid).data > 0.005
    return near & (brain.data > 0) & (brain.data < darker_than)


@constant
def _places() -> Image:
    """Soft masks at 2 mm: the cerebrum's WM with the ventricles, the ventricles, the cortex, and WM alone."""
    atlas = resample(template.load_atlas(), template.FIELD_GRID, mode="nearest")

    def among(*words: str, sigma_mm: float = 1.5) -> np.ndarray:
        return blur(atlas.with_data(np.isin(atlas.data, template.region_indices(*words))), sigma_mm).data

    priors = template.load_priors()
    only_white = blur(regrid(priors.with_data(priors.data[1]), atlas.grid), 1).data
    wall = (6 * among("Lateral Ventricle", sigma_mm=2)).clip(max=1)
    white = np.maximum(only_white, wall) * (1 - among(*_NUCLEI, *_BELOW_CEREBRUM)).clip(min=0)
    from_midline = np.abs(np.arange(atlas.grid.shape[0]) * 2 + atlas.affine[0, 3])[:, None, None]
    septum = np.broadcast_to(0.5 * (from_midline < 5), white.shape)
    cortex = among("") - among("Ventricle", *_NUCLEI, *_BELOW_CEREBRUM)
    return atlas.with_data(
        np.stack([white, np.maximum(among("Lateral Ventricle"), septum), cortex, only_white])
    )
