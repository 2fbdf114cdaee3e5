"""Intracranial volume: the brain mask, grown to the skull where the brain has drawn away from it.

The network's mask holds the CSF around the brain and usually ends at the dura. Where the layer of CSF is
thick all round, it stops short. So intensity is followed outwards along rays, to the foot of its fall into
the dark inner table of the skull. Whatever lies further in, brain or CSF, hardly moves that foot.
"""

import numpy as np

from adflow.anatomy.pose import white_level
from adflow.imaging import linear
from adflow.imaging.image import Image
from adflow.imaging.resample import blur, sample_at
from adflow.imaging.sampling import as_tensor
from adflow.imaging.threads import constant

_RAYS = 3000
_LOWEST = -0.3
"""The upward part of a ray's direction. Below this lies the skull's base, which has no plain inner table."""
_RAYS_A_PATCH, _PATCH_RADIANS = 3, 0.08
_STEP_MM = 0.5
_OFFSETS_MM = np.arange(-8, 14.1, _STEP_MM)
"""Along a ray, from the mask's surface."""
# These were chosen on the IXI heads and on atrophy planted in ten heads (docs/validation.md).
_TABLE_MM = (-1, 7)
_FOOT, _MARROW = 0.05, 0.07
"""Above the table's intensity, as shares of white matter's: the foot of the fall, and the rise beyond it."""
_DARKEST_SHARE = 0.3
"""Of the rays. Elsewhere marrow makes the skull as bright as CSF."""
_SURE_SHARE = 1 / 3
"""The mask grows only as far as two rays in three agree. Fewer may have met a vein."""
_USUAL_FOOT_MM = 0.5
"""Where the foot lies when the mask reaches the skull."""
_MOST_BARE = 0.1
"""The share of rays that may meet no scalp."""


def intracranial_volume(head: Image, brain: Image, affine: np.ndarray) -> float | None:
    """The volume in ml, or None if part of the skull was cut off or removed.

    ``head`` is without shading. ``brain`` is zero outside its mask, and ``affine`` fits the template to it.
    """
    mask = brain.with_data(brain.data > 0)
    upright, patches = _rays()
    directions = upright @ linear.nearest_rigid(affine)[:3, :3].T

    def along_rays(image: Image, distances: np.ndarray) -> np.ndarray:
        points = linear.center_of(affine) + directions[:, None] * distances[..., None]
        return sample_at(image, as_tensor(points.reshape(-1, 3).T)).numpy().reshape(len(directions), -1)

    radii = along_rays(blur(mask, 2), np.arange(0.5, 130)[None]).sum(1)
    profiles = patches @ along_rays(head, radii[:, None] + _OFFSETS_MM) / white_level(head, affine)
    if np.mean(profiles[:, _OFFSETS_MM > 2].max(1) < 0.05) > _MOST_BARE:
        return None
    # At the top and in the midline, the venous sinuses lie between the mask and the skull.
    x, _, z = upright[::_RAYS_A_PATCH].T
    is_side = (np.abs(x) > 0.3) & (z < 0.7)
    feet_mm, darkness = _inner_table(profiles[is_side])
    is_clear = darkness <= np.quantile(darkness, _DARKEST_SHARE)
    gap_mm = max(np.quantile(feet_mm[is_clear], _SURE_SHARE) - _USUAL_FOOT_MM, 0)
    radius = radii[::_RAYS_A_PATCH][is_side][is_clear].mean()
    return float(np.count_nonzero(mask.data) * mask.grid.voxel_ml * (1 + gap_mm / radius) ** 3)


def _inner_table(profiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each profile's fall into its first dark band ends, and that band's intensity."""
    near = np.flatnonzero((_TABLE_MM[0] <= _OFFSETS_MM) & (_TABLE_MM[1] >= _OFFSETS_MM))
    has_risen = profiles[:, near] > np.minimum.accumulate(profiles[:, near], 1) + _MARROW
    table = near[np.where(has_risen.cumsum(1) > 0, np.inf, profiles[:, near]).argmin(1)]
    ray, steps = np.arange(len(profiles)), np.arange(len(_OFFSETS_MM))
    foot = profiles[ray, table] + _FOOT
    last_above = np.where((profiles >= foot[:, None]) & (steps < table[:, None]), steps, 0).max(1)
    above, below = profiles[ray, last_above], profiles[ray, last_above + 1]
    share = ((above - foot) / (above - below).clip(min=1e-6)).clip(0, 1)
    return _OFFSETS_MM[last_above] + _STEP_MM * share, profiles[ray, table]


@constant
def _rays() -> tuple[np.ndarray, np.ndarray]:
    """Evenly spread directions to the vault, and the weights that average neighbours to lessen noise."""
    index = np.arange(_RAYS * (1 - _LOWEST) / 2) + 0.5
    z, azimuth = 1 - 2 * index / _RAYS, index * np.pi * (3 - np.sqrt(5))
    across = np.sqrt(1 - z**2)
    directions = np.stack([across * np.cos(azimuth), across * np.sin(azimuth), z], 1).astype(np.float32)
    weights = np.exp(((directions[::_RAYS_A_PATCH] @ directions.T - 1) / _PATCH_RADIANS**2).clip(min=-30))
    return directions, weights / weights.sum(1, keepdims=True)
