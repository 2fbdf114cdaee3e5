"""Known changes planted in real scans."""

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from adflow.imaging.image import bounding_box


def shrink(image, center_mm, radius_mm, factor, order=3):
    """Scale the volume of a ball by ``factor``; the tissue out to twice the radius stretches to follow.

    ``radius_mm`` may be a 3×3 matrix, whose columns are the half-axes of an ellipsoid.
    """
    axes = np.eye(3) * radius_mm if np.isscalar(radius_mm) else np.asarray(radius_mm)
    reach = 2 * np.linalg.norm(axes, axis=1)
    corners = center_mm + reach * (2 * np.indices((2, 2, 2)).reshape(3, -1).T - 1)
    box = image.grid.box_around(corners)
    part = image.crop(box)
    offset = apply_affine(part.affine, np.moveaxis(np.indices(part.grid.shape), 0, -1)) - center_mm
    distance = np.linalg.norm(offset @ np.linalg.inv(axes).T, axis=-1, keepdims=True)
    fade = 0.5 + 0.5 * np.cos(np.pi * np.clip(distance - 1, 0, 1))
    source = apply_affine(
        np.linalg.inv(part.affine), center_mm + offset * (1 + fade * (factor ** (-1 / 3) - 1))
    )
    moved = ndimage.map_coordinates(part.data, np.moveaxis(source, -1, 0), order=order, mode="nearest")
    data = image.data.copy()
    data[box] = np.where((distance[..., 0] < 2) & (part.data != 0), moved.clip(min=0), part.data)
    return image.with_data(data)


def shrink_alone(image, mask, factor, reach_mm):
    """Scale the volume of a mask by ``factor``, and move nothing further than ``reach_mm`` from it."""
    box = bounding_box(mask, 2 * reach_mm)
    inside, data = mask.data[box], image.data.copy()
    distance = ndimage.distance_transform_edt(~inside, mask.grid.spacing)
    fade = 0.5 + 0.5 * np.cos(np.pi * np.clip(distance / reach_mm, 0, 1))
    voxels = np.indices(inside.shape)
    offset = voxels - np.argwhere(inside).mean(0)[:, None, None, None]
    data[box] = ndimage.map_coordinates(
        data[box], voxels + offset * fade * (factor ** (-1 / 3) - 1), mode="nearest"
    )
    return image.with_data(data.clip(min=0))


def enclosing_ellipsoid(mask):
    """The centre and half-axes, for :func:`shrink`, of an ellipsoid that holds nearly all of a mask."""
    points = apply_affine(mask.affine, np.argwhere(mask.data))
    center, axes = points.mean(0), np.linalg.cholesky(np.cov(points.T))
    return center, axes * np.quantile(np.linalg.norm((points - center) @ np.linalg.inv(axes).T, axis=1), 0.99)


def atrophy_in_skull(head, mask, factor):
    """Scale the brain's volume by ``factor`` inside an unchanged skull, and fill the gap with CSF."""
    inside = ndimage.binary_fill_holes(ndimage.binary_closing(mask.data > 0.5, iterations=4))
    center, scale = np.argwhere(inside).mean(0), factor ** (-1 / 3)
    filled = np.where(inside, head.data, np.quantile(head.data[inside], 0.02))
    smaller = ndimage.affine_transform(filled, np.eye(3) * scale, center * (1 - scale), order=1)
    return head.with_data(np.where(inside, smaller, head.data).astype(np.float32))


def under_array_coil(head, brain, gain=7):
    """Brighter by ``gain`` times the fourth power of the radius, which is 1 about 1 cm outside the brain."""
    inside = np.argwhere(brain.data > 0)
    center, half_axes = (
        (inside.min(0) + inside.max(0)) / 2,
        np.ptp(inside, axis=0) / 2 + 10 / head.grid.spacing,
    )
    axes = zip(np.indices(head.grid.shape, sparse=True), center, half_axes, strict=True)
    squared = sum(((index - middle) / half) ** 2 for index, middle, half in axes)
    return head.with_data((head.data * (1 + gain * squared.clip(max=1.2) ** 2)).astype(np.float32))


def rigid_motion(degrees, shift_mm):
    """A rigid matrix from a rotation vector in degrees and a shift."""
    return from_matvec(Rotation.from_rotvec(degrees, degrees=True).as_matrix(), np.array(shift_mm, float))


def shrink_hippocampi(image, hippocampi, csf, factor):
    """Shrink each hippocampus (a list of masks) to ``factor`` of its volume, with a thin rim of CSF.

    The room that it gives up above and laterally, at the temporal horn, takes the intensity ``csf``.
    Below and towards the midline the neighbouring tissue follows it.
    """
    middle = np.mean([enclosing_ellipsoid(mask)[0] for mask in hippocampi], 0)
    points = apply_affine(image.affine, np.moveaxis(np.indices(image.grid.shape), 0, -1))
    for mask in hippocampi:
        center, axes = enclosing_ellipsoid(mask)
        before = mask.with_data(mask.data.astype(np.float32))
        room = (before.data - shrink(before, center, axes, factor, order=1).data).clip(0, 1)
        length = np.linalg.svd(axes)[0][:, 0]
        towards_horn = np.array([np.sign(center[0] - middle[0]), 0, 1])
        room *= (points - center) @ (towards_horn - length * (towards_horn @ length)) > 0
        image = shrink(image, center, axes, factor)
        image = image.with_data((image.data * (1 - room) + csf * room).astype(np.float32))
    return image


def widen_horns(image, hippocampi, csf, factor):
    """Leave ``factor`` of each hippocampus (a list of masks). The rest, above and laterally, becomes CSF."""
    middle = np.mean([enclosing_ellipsoid(mask)[0] for mask in hippocampi], 0)
    data = image.data.copy()
    for mask in hippocampi:
        side = np.sign(enclosing_ellipsoid(mask)[0][0] - middle[0])
        box = bounding_box(mask, 2)
        inside, away = mask.data[box].astype(float), np.linalg.solve(mask.affine[:3, :3], [-side, 0, -1])
        rooms = (inside * (1 - ndimage.shift(inside, mm * away, order=1)) for mm in np.arange(0, 10, 0.02))
        room = next(room for room in rooms if room.sum() >= (1 - factor) * inside.sum())
        data[box] += (csf - data[box]) * room
    return image.with_data(data)
