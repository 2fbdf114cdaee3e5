"""Whether the scan is T1-weighted, and how clearly it shows the tissues."""

import numpy as np

from adflow.anatomy.pose import has_signal
from adflow.anatomy.quality.evidence import VESSEL, Evidence, correlation, median, ratio, reference, robust_sd
from adflow.imaging.resample import blur, coarsen


def intensity_skew(scan: Evidence) -> float:
    """The 95th percentile's distance from the median, over the 5th's. It does not depend on the fit.

    In a T1w most of the brain is bright, and fluid is the dark exception. Fluid in a T2w, and the tracts in a
    map of diffusion anisotropy, are bright exceptions. Bias correction would hide that, so each raw voxel is
    only divided by the brighter of its surroundings.
    """
    if scan.stripped:  # The mask of a diffusion map may hold only its bright tracts.
        image, mask = scan.coarse_head, coarsen(has_signal(scan.head), 2).data
    else:
        image, mask = scan.coarse_raw, scan.coarse_mask.data
    raw, inside = image.data, blur(image.with_data(mask), 2).data > 0.8
    if not inside.any():
        return np.nan
    weights = raw * raw * raw * inside
    total, mass = blur(image.with_data(np.stack([raw * weights, weights])), 20).data[:, inside]
    dark, middle, bright = np.quantile(raw[inside] * mass / (total + 1e-9), [0.05, 0.5, 0.95])
    return ratio(bright - middle, middle - dark)


def t1_contrast(scan: Evidence) -> float:
    """Whether white matter is the brighter tissue, under the affine alone: a warp could force the match."""
    brain, priors = scan.aligned.brain, reference().tissues
    solid = (scan.aligned.tissues[:2].sum(0) > 0.95) & (brain < VESSEL * max(scan.levels.gm, scan.levels.wm))
    return correlation(brain[solid], (priors[1] - priors[0])[solid])


def gm_wm_ratio(scan: Evidence) -> float:
    return ratio(scan.levels.gm, scan.levels.wm)


def csf_gm_ratio(scan: Evidence) -> float:
    return ratio(scan.levels.csf, scan.levels.gm)


def wm_snr(scan: Evidence) -> float:
    return ratio(scan.levels.wm, _white_spread(scan))


def gm_wm_cnr(scan: Evidence) -> float:
    return ratio(scan.levels.wm - scan.levels.gm, _white_spread(scan))


def _white_spread(scan: Evidence) -> float:
    deep = scan.corrected.data[scan.deep_white][::3]
    return robust_sd(deep - median(deep))
