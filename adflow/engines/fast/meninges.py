"""Dimming the dura and the vessels that a mask holds, which look like cortex in a T1w."""

import numpy as np

from adflow.imaging.image import Image
from adflow.imaging.resample import blur

_SHELL_MM = 5


def without_meninges(brain: Image) -> Image:
    """The brain, with an outer shell in which intensity can only fall on the way out.

    Cortex is darker than the white matter under it, and stays as it is. What lies beyond a gap becomes as
    dark as the gap. This is a short greyscale reconstruction (Vincent 1993, IEEE Trans Image Process 2:176).
    """
    is_deep = blur(brain.with_data(brain.data > 0), _SHELL_MM).data > 0.84  # one sigma inside the edge
    reached, grown = brain.data * is_deep, np.empty_like(brain.data)
    steps = np.rint((_SHELL_MM + 1) / brain.grid.spacing)
    for step in range(int(steps.max())):
        for axis in np.flatnonzero(step < steps):
            source, target = np.moveaxis(reached, axis, 0), np.moveaxis(grown, axis, 0)
            target[0] = source[0]
            np.maximum(source[1:], source[:-1], out=target[1:])
            np.maximum(target[:-1], source[1:], out=target[:-1])
            np.minimum(grown, brain.data, out=reached)
    return brain.with_data(reached)
