"""The pictures of cortical thickness, on a shell of known thickness."""

import re

import numpy as np
from nibabel.affines import apply_affine

from adflow.imaging.grid import Grid
from adflow.reports.scan import cortex
from adflow.reports.slices import Volume
from tests.reports.test_participant_report import pixels

CENTER, INNER_MM, OUTER_MM = np.array([0, -17, 8]), 56, 60


def ball():
    """Its shell is thin on the left and thick on the right, and darker than its inside."""
    grid = Grid.upright((131, 131, 131), CENTER - 65, 1)
    offsets = apply_affine(grid.affine, np.moveaxis(np.indices(grid.shape), 0, 3)) - CENTER
    radius = np.linalg.norm(offsets, axis=3)
    shell = (radius > INNER_MM) & (radius <= OUTER_MM)
    thickness = shell * np.where(offsets[..., 0] < 0, cortex.THINNEST_MM, cortex.THICKEST_MM)
    return Volume(thickness, 1, grid.affine), Volume(0.6 * shell + (radius <= INNER_MM), 1, grid.affine)


def test_each_side_has_its_own_colour_and_each_border_its_own_line():
    thickness, brain = ball()
    views = {panel.plane.name: pixels(panel.picture) for panel in cortex.surface(thickness).panels}
    green = {name: picture[len(picture) // 2, :, 1] for name, picture in views.items()}
    middle = len(green["from above"]) // 2
    assert green["left, from the side"][middle] < 30 < 180 < green["right, from the side"][middle]
    assert green["from above"][middle - 15] < 30 < 150 < green["from above"][middle + 15]
    for panel in cortex.borders(thickness, brain).panels:
        for name, expected in (("white", INNER_MM), ("pial", OUTER_MM)):
            columns, rows = np.array(re.findall(r"M(\d+) (\d+)", panel.outlines[name]), int).T // 10
            radii = np.linalg.norm(panel.plane.points()[rows, columns] - CENTER, axis=1)
            assert np.abs(radii - expected).max() < 1.5
