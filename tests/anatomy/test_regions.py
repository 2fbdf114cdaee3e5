"""The hippocampus and the entorhinal cortex, against manual labels and with planted changes."""

from functools import cache

import numpy as np
import pytest
import torch
from scipy import ndimage

from adflow.anatomy.regions import label_regions, outline_hippocampi, place_atlas
from adflow.bids import names
from adflow.imaging import template
from adflow.imaging.image import Image
from adflow.imaging.resample import coarsen
from adflow.imaging.threads import repeatable_threads
from adflow.imaging.transforms import Warp
from tests import planted
from tests.datasets import process
from tests.scoring import dice, is_one_solid_piece, on_grid_of, region_ml, volume_ml

RIGHT, LEFT, LEFT_AMYGDALA, LEFT_ENTORHINAL = 48, 99, 70, 87
STILL = Image(np.zeros((3, 2, 2, 2), np.float32), np.eye(4))
LOBES = (slice(28, 133), slice(60, 138), slice(22, 100))


def lobes():
    """The template's temporal lobes as a scan and its tissue maps. They need no warp."""
    brain, priors = template.load_brain().crop(LOBES), template.load_priors().crop(LOBES)
    return brain.with_data(brain.data.copy()), priors.with_data(priors.data * (brain.data > 0))


def measure(brain, tissues):
    warp = Warp(np.eye(4), STILL, STILL)
    atlas = place_atlas(brain, tissues, warp)
    labels, volumes = label_regions(tissues, atlas, *outline_hippocampi(brain, atlas, warp))
    return labels, volumes.tolist()


@cache
def untouched():
    return measure(*lobes())


def test_the_hippocampus_overlaps_manual_labels_at_22_and_at_75_years(real_data, tmp_path):
    malc = real_data / "malc"
    files = [next(malc.glob(f"{person}/ses-1/anat/*_T1w.nii.gz")) for person in ("sub-0092", "sub-0220")]
    scans = {file.name.removesuffix("_T1w.nii.gz"): file.read_bytes() for file in files}
    for result in process(tmp_path, scans, "--model", "none").values():
        file = result.scan.path(malc / "derivatives/manual", "desc-regions_dseg.nii.gz")
        manual, ours = on_grid_of(file, result.path(names.REGIONS)), result.image(names.REGIONS).data
        assert np.mean([dice(ours == RIGHT, manual == 47), dice(ours == LEFT, manual == 48)]) > 0.83


@pytest.mark.parametrize("index", [LEFT, RIGHT])
def test_a_hippocampus_is_one_solid_piece_of_the_volume_in_the_table(demo_run, index):
    regions = demo_run.image(names.REGIONS)
    assert is_one_solid_piece(regions.data == index)
    counted = volume_ml(regions.with_data(regions.data == index))
    assert region_ml(demo_run, index) == pytest.approx(counted, rel=0.05)


def test_shrinkage_that_the_warp_missed_is_still_measured_and_on_its_own_side():
    labels, before = untouched()
    ellipsoid = planted.enclosing_ellipsoid(labels.with_data(labels.data == LEFT))
    brain, tissues = lobes()
    maps = [planted.shrink(brain.with_data(data), *ellipsoid, 0.8, order=1).data for data in tissues.data]
    _, after = measure(planted.shrink(brain, *ellipsoid, 0.8), tissues.with_data(np.stack(maps)))
    assert 0.75 < after[LEFT] / before[LEFT] < 0.88
    assert after[RIGHT] == pytest.approx(before[RIGHT], rel=0.005)


def test_voxels_of_2_mm_give_nearly_the_same_volumes():
    labels, coarse = measure(*(coarsen(image, 2) for image in lobes()))
    for index in (LEFT, RIGHT, LEFT_AMYGDALA, LEFT_ENTORHINAL):
        assert coarse[index] == pytest.approx(untouched()[1][index], rel=0.08)
    assert is_one_solid_piece(labels.data == LEFT)


def test_dura_beyond_a_gap_is_not_entorhinal_cortex():
    brain, tissues = lobes()
    solid = tissues.data[0] + tissues.data[1] > 0.5
    lobe = ndimage.binary_erosion(solid, iterations=2)
    away = ndimage.distance_transform_edt(~lobe)
    territory = template.load_territories().crop(LOBES).data[0] == LEFT_ENTORHINAL
    dura = territory & (away > 2) & (away <= 3.5)
    assert dura.sum() > 500
    volumes = []
    for grey in (tissues.data[0] * lobe, tissues.data[0] * lobe + dura):
        white = tissues.data[1] * lobe
        volumes.append(measure(brain, tissues.with_data(np.stack([grey, white, 1 - grey - white])))[1])
    assert volumes[1][LEFT_ENTORHINAL] - volumes[0][LEFT_ENTORHINAL] < 0.1 * dura.sum() / 1000


def test_the_wall_of_a_wide_temporal_horn_is_not_entorhinal_cortex():
    brain, tissues = lobes()
    regions, ventricles = template.load_territories().crop(LOBES).data
    horn = (ventricles > 0) & (ndimage.distance_transform_edt(regions != LEFT_ENTORHINAL) < 3)
    wall = ndimage.binary_dilation(horn) & ~horn
    assert (wall & (regions == LEFT_ENTORHINAL)).sum() > 50
    tissues.data[:, horn], tissues.data[:, wall] = [[0], [0], [1]], [[1], [0], [0]]
    labels, _ = measure(brain, tissues)
    assert LEFT_ENTORHINAL in labels.data and LEFT_ENTORHINAL not in labels.data[wall]


def test_a_lobe_that_was_removed_has_no_hippocampus():
    brain, tissues = lobes()
    brain.data[:52], tissues.data[:, :52] = 0, 0
    labels, volumes = measure(brain, tissues)
    assert volumes[LEFT] == 0 and LEFT not in labels.data
    assert volumes[RIGHT] == pytest.approx(untouched()[1][RIGHT], rel=0.01)


def test_the_number_of_threads_changes_nothing():
    count, results = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            with repeatable_threads():
                results.append(measure(*lobes()))
    finally:
        torch.set_num_threads(count)
    assert np.array_equal(results[0][0].data, results[1][0].data)
    assert results[0][1] == results[1][1]
