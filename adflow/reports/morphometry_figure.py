"""A thresholded z map on the template, as a figure for print."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure

from adflow.files import atomic
from adflow.reports.slices import Plane, Volume, template_brain

_SIZE_INCHES = (7.08, 3.75)
"""180 mm wide: the two columns of a journal's page."""
_DPI = 300
_STYLE = {"font.size": 7, "pdf.fonttype": 42, "text.parse_math": False}
"""Journals ask for TrueType fonts. A dollar sign in a group's name is not mathematics."""
_OVERVIEW = ((1, -22), (2, -16), (2, 4), (2, 24), (2, 44))


def write_figure(
    z: Volume, peak: Sequence[float] | None, title: str, caption: str, files: Sequence[Path]
) -> None:
    """Three slices through ``peak``, and five fixed ones. Each file's suffix gives its format."""
    places = [*enumerate(np.rint(peak or (-26, -10, -26)).astype(int).tolist()), *_OVERVIEW]
    colours = _colours(np.abs(z.stored[z.stored != 0]))
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(_SIZE_INCHES, layout="constrained")
        panels = figure.subplots(2, 4)
        for panel, (axis, position) in zip(panels.flat, places, strict=True):
            _draw(panel, Plane(axis, position), z, colours)
        figure.colorbar(colours, ax=panels, shrink=0.75, aspect=28, pad=0.015).ax.set_title("z")
        figure.suptitle(textwrap.fill(title, 80), fontsize=9, fontweight="bold")
        figure.supxlabel(caption, fontsize=7)
        for file in files:
            with atomic(file) as partial:
                undated = {"CreationDate": None} if file.suffix == ".pdf" else {}
                figure.savefig(partial, dpi=_DPI, metadata=undated)


def _colours(sizes: np.ndarray) -> ScalarMappable:
    """Blue to cyan below zero and red to yellow above, with grey for the sizes that no cluster has."""
    least, most = (sizes.min(), max(sizes.max(), sizes.min() + 0.5)) if sizes.size else (5, 5)
    steps = np.linspace(-most, most, 1024)
    strength = np.interp(np.abs(steps), (least, most), (0.15, 1))
    colours = np.column_stack([steps > 0, strength, steps < 0])
    colours[np.abs(steps) < least - (steps[1] - steps[0])] = 0.85
    return ScalarMappable(Normalize(-most, most), ListedColormap(colours if sizes.size else [(0.85,) * 3]))


def _draw(panel: Axes, plane: Plane, z: Volume, colours: ScalarMappable) -> None:
    brain = template_brain().cut(plane)
    # The background is white, and the brain's edge fades into it.
    panel.imshow(brain, "gray", vmin=0, vmax=1.15, alpha=(brain / 0.2).clip(0, 1), interpolation="bilinear")
    values = np.ma.masked_equal(z.cut(plane, order=0), 0)
    panel.imshow(colours.to_rgba(values), interpolation="nearest")
    panel.text(0.5, 0, plane.name, ha="center", va="top", transform=panel.transAxes)
    for x, side, align in zip((0.03, 0.97), plane.sides, ("left", "right"), strict=True):
        panel.text(x, 0.92, side, ha=align, va="top", transform=panel.transAxes)
    panel.set_axis_off()
