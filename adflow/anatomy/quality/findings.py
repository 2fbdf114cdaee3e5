"""Large lesions, which make volumes and maps mislead. These are prompts to look, and no diagnosis.

Atrophy widens the sulci and ventricles on both sides. A lesion is thick, and unlike the other side.
"""

import cc3d
import numpy as np
from nibabel.affines import apply_affine

from adflow.anatomy.pose import white_level
from adflow.anatomy.quality.evidence import (
    Evidence,
    Maps,
    deep_cerebrum,
    largest_piece,
    place,
    reference,
    smoothed,
)
from adflow.anatomy.quality.record import Detailed
from adflow.anatomy.shading import without_shading
from adflow.imaging import template
from adflow.imaging.image import Image
from adflow.imaging.resample import sample_at
from adflow.imaging.sampling import as_tensor
from adflow.imaging.threads import constant

_CENTER = np.array([0, -18, 14])
"""Of the template's cerebrum."""
_RADII_MM = np.arange(35, 125, 1.5)
_PATCH = np.radians(14)
"""About 2 cm of the brain's surface."""


def ventricle_percent(scan: Evidence) -> float:
    """Thick fluid deep in the cerebrum, on the side that has less. The warp cannot follow huge ventricles."""
    raw, mask = without_shading(Image(scan.aligned.raw, template.FIELD_GRID.affine)).data, scan.aligned.mask
    fluid = (smoothed(raw < 0.55 * np.quantile(raw[mask], 0.8), 3) > 0.5) & deep_cerebrum() & mask
    middle = len(fluid) // 2
    return 200 * min(fluid[:middle].sum(), fluid[middle + 1 :].sum()) / mask.sum()


def cavity_ml(scan: Evidence) -> float:
    """The largest thick body of fluid where the template has tissue."""
    fluid, is_tissue = scan.fluid, reference().tissues[:2].sum(0) > 0.5
    return largest_piece((fluid > 0.75) & is_tissue & ((fluid[::-1] < 0.4) | ~deep_cerebrum()), scan.jacobian)


def mass_ml(scan: Evidence) -> float:
    """The largest body of tissue that is brighter or darker than both the template and the other side."""
    shades = scan.shades
    own, expected = smoothed(shades, 3), _expected_shades()
    brighter, darker = own - np.maximum(expected, own[::-1]), np.minimum(expected, own[::-1]) - own
    solid = smoothed(shades > 0.35, 3) > 0.85
    return largest_piece((np.maximum(brighter, darker) > 0.4) & solid & reference().mask, scan.jacobian)


def surface_gap_mm(scan: Evidence) -> float:
    """How much deeper under the skin white matter begins than on the other side, along rays from the centre.

    A subdural collection presses the brain from the skull, whatever its signal and whether or not the mask
    holds it. In a stripped scan the edge of the signal stands for the skin.
    """
    rays, weights = _rays()
    points = apply_affine(scan.warp.affine, _CENTER + rays[..., None, :] * _RADII_MM[:, None])
    world = as_tensor(points.reshape(-1, 3).T)
    head = sample_at(scan.even_head, world, padding="border").numpy().reshape(points.shape[:-1])
    white = sample_at(_joined_white(scan), world).numpy().reshape(points.shape[:-1]) > 0.5
    skin = _outermost(head > 0.4 * white_level(scan.even_head, scan.warp.affine))
    brain = _outermost(white & np.roll(white, 1, -1) & np.roll(white, 2, -1))  # a speck does not count
    in_view = (skin < _RADII_MM[-1]).all(0)
    # The crowns of the gyri count most, since sulci differ between the sides.
    crowns = np.exp(-(skin - brain) / 4) * in_view
    depth = -4 * np.log((crowns @ weights + 1e-9) / (in_view @ weights + 1e-9))
    wider = (depth - depth[::-1]) * (in_view @ weights > 0.5) * np.cbrt(np.linalg.det(scan.warp.affine))
    side, ray = np.unravel_index(wider.argmax(), wider.shape)
    return Detailed(wider.max(), f"look under the skull {place(_CENTER + 70 * rays[side, ray])}")


def _joined_white(scan: Evidence) -> Image:
    """The brain's own white matter. Blood can be as bright, but the cortex lies between them."""
    gm, wm, _ = scan.levels
    maps = Maps.of(scan.coarse)
    white = (maps.tissues[1] > 0.5) & (maps.brain > (gm + wm) / 2)
    return scan.coarse.with_data(cc3d.largest_k(white, 1, connectivity=6, binary_image=True) > 0)


def _outermost(found: np.ndarray) -> np.ndarray:
    return np.where(found, _RADII_MM, _RADII_MM[0]).max(-1)


@constant
def _rays() -> tuple[np.ndarray, np.ndarray]:
    """Directions over the right convexity and their mirror images, and weights that average neighbours.

    They keep away from the midline, where veins widen the gap on one side in healthy heads.
    """
    turn = np.arange(3000)
    z = 1 - (2 * turn + 1) / len(turn)
    around = np.sqrt(1 - z**2) * np.exp(1j * np.pi * (3 - 5**0.5) * turn)  # a Fibonacci sphere
    right = np.stack([around.real, around.imag, z], 1)[(around.real > 0.35) & (z > 0.05)]
    weights = np.exp((right @ right.T - 1) / _PATCH**2)
    return np.stack([right, right * [-1, 1, 1]]), weights / weights.sum(0)


@constant
def _expected_shades() -> np.ndarray:
    return smoothed(reference().shades(), 3)
