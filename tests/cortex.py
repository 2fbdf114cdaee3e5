"""Cortex of a known thickness, and known thinning, around a real brain's white matter."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

CSF = 0.2
"""Of white matter's intensity."""


def distance_from(white):
    """Signed mm from the surface at which a map of white matter is one half. It is exact up to 5 mm."""
    soft, spacing = ndimage.gaussian_filter(white.data, 0.6 / white.grid.spacing) - 0.5, white.grid.spacing
    points = []
    for step in np.eye(3, dtype=int):
        here, beside = soft, np.roll(soft, -step, (0, 1, 2))
        crosses = (here > 0) != (beside > 0)
        share = here[crosses] / (here[crosses] - beside[crosses])
        points.append((np.argwhere(crosses) + share[:, None] * step) * spacing)
    near = ndimage.maximum_filter(soft > 0, 11) & ~ndimage.minimum_filter(soft > 0, 3)
    distance = np.full(soft.shape, 6, np.float32)
    distance[near] = KDTree(np.concatenate(points)).query(np.argwhere(near) * spacing, eps=0.01)[0]
    return white.with_data(np.where(soft > 0, -distance, distance))


def grown_tissues(distance, thickness_mm):
    """GM, WM and CSF fractions, with all that lies within this distance of the white matter as cortex."""
    side = distance.grid.spacing.mean()
    white, solid = ((0.5 - (distance.data - mm) / side).clip(0, 1) for mm in (0, thickness_mm))
    return distance.with_data(np.stack([solid - white, white, 1 - solid], dtype=np.float32))


def imaged(tissues, grey=0.6, noise=0.03):
    """A T1w of the tissues, with white matter at 1, a little blur and noise."""
    clean = ndimage.gaussian_filter(np.tensordot([grey, 1, CSF], tissues.data, 1), 0.4)
    noisy = clean + np.random.default_rng(0).normal(0, noise, clean.shape)
    return tissues.with_data(np.abs(noisy).astype(np.float32))


def thinned(head, distance, where, mm, csf):
    """The outer half of the cortex drawn towards the white matter by ``mm``.

    Where the two banks of a sulcus move apart, the room between them takes the intensity ``csf``.
    """
    spacing = head.grid.spacing
    outwards = np.array(np.gradient(distance.data, *spacing))
    outwards /= np.linalg.norm(outwards, axis=0).clip(min=0.3)
    spread = sum(np.gradient(along, spacing[axis], axis=axis) for axis, along in enumerate(outwards))
    shift = mm * np.interp(distance.data[where], [1.3, 1.9, 4.5, 5], [0, 1, 1, 0])
    sources = np.argwhere(where).T + shift * outwards[:, where] / spacing[:, None]
    moved, data = ndimage.map_coordinates(head.data, sources, order=5).clip(min=0), head.data.copy()
    data[where] = moved + (csf - moved).clip(max=0) * shift * (-spread[where]).clip(min=0)
    return head.with_data(data)
