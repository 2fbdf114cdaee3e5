"""The nonlinear registration of a brain to the template."""

import numpy as np

from adflow.anatomy.meninges import above_fluid, without_meninges
from adflow.captions import Caption
from adflow.imaging import greedy, template
from adflow.imaging.image import Image
from adflow.imaging.resample import regrid
from adflow.imaging.threads import constant
from adflow.imaging.transforms import Warp

_TEMPORAL_LOBES = greedy.Level(1, 10, sigma=1.6, noise_variance=2e-4)
_TEMPORAL_BOX = (slice(17, 64), slice(32, 66), slice(15, 50))
"""Both medial temporal lobes on the field's grid: x ±46, y −52 to 14, z −50 to 18 mm."""
_FADE_VOXELS = 3


@Caption("Nonlinear registration", "diffeomorphic, local cross-correlation", "warp to MNI space")
def fit_warp(brain: Image, affine: np.ndarray, device: str = "cpu") -> Warp:
    """Register a brain whose white matter is near 1, starting from a template-to-native affine."""
    brain = without_meninges(brain)
    field = greedy.coarse_to_fine(_targets(), brain, affine, device)
    field = _refine_temporal_lobes(brain, affine, field, device)
    return Warp.from_forward(affine, greedy.unfold(field, device), device)


def _refine_temporal_lobes(brain: Image, affine: np.ndarray, field: Image, device: str) -> Image:
    """A last level at full resolution where it matters most, faded into the field around it."""
    part = field.crop(_TEMPORAL_BOX)
    fixed = above_fluid(regrid(template.load_brain(), part.grid.with_spacing(_TEMPORAL_LOBES.spacing_mm)))
    # The template is an average, and matches best a scan that is a little blurred itself.
    moving = greedy.blurred_for(greedy.LEVELS[-1], brain)
    refined = regrid(greedy.descend(fixed, moving, affine, part, _TEMPORAL_LOBES, device), part.grid)
    x, y, z = (np.minimum(np.arange(n), np.arange(n)[::-1]).clip(max=_FADE_VOXELS) for n in part.grid.shape)
    data = field.data.copy()
    data[(..., *_TEMPORAL_BOX)] += (refined.data - part.data) * np.einsum("i,j,k", x, y, z) / _FADE_VOXELS**3
    return field.with_data(data)


@constant
def _targets() -> list[Image]:
    brain = above_fluid(template.load_brain())
    return [regrid(brain, template.FIELD_GRID.with_spacing(level.spacing_mm)) for level in greedy.LEVELS]
