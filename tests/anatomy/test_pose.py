"""Finding the head, and what follows from it: the mask, the slices and the skull's size."""

import numpy as np
import pytest
from nibabel.affines import apply_affine
from scipy.ndimage import binary_fill_holes, shift

from adflow.anatomy.conform import conform
from adflow.anatomy.intracranial import intracranial_volume
from adflow.anatomy.mask import extract_brain
from adflow.anatomy.pose import Pose, find_pose
from adflow.engines.fast.affine import align
from adflow.imaging import template
from adflow.imaging.grid import MTL_GRID, Grid
from adflow.imaging.image import Image, load_image
from adflow.imaging.linear import nearest_rigid
from adflow.imaging.resample import resample
from tests import faults
from tests.datasets import demo_head
from tests.planted import atrophy_in_skull, rigid_motion
from tests.scoring import dice


@pytest.fixture(scope="module")
def pose():
    return find_pose(demo_head(2))


@pytest.fixture(scope="module")
def brain(pose):
    return extract_brain(demo_head(2), pose)


@pytest.mark.parametrize("degrees", [(90, 0, 0), (0, -90, 0), (0, 0, 180), (-50, 40, 60)])
def test_a_turned_head_is_found(pose, degrees):
    motion = rigid_motion(degrees, (200, -150, 300))
    grid = Grid.upright((128,) * 3, apply_affine(motion, (0, -18, 10)) - 127, 2)
    found = find_pose(resample(demo_head(2), grid, np.linalg.inv(motion)))
    points = 50 * np.eye(3)
    assert not found.stripped
    np.testing.assert_allclose(
        apply_affine(found.matrix, points), apply_affine(motion @ pose.matrix, points), atol=1
    )


def test_a_stripped_brain_is_recognised_and_keeps_its_mask(brain):
    found = find_pose(brain)
    assert found.stripped
    assert (extract_brain(brain, found).data > 0).sum() == (brain.data > 0).sum()


def test_what_a_loose_stripping_left_is_removed(brain, tmp_path):
    whole = brain.pad_to(demo_head(2).grid)
    loose = faults.stripped(demo_head(2), whole, 8)
    found = Pose.load(find_pose(loose).save(tmp_path / "pose.json"))
    assert found.stripped
    assert loose.data.sum() > 1.1 * brain.data.sum()
    assert extract_brain(loose, found).data.sum() == pytest.approx(brain.data.sum(), rel=0.05)


@pytest.mark.parametrize(
    "fault",
    [faults.with_shoulders, faults.defaced, lambda head, brain: faults.padded(head, 70)],
    ids=["shoulders", "defaced", "padded"],
)
def test_what_else_is_in_view_does_not_change_the_mask(brain, fault):
    head = fault(demo_head(2), brain.pad_to(demo_head(2).grid))
    found = find_pose(head)
    assert not found.stripped
    assert (
        dice(resample(extract_brain(head, found), brain.grid, mode="nearest").data > 0, brain.data > 0) > 0.98
    )


def test_a_head_is_found_above_its_shoulders(real_data):
    head, _ = conform(real_data / "ixi/sub-IXI538/anat/sub-IXI538_T1w.nii.gz")
    pose = find_pose(head)
    found = find_pose(faults.with_shoulders(head, extract_brain(head, pose).pad_to(head.grid)))
    points = 50 * np.eye(3)
    np.testing.assert_allclose(apply_affine(found.matrix, points), apply_affine(pose.matrix, points), atol=2)


@pytest.mark.parametrize(("person", "etiv"), [("0339", 1211), ("0179", 1250)])
def test_an_old_defaced_head_is_found_upright_and_on_its_side(real_data, person, etiv):
    head, _ = conform(real_data / f"oasis1-heads/sub-{person}/anat/sub-{person}_run-2_T1w.nii.gz")
    pose, turned = find_pose(head), find_pose(faults.relabelled(head, (0, 90, 0)))
    assert np.diag(nearest_rigid(pose.matrix)).min() > np.cos(np.radians(30))
    np.testing.assert_allclose(turned.matrix, rigid_motion((0, 90, 0), (0, 0, 0)) @ pose.matrix, atol=0.1)
    assert (extract_brain(head, pose).data > 0).sum() * head.grid.voxel_ml == pytest.approx(etiv, rel=0.06)


def test_a_mask_that_spills_into_the_scalp_is_drawn_again(real_data):
    head, _ = conform(real_data / "heads/sub-thick/anat/sub-thick_acq-supine_T1w.nii.gz")
    pose = find_pose(head)
    brain = extract_brain(head, pose)
    distance = resample(template.distance_from_brain(), brain.grid, np.linalg.inv(pose.matrix)).data
    assert ((brain.data > 0) & (distance > 9)).sum() * brain.grid.voxel_ml < 3


def test_the_user_can_overrule_the_guess(brain):
    assert not find_pose(brain, "force").stripped


def test_the_mask_is_a_brain_without_holes(brain):
    mask = brain.data > 0
    assert 1700 < mask.sum() * brain.grid.voxel_ml < 2100
    np.testing.assert_array_equal(binary_fill_holes(mask), mask)


def test_intracranial_volume_follows_the_skull_and_not_the_brain(pose, brain):
    head = demo_head(2)
    before = intracranial_volume(head, brain, pose.matrix)
    shrunk = atrophy_in_skull(head, brain.pad_to(head.grid), 0.85)
    smaller = np.diag([0.95, 0.95, 0.95, 1])
    assert intracranial_volume(shrunk, brain, pose.matrix @ smaller) == pytest.approx(before, rel=0.01)
    small_head, small_brain = (Image(image.data, smaller @ image.affine) for image in (head, brain))
    assert intracranial_volume(small_head, small_brain, pose.matrix) == pytest.approx(
        before * 0.95**3, rel=0.01
    )
    assert intracranial_volume(brain, brain, pose.matrix) is None


def test_the_slices_hold_most_of_the_manual_hippocampus(real_data):
    shares = []
    for file in sorted((real_data / "malc").glob("sub-*/ses-1/anat/*_T1w.nii.gz")):
        head, _ = conform(file)
        pose = find_pose(head)
        rigid = nearest_rigid(align(extract_brain(head, pose), pose.matrix)[1])
        (labels,) = (real_data / "malc/derivatives/manual").rglob(
            file.name.replace("T1w", "desc-regions_dseg")
        )
        manual = load_image(labels)
        hippocampus = manual.with_data(np.isin(manual.data, (47, 48)))
        shares.append(resample(hippocampus, MTL_GRID, rigid).data.sum() / hippocampus.data.sum())
    print(f"{np.mean(shares):.1%} on average, {min(shares):.1%} at least")
    assert len(shares) >= 10
    assert np.mean(shares) >= 0.88


def test_a_small_head_is_not_taken_for_a_stripped_brain():
    head = demo_head(2)
    assert not find_pose(Image(head.data, np.diag([0.75, 0.75, 0.75, 1]) @ head.affine)).stripped


def test_a_stripped_brain_may_be_turned_and_resampled(brain):
    moved = brain.with_data(
        shift(np.pad(brain.data, 4), (0.4, 0.3, 0.2)).clip(min=0).transpose(2, 0, 1).copy()
    )
    found = find_pose(moved)
    assert found.stripped
    assert (extract_brain(moved, found).data > 0).sum() == pytest.approx((brain.data > 0).sum(), rel=0.1)


def test_a_cut_head_of_poor_contrast_keeps_the_orientation_of_its_header(real_data):
    head, _ = conform(real_data / "heads/sub-thick/anat/sub-thick_acq-leftside_T1w.nii.gz")
    assert np.diag(nearest_rigid(find_pose(head).matrix)).min() > np.cos(np.radians(30))
