"""Giving a person's scans the same shading (after Lewis & Fox 2004, NeuroImage 23:75).

An array coil's gain is steepest at the surface. Estimated from the brain alone it falls short there, and the
rest would be read as a shift of the cortex and the skull. So the ratio is fitted over the whole head.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from adflow.anatomy.change.scans import Head
from adflow.imaging.image import Image
from adflow.imaging.resample import blur, coarsen, regrid, resample

_WIDTH_MM = 8
"""Wider, a coil's shading is left at the surface. Narrower, more of the cortex's atrophy is taken for it."""
_ROUNDS = 12
"""Each smooths what the last left over. A single local mean would flatten a steep gain."""
_OUTLYING = (np.inf, 0.2, 0.1, 0.05)
"""In the first rounds, the log ratio that makes a place count half. The last value holds from then on."""
_DARKEST, _TISSUE = 0.01, 0.6
"""Of white matter's intensity. What is darker than tissue counts less."""


def with_equal_shading(heads: Sequence[Head], brain: Image, skull: np.ndarray | None) -> list[Head]:
    """Each head divided by its smooth ratio to the geometric mean of all.

    The heads are aligned by their ``brain``. Outside it they are compared as the matrices ``skull`` align
    them, since a gain could otherwise explain part of the skull's shift.
    """
    values = np.stack([resample(head.fine, brain.grid).data for head in heads])
    if skull is not None:
        for row, head, matrix in zip(values, heads, skull, strict=True):
            np.copyto(row, resample(head.fine, brain.grid, matrix).data, where=brain.data < 0.5)
    np.nan_to_num(values, copy=False)
    tissue = values.min(0).clip(max=_TISSUE) ** 2
    logs = np.log(values.clip(min=_DARKEST, out=values), out=values)
    coverage = coarsen(brain.with_data(tissue), 4)
    ratios = regrid(brain.with_data((logs - logs.mean(0)) * tissue), coverage.grid).data / (
        coverage.data + 1e-9
    )
    gains = np.zeros_like(ratios)
    for step in range(_ROUNDS):
        left, outlying = ratios - gains, _OUTLYING[min(step, len(_OUTLYING) - 1)]
        weights = coverage.data / (1 + np.square(left).mean(0) / outlying**2)
        sums = blur(coverage.with_data(np.concatenate([left * weights, weights[None]])), _WIDTH_MM).data
        gains += sums[:-1] / (sums[-1] + 1e-4)
    return [
        replace(head, fine=_divided(head.fine, coverage.with_data(gain)))
        for head, gain in zip(heads, gains, strict=True)
    ]


def _divided(image: Image, log_gain: Image) -> Image:
    coarse = resample(log_gain, image.grid.with_spacing(np.maximum(image.grid.spacing, 2)))
    return image.with_data(image.data * regrid(coarse.with_data(np.exp(-coarse.data)), image.grid).data)
