"""The slices that show the mask on the raw head."""

import os
import shutil

import numpy as np
import pytest
from scipy import ndimage

from adflow.bids import names
from adflow.imaging import template
from adflow.imaging.grid import Grid
from adflow.imaging.resample import regrid
from adflow.reports.scan import rim
from adflow.reports.scan.figures import ScanFigures
from adflow.reports.slices import Volume, template_brain

EYES = np.array([(-33, 58, -36), (33, 58, -36)])


@pytest.fixture
def out(demo_run, tmp_path):
    return shutil.copytree(demo_run.out, tmp_path / "out", copy_function=os.link)


@pytest.mark.parametrize("spill_mm", [0, 10])
def test_the_rim_is_narrow_and_keeps_away_from_the_face_even_if_the_mask_spills(spill_mm):
    grid = Grid.upright((121, 141, 121), (-120, -150, -120), 2)
    room = regrid(template.distance_from_brain().with_data(20 - template.distance_from_brain().data), grid)
    head = Volume(np.ones(grid.shape, np.float32), 1, grid.affine)
    brain = Volume((room.data > 19.5 - spill_mm).astype(np.float32), 1, grid.affine)
    rims = []
    for plane, values in rim.cut_with_rim(head, brain).items():
        outside = (values > 0) & (brain.cut(plane, order=0) == 0)
        rims.append(plane.points()[outside])
        assert (Volume(room.data, 1, grid.affine).cut(plane)[outside] > 7).all()
    points = np.concatenate(rims)
    assert len(points) > 2000
    assert np.linalg.norm(points[:, None] - EYES, axis=2).min() > 25


def test_a_temporal_lobe_that_the_mask_lacks_is_shown_as_bright_as_it_is():
    head = template_brain()
    cut = head.stored.copy()
    cut[:, :, : round(np.linalg.solve(head.affine, (0, 0, -22, 1))[2])] = 0
    whole, shown = (
        rim.cut_with_rim(head, Volume(data, head.slope, head.affine))[rim.THROUGH_POLES]
        for data in (head.stored, cut)
    )
    assert whole.mean() > 0.2
    assert np.corrcoef(whole.ravel(), shown.ravel())[0, 1] > 0.99
    assert shown.mean() == pytest.approx(whole.mean(), rel=0.1)


def test_the_report_shows_the_rim_without_the_raw_scan_and_cuts_it_for_older_results(demo_run, out, tmp_path):
    def figures(bids):
        return ScanFigures(out, demo_run.scan, names.MNI, bids)

    stored, poles = figures(tmp_path), rim.TEMPORAL[0]
    outside = ~ndimage.binary_dilation(stored.temporal_parts(poles)["mask"], iterations=2)
    assert (stored.head[poles][outside] > 0.2).sum() > 200
    lines = stored.temporal_lobes().panels[2].outlines
    assert all(lines[name] for name in ("mask", "amygdala", "entorhinal"))
    demo_run.scan.path(out, names.RIM_SLICES).unlink()
    assert np.abs(figures(demo_run.bids).head[poles] - stored.head[poles]).mean() < 0.01
    assert figures(tmp_path).head[poles][outside].max() < 0.01
    assert "the raw scan could not be found" in figures(tmp_path).temporal_lobes().caption
