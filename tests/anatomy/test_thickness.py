"""Thickness on phantoms that are grown from the demo's white matter."""

import numpy as np
import pytest

from adflow.anatomy.thickness.measure import measure_thickness
from adflow.bids import names
from adflow.bids.tsv import read_tsv
from adflow.data.regions import CORTEX, on_side
from adflow.imaging.image import Image
from adflow.imaging.resample import coarsen
from tests import cortex
from tests.planted import rigid_motion

REGION = 89
"""Any region of the cortex."""
LEFT_MIDDLE_TEMPORAL, TEMPORAL_LOBE = 79, (slice(15, 60), slice(60, 135), slice(35, 85))
PART = (slice(25, 85), slice(70, 130), slice(85, 150))


@pytest.fixture(scope="module")
def distance(demo_run):
    return cortex.distance_from(demo_run.image(names.tissue_map("WM")).crop(PART))


def measured(tissues, grey=0.6, scale=1):
    brain, regions = cortex.imaged(tissues, grey), tissues.with_data(REGION * (tissues.data[0] > 0.5))
    return measure_thickness(brain.with_data(scale * brain.data), tissues, regions)


def test_phantoms_are_measured_within_a_fifth_of_a_mm_and_with_the_right_slope(distance):
    truth = [1.5, 2, 2.5]  # This young brain's sulci have no room for more. The benchmark has an old one.
    found = [measured(cortex.grown_tissues(distance, mm))[1][REGION] for mm in truth]
    assert found == pytest.approx(truth, abs=0.2)
    assert 0.9 < np.polyfit(truth, found, 1)[0] < 1.1


def test_contrast_scale_and_the_heads_position_change_nothing(distance):
    tissues = cortex.grown_tissues(distance, 2.3)
    turned = Image(tissues.data, rigid_motion((30, 80, -20), (200, 0, 0)) @ tissues.affine)
    plain = measured(tissues)[1][REGION]
    assert measured(tissues, grey=0.78)[1][REGION] == pytest.approx(plain, abs=0.05)
    assert measured(turned, scale=700)[1][REGION] == pytest.approx(plain, abs=0.001)


def test_the_map_covers_the_cortex_and_the_borders_lie_on_it(distance):
    tissues = cortex.grown_tissues(distance, 2)
    thickness, by_region, borders = measured(tissues)
    assert np.array_equal(thickness.data > 0, tissues.data[0] > 0.5)
    assert thickness.data[thickness.data > 0].mean() == pytest.approx(by_region[REGION], abs=0.1)
    assert np.isnan(np.delete(by_region, REGION)).all()
    voxels = np.rint(borders - distance.affine[:3, 3]).astype(int).clip(0, np.array(distance.grid.shape) - 1)
    assert np.median(distance.data[tuple(voxels.T)], 0) == pytest.approx([0, 2], abs=0.2)


def test_coarse_voxels_and_a_brain_without_cortex_get_no_thickness(distance):
    tissues = cortex.grown_tissues(distance, 2)
    for unfit in (coarsen(tissues, 2), cortex.grown_tissues(distance, 0)):
        thickness, by_region, borders = measured(unfit)
        assert not thickness.data.any() and np.isnan(by_region).all() and not borders.size


def test_the_command_gives_every_cortical_region_a_thickness_and_no_other(demo_run):
    cells = {row["name"]: row["thickness_mm"] for row in read_tsv(demo_run.path(names.REGION_VOLUMES))}
    thickness = {name: float(cell) for name, cell in cells.items() if cell != "n/a"}
    assert set(thickness) == set(on_side("", CORTEX))
    assert demo_run.image(names.THICKNESS_MAP).grid.matches(demo_run.image(names.BRAIN_MASK).grid)
    assert all(1.4 < mm < 4.2 for mm in thickness.values())
    assert thickness["Left Pericalcarine"] < thickness["Left Middle Temporal"] - 0.5


@pytest.mark.xfail(reason="thinning that only widens a closed sulcus is hardly seen", strict=True)
def test_planted_thinning_of_a_young_brain_is_found(demo_run):
    suffixes = (names.PREPROC_T1W, names.REGIONS, *map(names.tissue_map, names.TISSUES))
    brain, regions, *maps = (demo_run.image(suffix).crop(TEMPORAL_LOBE) for suffix in suffixes)
    tissues = brain.with_data(np.stack([image.data for image in maps]))
    csf = np.median(brain.data[tissues.data[2] > 0.95])
    thinned = cortex.thinned(brain, cortex.distance_from(maps[1]), brain.data > 0, 0.2, csf)
    before, after = (measure_thickness(image, tissues, regions)[1] for image in (brain, thinned))
    assert 0.15 < (before - after)[LEFT_MIDDLE_TEMPORAL] < 0.25
