"""Lesions and cavities, planted in the template and labelled as an engine would label them."""

import numpy as np
import pytest
from nibabel.affines import apply_affine

from adflow.anatomy.conform import conform
from adflow.anatomy.lesions import correct_tissues
from adflow.bids import names
from adflow.bids.names import Scan
from adflow.imaging import template
from adflow.imaging.image import Image, load_image
from adflow.imaging.resample import regrid, resample
from adflow.imaging.transforms import Warp
from tests import faults
from tests.datasets import Result, adflow_here, make_dataset
from tests.scoring import volume_ml

PATIENT = "lesions/sub-19/anat/sub-19_T1w.nii.gz"
TRACED = "lesions/derivatives/manual/sub-19/anat/sub-19_label-lesion_mask.nii.gz"
YOUNG = "ixi/{}sub-IXI049/anat/sub-IXI049_{}.nii.gz"
GRID = template.FIELD_GRID
STILL = Image(np.zeros((3, *GRID.shape), np.float32), GRID.affine)
GM, WM, CSF = range(3)


def ball(center, radius_mm):
    world = apply_affine(GRID.affine, np.moveaxis(np.indices(GRID.shape), 0, -1))
    return np.linalg.norm(world - center, axis=-1) < radius_mm


def corrected_after_planting(where, intensity, labelled):
    """The tissues before and after the correction, and the lesions."""
    brain, tissues = (regrid(image, GRID) for image in (template.load_brain(), template.load_priors()))
    brain.data[where], tissues.data[:, where] = intensity, np.eye(3)[:, [labelled]]
    after, lesions = correct_tissues(brain, tissues, Warp(np.eye(4), STILL, STILL))
    return tissues.data, after.data, lesions.data


@pytest.mark.parametrize(("intensity", "labelled"), [(0.72, GM), (0.55, CSF)])
def test_a_lesion_is_found_and_counts_as_white_matter(intensity, labelled):
    planted = ball((-26, -10, 34), 6)
    before, after, lesions = corrected_after_planting(planted, intensity, labelled)
    assert after[WM][planted].min() == 1
    assert lesions[planted].all()
    assert lesions[~planted].sum() * GRID.voxel_ml < 2
    assert after.sum() == pytest.approx(before.sum(), rel=1e-4)


def test_an_infarct_is_fluid_and_no_lesion():
    planted = ball((-40, 0, 25), 20)
    _, after, lesions = corrected_after_planting(planted, 0.5, GM)
    assert after[CSF][planted].mean() > 0.95
    assert lesions[planted].mean() < 0.05


def test_a_ventricle_that_the_warp_did_not_follow_stays_fluid():
    planted = ball((-26, -48, 16), 9)
    _, after, _ = corrected_after_planting(planted, 0.25, CSF)
    assert after[CSF][planted].mean() > 0.95


def test_a_scan_without_tissue_is_left_to_quality_control():
    before, after, lesions = corrected_after_planting(np.ones(GRID.shape, bool), 1, CSF)
    np.testing.assert_array_equal(after, before)
    assert not lesions.any()


def test_a_patient_with_many_lesions_passes_and_most_of_them_count_as_white_matter(real_data, tmp_path):
    bids = make_dataset(tmp_path / "bids", {"sub-19": (real_data / PATIENT).read_bytes()})
    adflow_here(bids, tmp_path / "out", "participant", "--model", "none")
    result = Result(bids, tmp_path / "out", Scan("sub-19"))
    assert result.qc["verdict"] == "pass", result.qc["reasons"]
    white = result.image(names.tissue_map("WM"))
    traced = resample(load_image(real_data / TRACED), white.grid, mode="nearest").data > 0.5
    assert np.mean(white.data[traced] > 0.5) > 0.85
    assert float(result.qc["wm_ml"]) == pytest.approx(volume_ml(white), rel=0.005)


def test_a_small_load_is_found_in_a_young_head_and_little_else(real_data, tmp_path):
    head, _ = conform(real_data / YOUNG.format("", "T1w"))
    labels = load_image(real_data / YOUNG.format("derivatives/dlmuse/", "dseg"))
    labels = resample(labels, head.grid, mode="nearest")
    places = faults.lesion_places(labels.with_data(np.isin(labels.data, range(81, 96))))
    bids = make_dataset(tmp_path / "bids", {"sub-01": faults.with_lesions(head, places)})
    adflow_here(bids, tmp_path / "out", "participant", "--model", "none")
    found = Result(bids, tmp_path / "out", Scan("sub-01")).image(names.LESIONS).data > 0
    assert 1 < places.sum() * head.grid.voxel_ml < 2
    assert found[places].mean() > 0.8
    assert found[~places].sum() * head.grid.voxel_ml < 0.5
