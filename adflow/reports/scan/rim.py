"""Slices of the raw head that reach a little beyond the mask, so that brain which it cut away can be seen.

They end a few mm from the brain, and have no rim at all near the eyes and nose.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import PIL.Image
from scipy import ndimage

from adflow.bids import names
from adflow.files import digest
from adflow.imaging import template
from adflow.imaging.image import Image
from adflow.reports.slices import WHOLE_BRAIN, Plane, Volume, white_of

if TYPE_CHECKING:  # The group level needs no PyTorch, which takes a second to load.
    from adflow.imaging.transforms import Warp

Slices = Mapping[Plane, np.ndarray]
"""Values from 0 for black to 1 for white."""

RIM_MM = 8
TEMPORAL = tuple(Plane(1, y, (0, 0, -31), (118, 66)) for y in (14, 4, -4, -12, -20, -28))
"""From the temporal poles to the body of the hippocampus."""
ALONG_TEMPORAL = tuple(Plane(0, x, (0, -16, -31), (118, 66)) for x in (-26, 26))
THROUGH_POLES = Plane(2, -34, (0, 0, 0), (118, 66))
PLANES = (*WHOLE_BRAIN, *TEMPORAL, *ALONG_TEMPORAL, THROUGH_POLES)

_FACE_BEFORE_Y, _FACE_BELOW_Z = 32, 0
"""In the template the temporal poles end at y = 26, and the eyes lie before y = 42 and below z = -20."""
_FURTHEST_MM = 12
"""From the template's brain. Where a mask spills further than this, it gets no rim."""
_SHADING_SIGMA_MM = 6
_LAYOUT = digest(PLANES)[:16].encode()
"""Kept in the picture's comment, so that one of other planes is not misread."""


def rim_picture(head: Image, corrected: Image, normalization: "Warp", folder: Path) -> list[Path]:
    """Write all the slices as one picture, from top to bottom."""
    raw, brain = (Volume.of(image, normalization.affine) for image in (head, corrected))
    width = max(plane.size[0] for plane in PLANES)
    rows = [np.pad(cut, ((0, 0), (0, width - cut.shape[1]))) for cut in cut_with_rim(raw, brain).values()]
    picture = PIL.Image.fromarray(np.rint(255 * np.vstack(rows)).astype(np.uint8))
    picture.save(folder / names.RIM_SLICES, quality=92, comment=_LAYOUT)
    return [folder / names.RIM_SLICES]


def read_rim_picture(file: Path) -> Slices | None:
    """None if the file is missing or damaged, or shows other planes."""
    try:
        with PIL.Image.open(file) as picture:
            values, layout = np.asarray(picture, np.float32) / 255, picture.info.get("comment")
    except OSError:
        return None
    if layout != _LAYOUT:
        return None
    rows = np.split(values, np.cumsum([plane.size[1] for plane in PLANES])[:-1])
    return {plane: row[:, : plane.size[0]] for plane, row in zip(PLANES, rows, strict=True)}


def cut_with_rim(head: Volume, brain: Volume) -> Slices:
    """``brain`` is bias-corrected, and 0 outside the mask."""
    inside = {plane: brain.cut(plane, order=0) for plane in PLANES}
    white, slices = white_of(list(inside.values())), {}
    for plane, corrected in inside.items():
        mask, raw = corrected > 0, head.cut(plane)
        shown = mask | _rim(plane, mask)
        slices[plane] = (shown * raw * _shading_correction(raw * mask, corrected) / white).clip(0, 1)
    return slices


def _rim(plane: Plane, mask: np.ndarray) -> np.ndarray:
    """The template's brain counts too, or a part that the mask lacks altogether would stay hidden."""
    expected, allowed = _limits(plane)
    return allowed & (ndimage.distance_transform_edt(~(mask | expected)) <= RIM_MM)


@cache
def _limits(plane: Plane) -> tuple[np.ndarray, np.ndarray]:
    """Where the template has brain, and where a rim may lie."""
    distances = template.distance_from_brain()
    # Counted inwards, so that what lies beyond the template's grid is far away.
    room = Volume(_FURTHEST_MM - distances.data, 1, distances.affine).cut(plane)
    _, y, z = np.moveaxis(plane.points(), 2, 0)
    is_face = (y > _FACE_BEFORE_Y) & (z < _FACE_BELOW_Z)
    return room > _FURTHEST_MM - 0.5, (room > 0) & ~is_face


def _shading_correction(raw: np.ndarray, corrected: np.ndarray) -> np.ndarray:
    """The bias correction, continued beyond the mask, so that brain looks the same on both sides of it."""
    after, before = (ndimage.gaussian_filter(values, _SHADING_SIGMA_MM) for values in (corrected, raw))
    # Far from the mask, the slice's mean correction takes over.
    return (after + 1e-3 * corrected.mean() + 1e-9) / (before + 1e-3 * raw.mean() + 1e-9)
