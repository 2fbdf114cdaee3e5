"""What the checks measure: a scan, an engine's estimates, and the views of them that several checks share."""

from dataclasses import dataclass
from functools import cached_property

import cc3d
import numpy as np
from nibabel.affines import apply_affine

from adflow.anatomy.lesions import Levels
from adflow.anatomy.quality.record import Detailed
from adflow.anatomy.shading import without_shading
from adflow.imaging import template
from adflow.imaging.image import Image
from adflow.imaging.resample import blur, coarsen, regrid, resample
from adflow.imaging.threads import constant
from adflow.imaging.transforms import Warp

VESSEL = 1.2
"""What is brighter than this many times white matter is a vessel, or fat."""
_LEAST_AIR_ML = 20
_EMPTY = 0.001
"""Of white matter's intensity: interpolation leaves traces as faint as this where there were zeros."""
_BRAIN, _MASK, _TISSUES, _RAW = 0, 1, slice(2, 5), 5
"""The channels of ``Evidence.coarse``."""


@dataclass(frozen=True, eq=False)
class Maps:
    """A brain on the template's 2 mm grid."""

    brain: np.ndarray
    mask: np.ndarray
    tissues: np.ndarray
    """GM, WM and CSF fractions."""
    raw: np.ndarray
    """The brain before bias correction, which can hide a wrong contrast or a large lesion."""

    @classmethod
    def of(cls, channels: Image) -> "Maps":
        data = channels.data
        return cls(data[_BRAIN], data[_MASK] > 0.5, data[_TISSUES], data[_RAW])

    def levels(self) -> Levels:
        """The intensities of GM, WM and CSF.

        They are read where the template expects each tissue: a segmentation would find contrast in any image.
        """
        return Levels(*(median(self.brain[prior > 0.9]) for prior in reference().tissues))

    def shades(self) -> np.ndarray:
        """Intensities as 0 for CSF, 1 for GM and 2 for WM, and up to 3 for what is brighter."""
        gm, wm, csf = self.levels()
        grey, white = (self.brain - csf) / max(gm - csf, 1e-6), (self.brain - gm) / max(wm - gm, 1e-6)
        return grey.clip(0, 1) + white.clip(0, 2)


@dataclass(frozen=True, eq=False)
class Evidence:
    """The same for every engine, so that all engines are held to one standard."""

    head: Image
    """The conformed scan."""
    stripped: bool
    corrected: Image
    """The bias-corrected brain, on a crop of the head's grid, and zero outside the mask."""
    tissues: Image
    """GM, WM and CSF fractions on the same grid."""
    warp: Warp

    @cached_property
    def raw(self) -> Image:
        """The head on the grid of ``corrected``."""
        return self.head.crop(self.head.grid.box_around(self.corrected.grid.corners))

    @cached_property
    def coarse(self) -> Image:
        """The channels of :class:`Maps`, in the scan's own space at 2 mm."""
        mask = self.corrected.with_data(self.corrected.data > 0)
        parts = self.corrected, mask, self.tissues, mask.with_data(self.raw.data * mask.data)
        brain, mask, tissues, raw = (coarsen(image, 2) for image in parts)
        return brain.with_data(np.stack([brain.data, mask.data, *tissues.data, raw.data]))

    @property
    def coarse_mask(self) -> Image:
        """The share of each voxel that lies in the mask."""
        return self.coarse.with_data(self.coarse.data[_MASK])

    @property
    def coarse_raw(self) -> Image:
        return self.coarse.with_data(self.coarse.data[_RAW])

    @cached_property
    def even_head(self) -> Image:
        """The head without the coil's shading."""
        return without_shading(self.head)

    @cached_property
    def raw_white(self) -> float:
        """The intensity of white matter in the head."""
        return median(self.raw.data[self.deep_white][::5])

    @cached_property
    def deep_white(self) -> np.ndarray:
        """A mask on the grid of ``corrected``."""
        return blur(self.tissues.with_data(self.tissues.data[1]), 2).data > 0.85

    @cached_property
    def noise(self) -> float:
        """The standard deviation of a voxel of ``corrected``, from differences within deep white matter.

        They are taken 2 mm apart, since interpolation makes neighbours alike.
        """
        values = self.corrected.data
        at = np.stack(np.unravel_index(np.flatnonzero(self.deep_white)[::3], values.shape), 1)
        steps = np.diag(np.maximum(np.rint(2 / self.corrected.grid.spacing), 1).astype(int))
        others = [values[tuple(np.minimum(at + step, np.array(values.shape) - 1).T)] for step in steps]
        return robust_sd(values[tuple(at.T)] - others) / 2**0.5

    @cached_property
    def aligned(self) -> Maps:
        """After the affine alone. A warp can make nearly anything look like the template."""
        return Maps.of(resample(self.coarse, template.FIELD_GRID, self.warp.affine, device=self.warp.device))

    @cached_property
    def warped(self) -> Maps:
        return Maps.of(self.warp.to_template(self.coarse, template.FIELD_GRID))

    @cached_property
    def coarse_head(self) -> Image:
        return coarsen(self.head, 2)

    @cached_property
    def jacobian(self) -> np.ndarray:
        return self.warp.jacobian().data

    @cached_property
    def levels(self) -> Levels:
        """The intensities of GM, WM and CSF in the corrected brain."""
        return self.warped.levels()

    @cached_property
    def shades(self) -> np.ndarray:
        return self.warped.shades()

    @cached_property
    def fluid(self) -> np.ndarray:
        """The share of fluid within a few mm of each voxel of the warped brain."""
        return smoothed(self.shades < 0.5, 3)

    @cached_property
    def air_percent(self) -> list[tuple[float, float]]:
        """By axis, the air's signal in line with the brain and beside the head. White matter is 100.

        Motion spreads signal along one axis (after Mortamet et al. 2009, Magn Reson Med 62:365).
        Air below the middle of the brain is left out: the eyes and the throat move in every scan.
        """
        head = self.coarse_head
        brain = regrid(self.coarse_mask, head.grid).data > 0.5
        solid = head.with_data((blur(head, 2).data > 0.3 * self.raw_white) | brain)
        air = (blur(solid, 4).data < 0.03) & (blur(solid, 10).data > 0.01)
        to_height = np.linalg.solve(self.warp.affine, head.affine)[2]
        indices = (*np.indices(air.shape, sparse=True), 1)
        air &= sum(step * index for step, index in zip(to_height, indices, strict=True)) > 0
        # Zeros are padding, or air that has been cleared. They say nothing of the noise.
        noisy_air = air & (head.data > _EMPTY * self.raw_white)
        least, found = _LEAST_AIR_ML / head.grid.voxel_ml, []
        for axis in range(3):
            in_line = head.data[air & brain.any(axis, keepdims=True)]
            beside = head.data[noisy_air & ~solid.data.any(axis, keepdims=True)]
            floor = median(beside) if beside.size > least / 4 else 0
            if in_line.size > least and (level := np.quantile(in_line, 0.3)) > 0:
                found.append((100 * ratio(level, self.raw_white), 100 * ratio(floor, self.raw_white)))
        return found


@constant
def reference() -> Maps:
    """The template."""
    brain, mask, priors = (
        regrid(image, template.FIELD_GRID).data
        for image in (template.load_brain(), template.load_mask(), template.load_priors())
    )
    return Maps(brain, mask > 0.5, priors, brain)


def regions(*words: str) -> np.ndarray:
    """The mask of the atlas's regions whose names hold any of these words, at 2 mm."""
    return np.isin(template.load_atlas().data[::2, ::2, ::2], template.region_indices(*words))


@constant
def deep_cerebrum() -> np.ndarray:
    """Where the lateral ventricles can grow: near them, and away from the brain's surface."""
    return (smoothed(regions("Lateral Ventricle"), 12) > 0.004) & (smoothed(reference().mask, 8) > 0.95)


def smoothed(data: np.ndarray, sigma_mm: float) -> np.ndarray:
    """Of a map on the template's 2 mm grid."""
    return blur(Image(data, template.FIELD_GRID.affine), sigma_mm).data


def largest_piece(found: np.ndarray, jacobian: np.ndarray) -> float:
    """The native volume in ml of the largest piece of a mask on the template's 2 mm grid, and its place."""
    if not found.any():
        return 0
    piece = cc3d.largest_k(found, 1, connectivity=6, binary_image=True) > 0
    middle = apply_affine(template.FIELD_GRID.affine, np.argwhere(piece).mean(0))
    return Detailed(jacobian[piece].sum() * template.FIELD_GRID.voxel_ml, f"look {place(middle)}")


def place(point: np.ndarray) -> str:
    """The atlas's nearest region, and the coordinates."""
    atlas = template.load_atlas()
    labels = atlas.data[::4, ::4, ::4]
    distances = np.linalg.norm(apply_affine(atlas.affine, 4 * np.argwhere(labels)) - point, axis=1)
    side, name = template.region_names()[labels[labels > 0][distances.argmin()]].lower().split(maxsplit=1)
    name = "cerebellum" if name.startswith(("cerebellum", "vermal")) else f"{side} {name} region"
    return f"near the {name}, at MNI {', '.join(str(round(mm)) for mm in point)}"


def median(values: np.ndarray) -> float:
    return float(np.median(values)) if values.size else np.nan


def robust_sd(deviations: np.ndarray) -> float:
    """The standard deviation of normal values, from their median absolute deviation."""
    return 1.4826 * median(np.abs(deviations))


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else np.nan


def overlap(first: np.ndarray, second: np.ndarray) -> float:
    """Dice's, of two masks."""
    return ratio(2 * (first & second).sum(), first.sum() + second.sum())


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if first.size and first.std() and second.std() else np.nan
