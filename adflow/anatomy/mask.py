"""The brain mask."""

import cc3d
import fill_voids
import numpy as np
from nibabel.affines import apply_affine

from adflow.anatomy import deepbet
from adflow.anatomy.pose import Pose, has_signal, white_level
from adflow.anatomy.shading import without_shading
from adflow.errors import ScanError
from adflow.imaging import linear, template
from adflow.imaging.grid import Grid
from adflow.imaging.image import Image, bounding_box
from adflow.imaging.resample import regrid, resample
from adflow.imaging.threads import constant

_CLOSE_UP = Grid.upright((256, 256, 256), (-87, -125, -87.5), np.array([174, 216, 185]) / 255)
"""The template's brain with a tenth to spare on each side, at the size that the network was trained on.
With fewer voxels it cuts into the temporal lobes."""
_VIEW_SIZE = 0.975
"""The pose follows the skull, which leaves the brain less room than the template's. In a view that is too
wide, the network fills its usual share with the neck."""
_WHITE = 800
"""White matter is shown this bright, however bright the fat is."""
_REACH_MM = 12
"""What lies further than this outside the fitted template's brain is not brain."""
_MOST_SPILL_ML = 12
"""Sound masks of 87 heads gave at most 5 ml, and two that held scalp 30."""
_MARGIN_MM = 8


def extract_brain(head: Image, pose: Pose, device: str = "cpu") -> Image:
    """The head cropped to its brain: at least 1 inside the mask, which has no holes, and 0 outside."""
    mask = has_signal(head) if pose.stripped and not pose.loose else _network_mask(head, pose, device)
    if not mask.data.any():
        raise ScanError("no brain was found in it")
    mask = mask.crop(bounding_box(mask, _MARGIN_MM))
    solid = fill_voids.fill(cc3d.largest_k(np.ascontiguousarray(mask.data), 1, binary_image=True) > 0)
    inside = head.crop(head.grid.box_around(mask.grid.corners))
    return inside.with_data(np.maximum(inside.data, 1) * solid)


def _network_mask(head: Image, pose: Pose, device: str) -> Image:
    """The network sees the head upright, at one size and evenly lit, however it lay in whichever coil."""
    view = pose.matrix @ linear.resized(_VIEW_SIZE)
    even = without_shading(head.crop(head.grid.box_around(apply_affine(view, _CLOSE_UP.corners))))
    even.data[:] *= _WHITE / white_level(even, pose.matrix)
    upright = resample(even, _CLOSE_UP, view, device=device).data
    probability = deepbet.brain_probability(deepbet.CLOSE_UP, upright, device)
    near = _near_brain()
    if pose.loose or _spill_ml(probability, near) > _MOST_SPILL_ML:
        # Its errors differ between left and right, so only what it also finds in the mirror image is kept.
        mirrored = deepbet.brain_probability(deepbet.CLOSE_UP, upright[::-1], device)
        probability = np.minimum(probability, mirrored[::-1])
    probability *= near
    placed = Image(probability, view @ _CLOSE_UP.affine)
    if not (likely := placed.with_data(placed.data > 0.5)).data.any():
        return likely
    part = head.crop(head.grid.box_around(placed.crop(bounding_box(likely, _MARGIN_MM + 2)).grid.corners))
    mask = resample(placed, part.grid, device=device).data > 0.5
    return part.with_data(mask & has_signal(part).data if pose.loose else mask)


@constant
def _near_brain() -> np.ndarray:
    return regrid(template.distance_from_brain(), _CLOSE_UP).data < _REACH_MM


def _spill_ml(probability: np.ndarray, near: np.ndarray) -> float:
    """How much of the network's mask lies far outside the template's brain, in skull and scalp."""
    brain = cc3d.largest_k(probability[::2, ::2, ::2] > 0.5, 1, binary_image=True) > 0
    return 8 * _CLOSE_UP.voxel_ml * np.count_nonzero(brain & ~near[::2, ::2, ::2])
