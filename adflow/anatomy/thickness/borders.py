"""Where each ray enters and leaves the cortex.

A border lies halfway between the intensities on its two sides, which are measured nearby, so neither contrast
nor shading moves it. The cortex is thin enough for each border's blur to reach its middle and its other
border. That is allowed for, by taking both as steps under a Gaussian.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from adflow.anatomy.thickness.rays import DENOISE_MM, OFFSETS_MM, START, STEP_MM, Rays

_REFINEMENTS = 2
_WHITE_MM = -1.4
"""Where white matter is read: clear of the border. In a thin blade it would be mixed with the far side."""
_BLUR_VOXELS = 0.6
"""The sigma of an edge that was imaged in voxels and then interpolated."""
_FURTHEST_INNER_MM = 1.3
_POSSIBLE_MM, _TYPICAL_MM = (0.5, 5.5), (1.2, 4.5)
"""Rays of another length have missed the cortex, and only the typical ones give its intensity."""
_FAR_BANK = 0.25
"""A rise of this share of the contrast of white and grey matter is the far bank of a sulcus, or the dura."""


@dataclass(frozen=True, eq=False)
class Borders:
    """In mm along each ray."""

    inner: np.ndarray
    outer: np.ndarray
    has_inner: np.ndarray

    def found(self, lengths_mm: tuple[float, float] = _POSSIBLE_MM) -> np.ndarray:
        length = self.outer - self.inner
        return self.has_inner & (length > lengths_mm[0]) & (length < lengths_mm[1])


def find_borders(rays: Rays) -> Borders:
    """Alternate between the borders and the cortex's intensity, which is read midway between them."""
    is_in_thick_white = rays.profiles[0] > rays.profiles[START - 2]
    white = rays.local_mean(rays.intensity(_WHITE_MM), is_in_thick_white)
    image_blur = _BLUR_VOXELS * rays.brain.grid.spacing.mean()
    borders = _borders(rays, white, rays.grey, overlap=0)
    for _ in range(_REFINEMENTS):
        is_typical, length = borders.found(_TYPICAL_MM), (borders.outer - borders.inner).clip(*_TYPICAL_MM)
        midway, spill = rays.intensity((borders.inner + borders.outer) / 2), ndtr(-length / 2 / image_blur)
        grey = rays.local_mean((midway - spill * (white + rays.fluid)) / (1 - 2 * spill), is_typical)
        overlap = rays.local_mean(ndtr(-length / np.hypot(image_blur, DENOISE_MM)), is_typical)
        borders = _borders(rays, white, grey, overlap)
    return borders


def _borders(rays: Rays, white: np.ndarray, grey: np.ndarray, overlap: np.ndarray | float) -> Borders:
    """``overlap`` is the share of one border's step that blur carries to the other."""
    profiles, ray = rays.profiles, np.arange(len(grey))
    halfway = (white + grey) / 2 - overlap * (grey - rays.fluid)
    is_past_peak = np.arange(len(profiles) - 1)[:, None] >= profiles[: START + 1].argmax(0)
    last_white = np.argmax((profiles[1:] < halfway) & is_past_peak, 0)
    before, after = profiles[last_white, ray], profiles[last_white + 1, ray]
    inner = OFFSETS_MM[last_white] + STEP_MM * ((before - halfway) / (before - after).clip(min=1e-6))
    has_inner = (before >= halfway) & (after < halfway) & (np.abs(inner) < _FURTHEST_INNER_MM)
    outer = _outer_border(rays, last_white, grey + 2 * overlap * (white - grey), _FAR_BANK * (white - grey))
    return Borders(inner * has_inner, outer, has_inner)


def _outer_border(rays: Rays, last_white: np.ndarray, grey: np.ndarray, rise: np.ndarray) -> np.ndarray:
    """Where intensity falls halfway to that of CSF.

    A narrow sulcus never gets so dark. There the border is the darkest point, less the width of the CSF
    that the darkening on the way to it amounts to.
    """
    fluid = (grey - rays.profiles) / (grey - rays.fluid).clip(min=1e-6)
    darkest, halfway = np.full((2, len(grey)), np.inf, np.float32)
    fluid_mm, in_sulcus = np.zeros((2, len(grey)), np.float32)
    is_on_near_bank = np.ones(len(grey), bool)
    for step in range(START, len(OFFSETS_MM)):
        values, before, here = rays.profiles[step], fluid[step - 1], fluid[step]
        counts = is_on_near_bank & (step > last_white)
        fluid_mm += counts * (before.clip(0, 1) + here.clip(0, 1)) * (STEP_MM / 2)
        is_darker = counts & (values < darkest)
        darkest = np.where(is_darker, values, darkest)
        in_sulcus = np.where(is_darker, OFFSETS_MM[step] - fluid_mm, in_sulcus)
        passes = counts & (here > 0.5) & np.isinf(halfway)
        overshoot = (here[passes] - 0.5) / (here[passes] - before[passes]).clip(min=1e-6)
        halfway[passes] = OFFSETS_MM[step] - STEP_MM * overshoot.clip(max=1)
        is_on_near_bank &= ~(counts & (values > darkest + rise))
    return np.minimum(in_sulcus, halfway)
