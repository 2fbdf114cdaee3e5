"""Faults of the acquisition: saturation, noise and motion."""

import numpy as np
from scipy import fft

from adflow.anatomy.quality.evidence import VESSEL, Evidence, Maps, correlation, ratio
from adflow.data.regions import is_too_coarse_for_thickness
from adflow.imaging.resample import blur
from adflow.imaging.sharpness import sharpness

_COARSE, _FINE = 0.08, 0.18
"""The upper ends of two bands of detail, in cycles a mm."""
_NOISE_FLOORS = 1.5
"""Parallel imaging makes noise uneven, so a ghost counts only above this many times the other air."""
_FAINTEST_AIR = 1.0
"""In percent of white matter. Ghosts that are fainter than this changed no volume."""


def saturated_percent(scan: Evidence) -> float:
    """The share of the brain within 1% of the head's brightest value. Vessels may be cut off without harm.

    White matter that another program has made even is not saturated, as fat is still brighter.
    """
    inside = scan.corrected.data > 0
    raw, corrected = scan.raw.data[inside][::3], scan.corrected.data[inside][::3]
    is_tissue = corrected < VESSEL * np.quantile(corrected, 0.9)
    ceiling = max(np.quantile(values, 0.999) for values in (raw, scan.head.data[::3, ::3, ::3]))
    return 100 * np.mean((raw >= 0.99 * ceiling) & is_tissue)


def noise_percent(scan: Evidence) -> float:
    """The same noise harms large voxels more, as fewer of them are averaged."""
    gm, wm, _ = scan.levels
    return 100 * ratio(scan.noise, abs(wm - gm)) * scan.corrected.grid.spacing.prod() ** (1 / 6)


def edge_coherence(scan: Evidence) -> float:
    """Whether fine detail lies where coarse detail says it should, along the worst axis. It needs no air.

    White matter is a plateau. A low-pass filter overshoots it beside every edge, and in a still head the
    finer detail cancels the overshoot. In a head that moved between the two parts of k-space, it does not.
    """
    _, wm, csf = scan.levels
    brain, mask = Maps.of(scan.coarse).brain, scan.coarse_mask.data
    vessels = brain > 1.3 * wm
    values = np.where(vessels, 0.3, (brain - csf * mask) / max(wm - csf, 1e-6))
    near_mask, near_vessels = blur(scan.coarse.with_data(np.stack([mask, vessels])), 3).data
    inside, found = (near_mask > 0.95) & (near_vessels < 0.01), []
    averaged = scan.coarse.grid.voxel_ml / scan.corrected.grid.voxel_ml
    noise_variance = ratio(scan.noise, wm - csf) ** 2 / averaged
    for axis, spacing in enumerate(scan.coarse.grid.spacing):
        lines, counts = (np.moveaxis(data, axis, -1)[inside.any(axis)][::2] for data in (values, inside))
        frequency = np.arange(values.shape[axis]) / (2 * values.shape[axis] * spacing)
        coarse, fine = frequency < _COARSE, (frequency >= _COARSE) & (frequency < _FINE)
        overshoot = np.maximum(_filtered(lines, coarse), 0.97)
        detail = _filtered(lines, fine)[counts]
        # Noise would lower the correlation too (Spearman's attenuation), and has its own check.
        noise_share = min(ratio(noise_variance * fine.mean(), detail.var()), 0.5)
        found.append(-correlation(detail, _filtered(overshoot, fine)[counts]) / np.sqrt(1 - noise_share))
    return np.min(found)


def _filtered(lines: np.ndarray, band: np.ndarray) -> np.ndarray:
    return fft.idct(fft.dct(lines) * band)


def ghost_percent(scan: Evidence) -> float:
    """Signal that motion has spread into the air, as a share of white matter's."""
    ghosts = [max(in_line - _NOISE_FLOORS * beside, 0) for in_line, beside in scan.air_percent]
    return max(ghosts, default=np.nan)


def ghost_ratio(scan: Evidence) -> float:
    """Slight motion also brightens the air beside the head, so little is left after subtracting that."""
    ratios = [in_line / max(beside, _FAINTEST_AIR) for in_line, beside in scan.air_percent]
    return max(ratios, default=np.nan)


def fine_detail(scan: Evidence) -> float:
    """The sharpness of the brain's middle. It matters for thickness, so coarse scans have none."""
    if is_too_coarse_for_thickness(scan.head.grid.spacing.max()):
        return np.nan
    middle = scan.corrected.crop(tuple(slice(n // 4, 3 * n // 4) for n in scan.corrected.grid.shape))
    inside = blur(middle.with_data(middle.data > 0), 2).data > 0.98
    return sharpness(middle.data, inside, middle.grid.spacing) if inside.any() else np.nan
