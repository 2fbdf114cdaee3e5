"""A rough correction for a coil's shading, which needs no mask and no template.

Under an array coil the scalp can be ten times as bright as the centre of the brain. Finding the head and its
mask must not depend on that. The result also evens out anatomy, so no tissue is measured on it.
"""

import numpy as np

from adflow.imaging.image import Image
from adflow.imaging.resample import blur, coarsen, regrid

_WIDTH_MM = 25
_ROUNDS = 3
_TISSUE_SHARES = (0.15, 0.5)
"""Of typical tissue's intensity: what is darker is air, bone or fluid, and what is brighter counts fully."""


def without_shading(head: Image) -> Image:
    """The image divided by the local geometric mean of its tissue. Typical tissue keeps its intensity."""
    coarse = coarsen(head, 4)
    gain = np.ones_like(coarse.data)
    for _ in range(_ROUNDS):  # Each round brightens dark tissue, which then counts in the next.
        values = coarse.data * gain
        values = values / max(np.median(values[values >= min(values.mean(), values.max())]), 1e-6)
        weight = np.interp(values, _TISSUE_SHARES, (0, 1)) ** 2
        sums = np.stack([weight * np.log(values + 1e-3), weight])
        total, mass = blur(coarse.with_data(sums), _WIDTH_MM).data
        gain *= np.exp(-total / (mass + 0.003))
    return head.with_data(head.data * regrid(coarse.with_data(gain), head.grid).data)
