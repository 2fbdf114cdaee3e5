"""Hiding from a registration what a mask holds besides the brain: dura, vessels and fluid."""

import numpy as np

from adflow.imaging.image import Image
from adflow.imaging.resample import blur, coarsen, regrid

_SHELL_MM = 5
_FLUID, _BRIGHTEST = 0.3, 1.3
"""The template's CSF, and the level at which vessels and fat are cut off, as multiples of white matter."""
_LEVELS = 255
"""Steps of intensity between those two. Bytes are compared four times as fast as floats."""


def without_meninges(brain: Image) -> Image:
    """:func:`above_fluid`, with an outer shell in which intensity can only fall on the way out.

    Cortex is darker than the white matter under it, and stays as it is. What lies beyond a gap becomes as
    dark as the gap. This is a short greyscale reconstruction (Vincent 1993, IEEE Trans Image Process 2:176).
    """
    inside = coarsen(brain.with_data(brain.data > 0), _SHELL_MM / 2)
    is_deep = regrid(blur(inside, _SHELL_MM), brain.grid).data > 0.84  # one sigma inside the edge
    shown = above_fluid(brain).data
    levels = (shown * _LEVELS).astype(np.uint8)
    reached, grown = levels * is_deep, np.empty_like(levels)
    steps = np.rint((_SHELL_MM + 1) / brain.grid.spacing)
    for step in range(int(steps.max())):
        for axis in np.flatnonzero(step < steps):
            source, target = np.moveaxis(reached, axis, 0), np.moveaxis(grown, axis, 0)
            target[0] = source[0]
            np.maximum(source[1:], source[:-1], out=target[1:])
            np.maximum(target[:-1], source[1:], out=target[:-1])
            np.minimum(grown, levels, out=reached)
    return brain.with_data(shown - (levels - reached) / np.float32(_LEVELS))


def above_fluid(brain: Image) -> Image:
    """A brain whose white matter is near 1, with its fluid as dark as the space around its mask.

    The template's mask ends at the cortex, and a scan's at the skull. If the two edges could be seen, a warp
    would match them, and stretch the template's cortex across the gap beside a shrunken lobe.
    """
    return brain.with_data(brain.data.clip(_FLUID, _BRIGHTEST) - np.float32(_FLUID))
