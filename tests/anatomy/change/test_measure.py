"""Changes with a known truth, planted in noisy copies of the demo scan."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from nibabel.affines import apply_affine

from adflow.anatomy.change.measure import measure_change
from adflow.anatomy.change.scans import FLUID, ScanFiles, load_head
from adflow.bids import names
from adflow.errors import ScanError
from adflow.imaging import itk, template
from adflow.imaging.image import Image, load_image, save_image
from adflow.imaging.resample import resample
from adflow.imaging.threads import repeatable_threads
from adflow.imaging.transforms import Warp
from tests import planted
from tests.datasets import DEMO_T1W, demo_head

LEFT, RIGHT = (template.region_indices(f"{side} Hippocampus")[0] for side in ("Left", "Right"))
BRAIN = 0


@pytest.fixture(scope="module")
def scan(demo_run, tmp_path_factory):
    """Makes the files of a scan from a raw image. Its derivatives are the demo's."""
    folder, random = tmp_path_factory.mktemp("visits"), np.random.default_rng(0)
    endings = (names.TISSUE_LABELS, names.REGIONS, names.transform("T1w", names.MNI))

    def make(name, head):
        noisy = head.data * (1 + 0.04 * random.standard_normal(head.data.shape, np.float32))
        return ScanFiles(
            save_image(head.with_data(noisy), folder / f"{name}.nii"), *map(demo_run.path, endings)
        )

    return make


@pytest.fixture(scope="module")
def visits(demo_run, scan):
    """The second has lost 5% of its left hippocampus, and the third 2% of its brain. Both are distorted."""
    head, regions = demo_head(), demo_run.image(names.REGIONS)
    second = planted.shrink(head, *planted.enclosing_ellipsoid(regions.with_data(regions.data == LEFT)), 0.95)
    third = planted.atrophy_in_skull(head, demo_run.image(names.BRAIN_MASK), 0.98)
    drift = planted.rigid_motion((1, -0.5, 0.5), (1.3, -0.6, 0.4)) @ np.diag([1.01, 1.005, 1, 1])
    ramp = np.linspace(0.75, 1.25, head.data.shape[1], dtype=np.float32)[:, None]
    second, third = (
        resample(image.with_data(image.data * ramp), head.grid, drift) for image in (second, third)
    )
    return [scan("first", head), scan("second", second), scan("third", third)]


@pytest.fixture(scope="module")
def change(visits):
    with repeatable_threads():
        return measure_change(visits)


def percent(change, index):
    return 100 * (change.regions[index] / change.regions[0] - 1)


def test_a_hippocampal_loss_is_read_through_bias_motion_and_drift(change):
    assert change.skull and change.agreement > 0.9
    assert percent(change, 1)[[LEFT, RIGHT]] == pytest.approx([-5, 0], abs=0.9)
    assert percent(change, 1)[BRAIN] == pytest.approx(0, abs=0.3)


def test_a_loss_inside_the_skull_is_not_taken_for_drift(change):
    assert percent(change, 2)[BRAIN] == pytest.approx(-2, abs=0.4)


def test_the_map_has_the_loss_in_its_place_and_nothing_outside_the_brain(change):
    local = 100 * (change.local.data[1] - change.local.data[0])
    atlas = resample(template.load_atlas(), change.local.grid, mode="nearest").data
    assert (local[atlas == LEFT].mean(), local[atlas == RIGHT].mean()) == pytest.approx((-5, 0), abs=1.2)
    assert not change.local.data[:, resample(template.load_mask(), change.local.grid).data == 0].any()


def test_sharply_bounded_losses_of_the_hippocampus_are_read_in_full(demo_run, scan, visits):
    """The left shrinks alone, and part of the right turns to CSF."""
    head, regions = demo_head(), demo_run.image(names.REGIONS)
    left, right = (regions.with_data(regions.data == label) for label in (LEFT, RIGHT))
    csf = np.quantile(head.data[demo_run.image(names.TISSUE_LABELS).data == FLUID], 0.35)
    shrunk, eroded = (
        planted.shrink_alone(head, left, 0.95, 5),
        planted.widen_horns(head, [left, right], csf, 0.95),
    )
    is_left = np.arange(head.grid.shape[0])[:, None, None] < head.grid.shape[0] // 2
    with repeatable_threads():
        change = measure_change(
            [visits[0], scan("sharp", head.with_data(np.where(is_left, shrunk.data, eroded.data)))]
        )
    assert percent(change, 1)[[LEFT, RIGHT]] == pytest.approx([-5, -5], abs=1)


def test_an_array_coil_is_no_change(demo_run, visits):
    head = load_image(visits[0].raw)
    shaded = planted.under_array_coil(head, demo_run.image(names.BRAIN_MASK))
    copy = replace(visits[0], raw=save_image(shaded, visits[0].raw.with_name("shaded.nii")))
    with repeatable_threads():
        found = percent(measure_change([visits[0], copy]), 1)
    assert np.abs(found[[BRAIN, LEFT, RIGHT]]).max() < 0.15
    assert np.nanmax(np.abs(found)) < 1


def test_stripped_scans_give_the_same_in_any_order_and_on_any_number_of_threads(demo_run, scan):
    head = demo_head()
    brain = head.with_data(head.data * (demo_run.image(names.BRAIN_MASK).data > 0))
    pair = [scan("whole", head), scan("stripped", resample(brain, head.grid, np.diag([1.01, 1, 1, 1])))]
    before, found = torch.get_num_threads(), []
    for threads, scans in ((1, pair), (2, pair[::-1])):
        torch.set_num_threads(threads)
        with repeatable_threads():
            found.append(measure_change(scans))
    torch.set_num_threads(before)
    forward, backward = found
    assert not forward.skull
    assert percent(forward, 1)[BRAIN] == pytest.approx(
        -1, abs=0.3
    )  # Without a skull, drift counts as change.
    np.testing.assert_allclose(backward.regions[::-1], forward.regions, rtol=1e-4)


def test_slices_out_of_place_beside_a_blank_one_give_no_volume(scan):
    """As in a real file: sagittal slices from x = 2 mm lie one off, up to a blank one at 24 mm."""
    head = demo_head()
    first, last = (round(np.linalg.solve(head.affine, [x, 0, 0, 1])[0]) for x in (2, 24))
    data = head.data.copy()
    data[first:last], data[last] = head.data[first + 1 : last + 1], 0
    with repeatable_threads():
        change = measure_change([scan("sound", head), scan("damaged", head.with_data(data))])
    found = percent(change, 1)
    assert change.damaged == (1,) and np.isnan(found[[BRAIN, RIGHT]]).all()
    assert abs(found[LEFT]) < 0.7 and np.nanmax(np.abs(found)) < 3


def test_derivatives_of_another_image_are_refused(visits, tmp_path):
    other = replace(visits[0], raw=save_image(demo_head(2), tmp_path / DEMO_T1W.name))
    with pytest.raises(ScanError, match="not the image that was processed"):
        load_head(other, 1)


def test_a_published_warp_is_read_back(tmp_path):
    grid = template.FIELD_GRID.with_spacing(16)
    points = apply_affine(grid.affine, np.moveaxis(np.indices(grid.shape), 0, -1))
    field = Image(np.moveaxis(points / 50, -1, 0).astype(np.float32), grid.affine)
    read = itk.read_field(itk.write_to_template(Warp(np.eye(4), field, field), tmp_path / "warp.h5"))
    assert read.grid.matches(grid) and read.data == pytest.approx(field.data, abs=0.01)
