"""The pictures of cortical thickness, on a shell of known thickness."""

import re
from types import SimpleNamespace

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from adflow.imaging.grid import Grid
from adflow.reports.scan import cortex
from adflow.reports.slices import Volume
from tests.reports.test_participant_report import pixels

CENTER, INNER_MM, OUTER_MM = np.array([0, -17, 8]), 56, 60


def ball():
    """Its shell is thin on the left and thick on the right."""
    grid = Grid.upright((131, 131, 131), CENTER - 65, 1)
    offsets = apply_affine(grid.affine, np.moveaxis(np.indices(grid.shape), 0, 3)) - CENTER
    radius = np.linalg.norm(offsets, axis=3)
    shell = (radius > INNER_MM) & (radius <= OUTER_MM)
    thickness = shell * np.where(offsets[..., 0] < 0, cortex.THINNEST_MM, cortex.THICKEST_MM)
    return Volume(thickness, 1, grid.affine)


def test_each_side_has_its_own_colour():
    views = {panel.plane.name: pixels(panel.picture) for panel in cortex.surface(ball()).panels}
    green = {name: picture[len(picture) // 2, :, 1] for name, picture in views.items()}
    middle = len(green["from above"]) // 2
    assert green["left, from the side"][middle] < 30 < 180 < green["right, from the side"][middle]
    assert green["from above"][middle - 15] < 30 < 150 < green["from above"][middle + 15]


def test_the_dots_lie_on_the_borders_of_a_head_that_lay_elsewhere(tmp_path):
    directions = np.random.default_rng(0).normal(size=(20000, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    to_scan = from_matvec(Rotation.from_euler("y", 90, True).as_matrix(), [300, 0, 0])
    borders = apply_affine(to_scan, CENTER + np.stack([INNER_MM * directions, OUTER_MM * directions]))
    (file,) = cortex.border_dots(borders, SimpleNamespace(affine=to_scan), tmp_path)
    for panel in cortex.borders(file, ball()).panels:
        for name, expected in (("inner", INNER_MM), ("outer", OUTER_MM)):
            columns, rows = np.array(re.findall(r"M(\d+) (\d+)", panel.outlines[name]), int).T // 10
            points = panel.plane.points()[rows.clip(max=63), columns.clip(max=83)]
            assert np.abs(np.linalg.norm(points - CENTER, axis=1) - expected).max() < 1.2
    assert not cortex.border_dots(np.empty((2, 0, 3)), SimpleNamespace(affine=to_scan), tmp_path)
