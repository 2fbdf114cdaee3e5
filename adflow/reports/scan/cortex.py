"""Cortical thickness: its two borders on the scan, and its values over the cortex."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from adflow.bids import names
from adflow.files import read_json, write_json
from adflow.reports.slices import Figure, Panel, Plane, Volume, coloured, dots, panels

if TYPE_CHECKING:  # The group level needs no PyTorch, which takes a second to load.
    from adflow.imaging.transforms import Warp

THINNEST_MM, THICKEST_MM = 1.0, 4.0
"""The ends of the colour scale, which is the same for everyone."""

_COLOURS = np.array([(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)])
"""Along the viridis scale, as in ``style.css``."""
_CLOSE_UPS = tuple(
    Plane(axis, position, (x, -25, -20), (84, 64))
    for x in (-36, 36)
    for axis, position in ((1, -8), (1, -24), (2, 48))
)
"""A row for each side: the temporal lobe twice, and the central sulcus."""
_PIXEL_MM = 1.5
_LAYER_MM = 3
"""A pixel shows the mean thickness of the voxels within this depth below the surface."""
_NOT_CORTEX = 110


@dataclass(frozen=True)
class View:
    label: str
    axis: int
    eye: int
    """The direction along the axis in which the viewer stands."""
    side: int
    """The hemisphere: -1 for the left, 1 for the right, and 0 for both."""


_VIEWS = (
    View("left, from the side", 0, -1, -1),
    View("left, from the middle", 0, 1, -1),
    View("from below", 2, -1, 0),
    View("right, from the side", 0, 1, 1),
    View("right, from the middle", 0, -1, 1),
    View("from above", 2, 1, 0),
)


def border_dots(borders: np.ndarray, normalization: "Warp", folder: Path) -> list[Path]:
    """Keep, of the inner and outer borders' ``(2, n, 3)`` world points, those that the report draws."""
    inner, outer = apply_affine(np.linalg.inv(normalization.affine), borders)
    content = {
        _key(plane): {"inner": dots(plane, inner), "outer": dots(plane, outer)} for plane in _CLOSE_UPS
    }
    return [write_json(folder / names.BORDER_DOTS, content)] if borders.size else []


def borders(file: Path, brain: Volume) -> Figure:
    """``file`` is from :func:`border_dots`."""
    stored = read_json(file)
    return Figure(
        "Borders of the cortex",
        "Thickness was measured between the blue dots, which should follow the white matter, and the orange "
        "ones, which should follow the brain's surface and leave out the dura.",
        panels(_CLOSE_UPS, brain.cut, lambda plane: stored.get(_key(plane), {})),
    )


def _key(plane: Plane) -> str:
    return f"{plane.name}, around {plane.center}, {plane.size} mm"


def surface(thickness: Volume) -> Figure:
    voxels = np.unravel_index(np.flatnonzero(thickness.stored.T > 0), thickness.stored.T.shape)[::-1]
    points = apply_affine(thickness.affine, np.column_stack(voxels)).astype(np.float32)
    values = thickness.slope * thickness.stored[voxels]
    return Figure(
        "Thickness over the cortex",
        "The depths of the sulci are hidden. Grey is not cortex.",
        [_panel(view, points, values) for view in _VIEWS],
        scale=(f"{THINNEST_MM:g} mm or less", f"{THICKEST_MM:g} mm or more"),
    )


def _panel(view: View, points: np.ndarray, values: np.ndarray) -> Panel:
    plane = Plane(view.axis, 0, size=(200, 190), label=view.label)
    shown = points[:, 0] * view.side >= 0
    heights, means = _nearest_layer(plane, points[shown], view.eye * points[shown, view.axis], values[shown])
    is_seen = np.isfinite(heights)
    heights[~is_seen] = heights[is_seen].min(initial=0)
    steps = np.linspace(THINNEST_MM, THICKEST_MM, len(_COLOURS))
    colours = np.stack([np.interp(means, steps, channel) for channel in _COLOURS.T], 2)
    colours[_is_seen_from_within(view, plane, heights)] = _NOT_CORTEX
    smooth = ndimage.gaussian_filter(heights, 0.8)
    hollow = (ndimage.gaussian_filter(heights, 2.5) - smooth).clip(0, 4)
    light = (0.45 + 0.55 / np.hypot(1, np.hypot(*np.gradient(smooth, _PIXEL_MM)))) * (1 - 0.1 * hollow)
    return Panel(plane, coloured(colours * (light * is_seen)[..., None]))


def _nearest_layer(
    plane: Plane, points: np.ndarray, heights: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel, the height of the cortex nearest to the viewer (or -inf), and its mean value."""
    width, height = (int(side / _PIXEL_MM) for side in plane.size)
    rows, columns = ((place / _PIXEL_MM).astype(int) for place in plane.places(points))
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    pixels, heights, values = (rows * width + columns)[inside], heights[inside], values[inside]
    top = np.full(height * width, -np.inf, np.float32)
    np.maximum.at(top, pixels, heights)
    layer = heights > top[pixels] - _LAYER_MM
    sums, counts = (
        ndimage.gaussian_filter(np.bincount(pixels[layer], weights, top.size).reshape(height, width) * 1.0, 1)
        for weights in (values[layer], None)
    )
    return top.reshape(height, width), sums / counts.clip(min=1e-6)


def _is_seen_from_within(view: View, plane: Plane, heights: np.ndarray) -> np.ndarray:
    """Where the cortex is open, around the diencephalon, the view goes through to the cortex beyond."""
    rows, columns = ((_PIXEL_MM * np.arange(count)).astype(int) for count in heights.shape)
    x, _, z = np.moveaxis(plane.points()[rows][:, columns], 2, 0)
    if view.side == -view.eye:  # from the middle
        return (heights < -25) & (z > -12)
    return (heights < 0) & (np.abs(x) < 25) & (view.axis == 2 and view.eye < 0)
