"""The figures of an analysis, for print: a thresholded z map on the template, and measures by group."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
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
_PANELS_A_ROW, _PANELS_A_PAGE, _PANEL_INCHES = 3, 12, 2.15
_GROUP_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
"""Okabe and Ito's, which colour-blind readers can tell apart."""


@dataclass(frozen=True)
class GroupValues:
    values: Sequence[float]
    slope_values: Sequence[float]
    """Each person's place along the variable whose slope is tested, if there is one."""
    fitted: Sequence[float]
    mean: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class MeasurePanel:
    title: str
    unit: str
    groups: Mapping[str, GroupValues]
    tests: Sequence[str]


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


def write_measures_figure(panels: Sequence[MeasurePanel], slope: str | None, file: Path) -> list[bytes]:
    """A PDF with a panel for each measure. Returns each of its pages as a PNG.

    ``slope`` names the variable along the horizontal axis. Without one, the groups lie side by side.
    """
    pictures = []
    with (
        matplotlib.rc_context(_STYLE),  # type: ignore[arg-type]
        atomic(file) as partial,
        PdfPages(partial, metadata={"CreationDate": None}) as pages,
    ):
        for first in range(0, len(panels), _PANELS_A_PAGE):
            figure, picture = _measures_page(panels[first : first + _PANELS_A_PAGE], slope), io.BytesIO()
            pages.savefig(figure)
            figure.savefig(picture, format="png", dpi=_DPI / 2)
            pictures.append(picture.getvalue())
    return pictures


def _measures_page(panels: Sequence[MeasurePanel], slope: str | None) -> Figure:
    columns = 2 if len(panels) == 4 else min(len(panels), _PANELS_A_ROW)
    rows = -(-len(panels) // columns)
    figure = Figure((_SIZE_INCHES[0] * columns / _PANELS_A_ROW, _PANEL_INCHES * rows), layout="constrained")
    for number, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, number)
        if slope:
            _draw_slopes(axes, panel.groups, slope)
        else:
            _draw_groups(axes, panel.groups)
        tests = "\n".join(textwrap.fill(test, 42) for test in panel.tests)
        axes.annotate(tests, (0, 1), (0, 3), "axes fraction", "offset points", fontsize=6, va="bottom")
        room = 7 + 7.5 * len(tests.splitlines())
        axes.set_title(textwrap.fill(panel.title, 30), loc="left", pad=room, fontsize=8, fontweight="bold")
        axes.set_ylabel(panel.unit)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _draw_groups(axes: Axes, groups: Mapping[str, GroupValues]) -> None:
    """A dot for each person, beside the mean and its interval."""
    for place, (group, colour) in enumerate(zip(groups.values(), _GROUP_COLOURS, strict=False)):
        jitter = np.random.default_rng(0).uniform(-0.28, 0.1, len(group.values))
        axes.scatter(place + jitter, group.values, 7, colour, alpha=0.6, linewidths=0)
        axes.plot([place + 0.24] * 2, group.interval, color="black", linewidth=1)
        axes.plot(place + 0.24, group.mean, "o", color="black", markersize=3)
    width, size = 33 // len(groups), 7 if len(groups) < 5 else 5
    labels = [f"{textwrap.fill(name, width)}\nn = {len(group.values)}" for name, group in groups.items()]
    axes.set_xticks(range(len(groups)), labels, fontsize=size)
    axes.set_xlim(-0.6, len(groups) - 0.4)


def _draw_slopes(axes: Axes, groups: Mapping[str, GroupValues], slope: str) -> None:
    for (name, group), colour in zip(groups.items(), _GROUP_COLOURS, strict=False):
        label = f"{name} (n = {len(group.values)})"
        axes.scatter(group.slope_values, group.values, 7, colour, alpha=0.6, linewidths=0, label=label)
        axes.plot(
            *np.transpose(sorted(zip(group.slope_values, group.fitted, strict=True))), color=colour, lw=1
        )
    axes.set_xlabel(slope[:1].upper() + slope[1:])
    axes.legend(frameon=False, fontsize=6, handletextpad=0)
