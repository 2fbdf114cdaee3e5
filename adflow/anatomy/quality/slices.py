"""Slices that a converter dropped, repeated or left blank.

Two slices differ the more, the further apart they lie. The scan itself shows by how much, so the difference
between neighbours can be read as a distance. In a sound scan each such step is one slice long.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from adflow.anatomy.quality.evidence import Evidence, median
from adflow.anatomy.quality.record import Detailed
from adflow.imaging.image import Image
from adflow.imaging.resample import blur, regrid

_LEAST_BRAIN_CM2 = 30
"""Smaller sections graze the brain's surface, and change too fast."""
_FURTHEST = 5
"""The longest step that is measured, in slices."""
_NEIGHBOURS = 9
# These were chosen on sound heads and planted faults (docs/validation.md).
_LEAST_EXCESS, _TIMES_RANGE = 0.3, 0.8
"""A gap exceeds the longest step near it by this much, plus this many times the range of those steps.
Resampling by nearest neighbour makes steps uneven without harm."""
_CLEAR_EXCESS = 0.6
_BLANK = 1.5
"""Beside a blank slice, the difference is over this many times that of the longest step."""
_SAME = 0.06
"""Slices are copies if they differ by less than this share of what is usual two slices apart."""


def missing_slices(scan: Evidence) -> float:
    """About how many slices through the brain are missing, blank or repeated, and where most of them are."""
    brain = scan.corrected.with_data(scan.corrected.data > 0)
    head = scan.raw.with_data(scan.raw.data / np.float32(median(scan.raw.data[brain.data][::7]) or 1))
    faults = [_faults_along(head, brain, axis) for axis in range(3)]
    axis = int(np.argmax([counts.sum() for counts in faults]))
    first = np.flatnonzero(brain.data.any(tuple({0, 1, 2} - {axis})))[0]
    distance = (faults[axis].argmax() + 1 - first) * brain.grid.spacing[axis]
    plane, end = (("sagittal", "left side"), ("coronal", "back"), ("axial", "lower end"))[axis]
    return Detailed(
        faults[axis].sum(), f"look at the {plane} slices {distance:.0f} mm from the brain's {end}"
    )


def _faults_along(head: Image, brain: Image, axis: int) -> np.ndarray:
    """The number of faulty slices at each slice."""
    in_plane = np.arange(3) != axis
    grid = head.grid.with_spacing(np.maximum(head.grid.spacing, 2 * in_plane))
    head, brain = regrid(head, grid), regrid(brain, grid)
    area_cm2 = brain.data.sum(tuple(np.flatnonzero(in_plane))) * grid.spacing[in_plane].prod() / 100
    counts, large = np.zeros(grid.shape[axis]), np.flatnonzero(area_cm2 > _LEAST_BRAIN_CM2)
    if len(large) < 3 * _NEIGHBOURS:
        return counts
    differences = _differences(head, axis, slice(large[0], large[-1] + 1))
    same = [each < _SAME * np.median(differences[1]) for each in differences]
    copies = np.unique(np.concatenate([np.flatnonzero(each) for each in same]))
    # Resampling to thinner slices by nearest neighbour leaves copies all along the head.
    was_resampled = np.diff([0, *copies, len(same[0])]).max() <= 2 * _NEIGHBOURS and len(copies) > 3
    if not was_resampled:
        differences[0][same[0]] = np.median(differences[0])
        counts[large[0] : large[-1]] = _gaps(differences)
        counts[large[0] + copies] += 1
    return counts


def _differences(head: Image, axis: int, slices: slice) -> list[np.ndarray]:
    """How much each of these slices differs from the next, from the one after that, and so on.

    It is a geometric mean over patches of the head. That stresses what changes slowly, such as the skull,
    which still tells distances at which the sulci have nothing in common.
    """
    in_plane = np.arange(3) != axis
    solid = np.moveaxis(blur(head, 4).data > 0.25, axis, 0)[slices]
    values = np.moveaxis(blur(head, 1.5 * in_plane).data, axis, 0)[slices]
    affine = head.affine[:, [axis, *np.flatnonzero(in_plane), 3]]
    found = []
    for lag in range(1, _FURTHEST + 1):
        squares = blur(Image((values[lag:] - values[:-lag]) ** 2, affine), (0, 3, 3)).data
        inside = solid[lag:] & solid[:-lag]
        total = (np.log(squares + np.float32(1e-8)) * inside).sum((1, 2))
        found.append(np.exp(total / np.maximum(inside.sum((1, 2)), 1) / 2))
    return found


def _gaps(differences: list[np.ndarray]) -> np.ndarray:
    """The number of slices that are missing after each slice."""
    usual = ndimage.median_filter(differences[0], 5, mode="mirror")
    relative = [each / usual[lag // 2 :][: len(each)] for lag, each in enumerate(differences, 1)]
    growth = np.maximum.accumulate([0.0, *map(median, relative)])
    steps, doubles, triples = (np.interp(each, growth, range(len(growth))) for each in relative[:3])

    # One calm side is enough, so that two gaps do not hide each other.
    near = sliding_window_view(np.pad(steps, _NEIGHBOURS, constant_values=_FURTHEST), 2 * _NEIGHBOURS + 1)
    sides = np.stack([near[:, :_NEIGHBOURS], near[:, _NEIGHBOURS + 1 :]])
    excess = steps - (sides.max(2) + _LEAST_EXCESS + _TIMES_RANGE * np.ptp(sides, axis=2)).min(0)

    # A slice with stripes of interference lengthens the steps on both its sides, and no span across it.
    beside = (near[:, [_NEIGHBOURS - 1, _NEIGHBOURS + 1]] - 1).clip(min=0).sum(1)
    spans = [
        sliding_window_view(np.pad(lengths - lag, lag - 1), lag).min(1)
        for lag, lengths in ((2, doubles), (3, triples))
    ]
    is_gap = (excess > 0) & (np.minimum(*spans) > _LEAST_EXCESS) | (excess - beside > _CLEAR_EXCESS)
    is_blank = relative[0] > _BLANK * growth[-1]
    return np.where(is_gap | is_blank, np.maximum(np.rint(steps - 1), 1), 0)
