"""Tissue fractions by linear unmixing between local tissue intensities (after Tohka et al. 2004).

A voxel is taken to hold CSF and GM, or GM and WM; where the atlas rules GM out, as at the walls of the
ventricles, it holds CSF and WM. Intensities are in units of white matter.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from adflow.captions import Caption
from adflow.engines.fast.bias import correct_bias, on_sample_grid
from adflow.imaging import template
from adflow.imaging.grid import Grid
from adflow.imaging.image import Image
from adflow.imaging.resample import regrid_tensor, sample_at
from adflow.imaging.sampling import Voxels, as_tensor, quantile, smooth
from adflow.imaging.threads import each, together
from adflow.imaging.transforms import Warp

_LOCAL_MM = 8
_SLAB = 8
# These were chosen against a simulated head's true fractions and manual labels (docs/validation.md).
_PURE_GREY = 0.16
"""Most voxels called GM hold some CSF, so pure GM lies this share of the way from their mean to WM."""
_GREY_EDGE = 0.6
"""Where between CSF and pure GM a voxel counts as half of each."""
_DARKEST_GREY = 0.5
"""How far the mean of GM may lie below its upper quartile, as a share of the way from that to WM.
Sharp 1 mm scans gave about 0.4, and blurred 2 mm scans up to 0.9."""
_PRIOR_WEIGHT = 0.1
_NEIGHBOUR_WEIGHT = 0.4
_SURFACE_WEIGHT = 1.5
"""How strongly the brain's surface, which cortex covers, counts against WM."""


@dataclass(frozen=True)
class _Expectation:
    """What the warped template says of each voxel."""

    gm: Tensor
    wm: Tensor
    csf: Tensor
    intensity: Tensor
    grey_allowed: Tensor
    nuclei: Tensor
    interior: Tensor


@Caption("Bias correction and segmentation", "partial-volume model", "GM, WM and CSF fractions")
def segment(brain: Image, warp: Warp) -> tuple[Image, Image]:
    """The bias-corrected brain, and its GM, WM and CSF fractions, which sum to 1 inside the mask."""
    inside, device = brain.data > 0, warp.device
    expected = _expect(warp, brain.grid, Voxels(inside, device))
    priors = [
        on_sample_grid(brain.with_data(p.cpu().numpy())) for p in (expected.gm, expected.wm, expected.csf)
    ]
    corrected = correct_bias(brain, priors[0].with_data(np.stack([prior.data for prior in priors])))
    mask = as_tensor(inside, device)
    values = _denoise(as_tensor(corrected.data, device), mask, expected)
    gm, wm = _unmix(values, mask, expected, brain.grid)
    return corrected, brain.with_data(torch.stack([gm, wm, (mask - gm - wm).clamp_(min=0)]).cpu().numpy())


def _expect(warp: Warp, grid: Grid, voxels: Voxels) -> _Expectation:
    points = warp.template_points(grid, voxels)
    maps = (template.load_priors(), template.load_brain(), template.load_anatomy())
    priors, intensity, anatomy = each(lambda image: voxels.put(sample_at(image, points)), maps)
    return _Expectation(*(*priors, intensity, *anatomy))


def _unmix(values: Tensor, mask: Tensor, expected: _Expectation, grid: Grid) -> tuple[Tensor, Tensor]:
    """The fractions of GM and WM."""
    grey, white, csf = _tissue_levels(values, expected, grid)
    values = values.lerp(_mean_inside(values, mask, 1 / grid.spacing), _NEIGHBOUR_WEIGHT)
    beyond_surface = (values < (grey + csf) / 2) * (1 - expected.interior * (1 - expected.grey_allowed))
    exposure = smooth(beyond_surface, 2 / grid.spacing)
    gm, wm = torch.empty_like(values), torch.empty_like(values)

    def fill(slab: slice) -> None:
        """A slab stays in the cache through all the arithmetic."""
        here = _Expectation(**{name: volume[slab] for name, volume in vars(expected).items()})
        gm[slab], wm[slab] = _fractions(values[slab], grey[slab], white[slab], csf, exposure[slab], here)

    each(fill, (slice(first, first + _SLAB) for first in range(0, len(values), _SLAB)))
    return gm.mul_(mask), wm.mul_(mask)


def _fractions(
    values: Tensor, grey: Tensor, white: Tensor, csf: Tensor, exposure: Tensor, expected: _Expectation
) -> tuple[Tensor, Tensor]:
    """GM and WM in each voxel, from the tissues' intensities there and how near the surface it lies."""
    grey = grey.lerp(white, _PURE_GREY)
    whiteness = (
        _share(values, grey, white)
        + _PRIOR_WEIGHT * (expected.wm - expected.gm)
        - expected.nuclei
        - _SURFACE_WEIGHT * exposure * expected.grey_allowed
    ).clamp_(0, 1)
    solid = _share(values, grey.lerp(csf, 2 - 2 * _GREY_EDGE), grey).clamp_(0, 1)
    # Even the crown of a gyrus is under two thirds exposed. What is more so is dura or a vessel.
    solid *= ((0.8 - exposure) / 0.15).clamp_(0, 1)
    can_be_grey = (expected.grey_allowed * 20).clamp_(max=1)
    white_or_csf = _share(values, csf, white).clamp_(0, 1).mul_(expected.interior)
    return solid * (1 - whiteness) * can_be_grey, white_or_csf.lerp_(solid * whiteness, can_be_grey)


def _mean_inside(values: Tensor, mask: Tensor, sigma: float | np.ndarray) -> Tensor:
    """The local mean of values that are zero outside the mask."""
    total, weight = each(partial(smooth, sigma=sigma), (values, mask))
    return total.div_(weight.clamp_(min=1e-3))


def _share(values: Tensor, dark: Tensor, bright: Tensor) -> Tensor:
    """How far each value lies from ``dark`` to ``bright``."""
    return (values - dark) / (bright - dark).clamp_(min=0.02)


def _denoise(values: Tensor, mask: Tensor, expected: _Expectation) -> Tensor:
    """A local Wiener filter on the difference from the template, which is trusted as far as noise demands."""
    difference = (values - expected.intensity) * mask
    detail = difference.sub_(_mean_inside(difference, mask, 0.7)).mul_(mask)
    variance = _mean_inside(detail**2, mask, 1.5)
    white = expected.wm > 0.95
    noise = quantile(variance[white], 0.3) if white.any() else 0
    return values - detail * (0.8 * (noise / variance.clamp_(min=1e-8)).clamp_(max=1))


def _tissue_levels(values: Tensor, expected: _Expectation, grid: Grid) -> tuple[Tensor, Tensor, Tensor]:
    """The intensities of GM and WM around each voxel, from their thickest parts, and that of CSF."""
    grey, white, csf = together(
        partial(_typical, values, expected.gm > 0.8, 0.5),
        partial(_typical, values, expected.wm > 0.8, 0.5),
        partial(_typical, values, expected.csf > 0.8, 0.25),
    )
    cortex = (1 - 2 * expected.nuclei).clamp_(min=0).mul_(expected.gm)
    for _ in range(2):
        is_white = values > (grey + white) / 2
        is_grey = (values > (grey + csf) / 2) & ~is_white
        grey, white = together(
            partial(_local_level, values, is_grey, cortex, grid),
            partial(_local_level, values, is_white, expected.wm, grid),
        )
    # Blur mixes thin cortex with CSF, which draws its mean down. The upper quartile hardly moves.
    inside = expected.intensity[::2, ::2, ::2] > 0
    mean_grey, mean_white = (level[::2, ::2, ::2][inside].mean() for level in (grey, white))
    upper = _typical(values, expected.gm > 0.8, 0.75)
    darkest = upper - _DARKEST_GREY * (mean_white - upper)
    return grey + (darkest - mean_grey).nan_to_num().clamp(min=0), white, csf


def _typical(values: Tensor, where: Tensor, share: float) -> Tensor:
    chosen = values.flatten()[::3][where.flatten()[::3]]
    return quantile(chosen, share) if len(chosen) else values.new_tensor(0.0)


def _local_level(values: Tensor, tissue: Tensor, prior: Tensor, grid: Grid) -> Tensor:
    label, coarse = tissue.float(), grid.with_spacing(4)
    weights = smooth(label, 1 / grid.spacing).square_().square_().mul_(label).mul_(prior)
    mass = regrid_tensor(weights, grid, coarse)
    total = regrid_tensor(weights.mul_(values), grid, coarse)
    local_total, local_mass = smooth(torch.stack([total, mass]), _LOCAL_MM / coarse.spacing)
    level = (local_total + 0.01 * total.sum() / (mass.sum() + 1e-9)) / (local_mass + 0.01)
    return regrid_tensor(level, coarse, grid)
