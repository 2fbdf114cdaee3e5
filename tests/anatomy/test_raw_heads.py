"""Heads as they come from the scanner, through the whole command."""

import numpy as np
import pytest

from adflow.anatomy.conform import conform
from adflow.bids import names
from adflow.imaging.image import load_image
from adflow.imaging.resample import resample
from tests import faults, planted
from tests.datasets import process
from tests.scoring import region_ml

HIPPOCAMPI, ENTORHINAL = (48, 99), (36, 87)


@pytest.fixture(scope="module")
def labels(real_data):
    """DLMUSE's, of a head whose temporal pole a coarser mask cut off."""
    return load_image(real_data / "ixi/derivatives/dlmuse/sub-IXI284/anat/sub-IXI284_dseg.nii.gz")


@pytest.fixture(scope="module")
def results(real_data, labels, tmp_path_factory):
    patient = conform(real_data / "oasis1-heads/sub-0179/anat/sub-0179_run-1_T1w.nii.gz")[0]
    healthy = conform(real_data / "ixi/sub-IXI284/anat/sub-IXI284_T1w.nii.gz")[0]
    images = {
        "sub-patient": patient,
        "sub-mirrored": faults.mirrored(patient),
        "sub-healthy": healthy,
        "sub-shrunk": planted.atrophy_in_skull(healthy, resample(labels, healthy.grid, mode="nearest"), 0.9),
    }
    for kind in ("raw", "norm"):
        images[f"sub-{kind}"] = (
            real_data / f"coil/sub-prisma/anat/sub-prisma_rec-{kind}_T1w.nii.gz"
        ).read_bytes()
    return process(tmp_path_factory.mktemp("raw"), images, "--model", "none", "--norms", "none")


def test_all_pass(results):
    assert {name: result.qc["reasons"] for name, result in results.items()} == dict.fromkeys(results, "n/a")


@pytest.mark.parametrize(
    ("indices", "most"), [((116, 117), 0.04), ((202, 203), 0.08)], ids=["entorhinal", "pole"]
)
def test_the_mask_holds_the_temporal_lobes(results, labels, indices, most):
    mask = resample(results["sub-healthy"].image(names.BRAIN_MASK), labels.grid, mode="nearest")
    assert 1 - mask.data[np.isin(labels.data, indices)].mean() < most


@pytest.mark.parametrize(("sides", "tolerance"), [(HIPPOCAMPI, 0.03), (ENTORHINAL, 0.1)])
def test_a_mirrored_patient_has_the_other_sides_volumes(results, sides, tolerance):
    mirrored = [region_ml(results["sub-mirrored"], index) for index in reversed(sides)]
    assert mirrored == pytest.approx([region_ml(results["sub-patient"], i) for i in sides], rel=tolerance)


def test_a_coils_shading_does_not_change_the_grey_matter(results):
    raw, corrected = (float(results[name].qc["gm_ml"]) for name in ("sub-raw", "sub-norm"))
    assert raw == pytest.approx(corrected, rel=0.02)


def test_intracranial_volume_does_not_shrink_with_the_brain(results):
    before, after = (results[name].qc for name in ("sub-healthy", "sub-shrunk"))
    assert float(after["brain_mask_ml"]) < 0.97 * float(before["brain_mask_ml"])
    assert float(after["icv_ml"]) == pytest.approx(float(before["icv_ml"]), rel=0.02)


def test_a_patients_entorhinal_cortex_is_thin_and_a_coarse_scan_has_no_thickness(results, demo_run):
    def entorhinal_mm(result):
        thickness, regions = (result.image(suffix).data for suffix in (names.THICKNESS_MAP, names.REGIONS))
        return thickness[np.isin(regions, ENTORHINAL)].mean()

    assert 1.5 < entorhinal_mm(results["sub-patient"]) < entorhinal_mm(demo_run) - 0.3
    assert not results["sub-healthy"].path(names.THICKNESS_MAP).exists()
