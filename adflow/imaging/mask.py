"""The brain mask."""

import cc3d
import fill_voids
import numpy as np

from adflow.errors import ScanError
from adflow.imaging import deepbet, template
from adflow.imaging.grid import Grid
from adflow.imaging.image import Image, bounding_box
from adflow.imaging.pose import Pose, has_signal
from adflow.imaging.resample import regrid, resample

_CLOSE_UP = Grid.upright((160, 160, 160), (-87, -125, -87.5), np.array([174, 216, 185]) / 159)
"""The template's brain with a tenth to spare on each side. deepbet's own 256³ costs four times as much."""
_REACH_MM = 12
"""What lies further than this outside the fitted template's brain is not brain."""
_MARGIN_MM = 8


def extract_brain(head: Image, pose: Pose, device: str = "cpu") -> Image:
    """The head cropped to its brain: at least 1 inside the mask, which has no holes, and 0 outside."""
    mask = has_signal(head) if pose.stripped else _network_mask(head, pose.matrix, device)
    if not mask.data.any():
        raise ScanError("no brain was found in it")
    mask = mask.crop(bounding_box(mask, _MARGIN_MM))
    solid = fill_voids.fill(cc3d.largest_k(np.ascontiguousarray(mask.data), 1, binary_image=True) > 0)
    inside = head.crop(head.grid.box_around(mask.grid.corners))
    return inside.with_data(np.maximum(inside.data, 1) * solid)


def _network_mask(head: Image, template_to_native: np.ndarray, device: str) -> Image:
    """The network sees the head upright and at one size, so the mask does not depend on how it lay."""
    upright = resample(head, _CLOSE_UP, template_to_native)
    probability = deepbet.brain_probability(deepbet.CLOSE_UP, upright.data, device)
    distance = template.distance_from_brain()
    probability = probability * (regrid(distance, _CLOSE_UP).data < _REACH_MM)
    placed = Image(probability, template_to_native @ _CLOSE_UP.affine)
    native = resample(placed, head.grid.crop(head.grid.box_around(placed.grid.corners)))
    return native.with_data(native.data > 0.5)
