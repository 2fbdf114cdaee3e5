"""Slices through images, as pictures and outlines that ``templates/slices.html`` stacks in SVG.

Every slice is upright and seen as in a mirror: the person's left is on the left.
"""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import contourpy
import numpy as np
import PIL.Image
from nibabel.affines import apply_affine
from scipy import ndimage

from adflow.errors import ScanError
from adflow.imaging import template
from adflow.imaging.grid import Grid
from adflow.imaging.image import DamagedImageError, Image, read_stored

_IN_PLANE = ((1, 2), (0, 2), (0, 1))
"""For a sagittal, a coronal and an axial plane: the world axes that run to the right, and up."""
_LEAST_POINTS = 10
"""Shorter outlines are specks."""
GAMMA = 1.4
"""Darkens grey matter, so that its borders and the overlays stand out."""
_HEAT = np.array([(200, 20, 0), (255, 140, 0), (255, 255, 120)])


@dataclass(frozen=True)
class Plane:
    """A rectangle of 1 mm pixels in a template's space."""

    axis: int
    position: int
    center: tuple[int, int, int] = (0, -17, 8)
    size: tuple[int, int] = (190, 190)
    label: str = ""
    """Shown in place of its position."""

    @property
    def name(self) -> str:
        return self.label or f"{'xyz'[self.axis]} = {self.position}".replace("-", "−")

    @property
    def sides(self) -> str:
        return "LR" if self.axis else "PA"

    def points(self) -> np.ndarray:
        """World coordinates as ``(row, column, 3)``, the top row first."""
        (right, up), (width, height) = _IN_PLANE[self.axis], self.size
        points = np.full((height, width, 3), float(self.position))
        points[..., right] = self.center[right] - width // 2 + np.arange(width)
        points[..., up] = self.center[up] + height // 2 - np.arange(height)[:, None]
        return points

    def places(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns at which world points are seen along the plane's axis."""
        (right, up), (width, height) = _IN_PLANE[self.axis], self.size
        top, left = self.center[up] + height // 2, self.center[right] - width // 2
        return top - points[:, up], points[:, right] - left


WHOLE_BRAIN = (
    *(Plane(0, x) for x in (-26, 5)),
    *(Plane(1, y) for y in (-60, -22, 12)),
    *(Plane(2, z) for z in (-16, 12, 42)),
)


@dataclass(frozen=True, eq=False)
class Volume:
    """An image as it is stored. Converting all its voxels would take longer than drawing the report."""

    stored: np.ndarray
    slope: float
    affine: np.ndarray

    @classmethod
    def open(cls, path: Path, to_image: np.ndarray | None = None) -> "Volume":
        """``to_image`` takes the world points of the planes that will be cut to the image's."""
        try:
            stored, slope, _, affine = read_stored(path)
        except DamagedImageError:
            raise ScanError(f"{path.name} is missing or damaged; process its scan with --overwrite") from None
        return cls(stored, slope, affine if to_image is None else np.linalg.solve(to_image, affine))

    @classmethod
    def of(cls, image: Image, to_image: np.ndarray) -> "Volume":
        return cls(image.data, 1, np.linalg.solve(to_image, image.affine))

    @property
    def grid(self) -> Grid:
        return Grid(self.stored.shape, self.affine)

    def cut(self, plane: Plane, order: int = 1) -> np.ndarray:
        """Values in the plane: linearly interpolated, or with order 0 the nearest voxel's."""
        voxels = apply_affine(np.linalg.inv(self.affine), plane.points()).transpose(2, 0, 1).round(3)
        return self.slope * ndimage.map_coordinates(self.stored, voxels, np.float32, order)


@dataclass(frozen=True)
class Panel:
    plane: Plane
    picture: str
    overlay: str = ""
    """Like ``picture``, a data URI."""
    outlines: Mapping[str, str] = field(default_factory=dict)
    """SVG paths by their CSS class."""


@dataclass(frozen=True)
class Figure:
    title: str
    caption: str
    panels: Sequence[Panel]
    scale: tuple[str, str] | None = None
    """What the two ends of its colour scale mean."""


@cache
def template_brain() -> Volume:
    return Volume.open(template.TEMPLATE_DIR / "brain.nii.gz")


def greys(slices: Sequence[np.ndarray], white: float | None = None) -> list[str]:
    """Pictures on one scale, which ends at ``white``."""
    white = white or white_of(slices)
    levels = (255 * (values / white).clip(0, 1) ** GAMMA for values in slices)
    return [_uri(PIL.Image.fromarray(level.astype(np.uint8)), "jpeg", quality=88) for level in levels]


def panels(
    planes: Sequence[Plane],
    cut: Callable[[Plane], np.ndarray],
    outlines: Callable[[Plane], Mapping[str, str]] = lambda plane: {},
    white: float | None = None,
) -> list[Panel]:
    """Grey slices on one scale, each with its outlines."""
    pictures = zip(planes, greys([cut(plane) for plane in planes], white), strict=True)
    return [Panel(plane, picture, outlines=outlines(plane)) for plane, picture in pictures]


def coloured(rgb: np.ndarray) -> str:
    return _uri(PIL.Image.fromarray(rgb.astype(np.uint8)), "jpeg", quality=92, subsampling=0)


def white_of(slices: Sequence[np.ndarray]) -> float:
    """A value just above the brain's bright voxels."""
    return 1.12 * peak(slices, 99)


def peak(slices: Sequence[np.ndarray], percentile: float) -> float:
    """A percentile of the positive values."""
    positive = np.concatenate([values[values > 0] for values in slices])
    return float(np.percentile(positive, percentile)) if positive.size else 1.0


def tint(labels: np.ndarray, colours: Sequence[Sequence[int]]) -> str:
    """An overlay with an RGBA colour for each label from 1 up. Label 0 is clear."""
    picture = PIL.Image.fromarray(labels.astype(np.uint8))
    picture.putpalette(bytes(4) + np.array(colours, np.uint8).tobytes(), "RGBA")
    return _uri(picture, "png", compress_level=3)


def heat(strength: np.ndarray) -> str:
    """An overlay that runs from clear at 0, through red, to yellow at 1."""
    steps = np.linspace(0, 1, 32)
    channels = [np.interp(steps, (0.4, 0.7, 1), channel) for channel in _HEAT.T]
    colours = np.column_stack([*channels, np.interp(steps, (0.3, 1), (0, 230))])
    return tint(np.rint(strength.clip(0, 1) * len(steps)), colours.astype(int).tolist())


def outline(inside: np.ndarray) -> str:
    """The border of a mask as an SVG path, in tenths of a pixel."""
    smooth = ndimage.gaussian_filter(inside.astype(np.float32), 0.7)
    paths = []
    for line in contourpy.contour_generator(z=smooth, line_type="Separate").lines(0.5):
        if len(line) >= _LEAST_POINTS:
            points = np.rint(10 * np.asarray(line) + 5).astype(int)
            steps = " ".join(map(str, np.diff(points, axis=0).ravel().tolist()))
            paths.append(f"M{points[0, 0]} {points[0, 1]}l{steps}")
    return "".join(paths)


def dots(plane: Plane, points: np.ndarray) -> str:
    """Those of the ``(n, 3)`` points that lie in a slice, as an SVG path in tenths of a pixel."""
    rows, columns = plane.places(points[np.abs(points[:, plane.axis] - plane.position) <= 0.5])
    places = np.rint(10 * np.column_stack([columns, rows]) + 5).astype(int)
    inside = ((places >= 0) & (places <= 10 * np.array(plane.size))).all(1)
    return "".join(f"M{x} {y}h0" for x, y in places[inside].tolist())


def _uri(picture: PIL.Image.Image, kind: str, **options: int) -> str:
    content = io.BytesIO()
    picture.save(content, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
