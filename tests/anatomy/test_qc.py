import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy import ndimage

from adflow.anatomy.mask import extract_brain
from adflow.anatomy.pose import Pose
from adflow.anatomy.quality.artefacts import fine_detail, ghost_percent, saturated_percent
from adflow.anatomy.quality.checks import CHECKS, judge
from adflow.anatomy.quality.contrast import intensity_skew
from adflow.anatomy.quality.cuts import cut_area
from adflow.anatomy.quality.evidence import Evidence
from adflow.anatomy.quality.measures import measure_scan
from adflow.bids import names
from adflow.engines.fast.affine import align
from adflow.engines.fast.tissues import segment
from adflow.engines.fast.warp import fit_warp
from adflow.imaging import template
from adflow.imaging.resample import coarsen, regrid
from tests import faults
from tests.datasets import REPOSITORY, demo_head
from tests.planted import rigid_motion

WHOLE, STRIPPED = Pose(np.eye(4), False), Pose(np.eye(4), True)


def estimate(head, pose):
    brain, affine = align(extract_brain(head, pose), pose.matrix)
    warp = fit_warp(brain, affine)
    return *segment(brain, warp), warp


def examined(head, pose):
    measures = measure_scan(head, pose.stripped, *estimate(head, pose))
    return judge(measures) | measures


@pytest.fixture(scope="module")
def estimates():
    return estimate(demo_head(2), WHOLE)


@pytest.fixture(scope="module")
def brain(estimates):
    head = demo_head(2)
    return head.with_data(head.data.clip(min=1) * (estimates[0].pad_to(head.grid).data > 0))


@pytest.fixture(scope="module")
def measures(estimates):
    return measure_scan(demo_head(2), False, *estimates)


def test_a_good_scan_passes_and_a_remark_warns(measures):
    assert judge(measures) == {"verdict": "pass", "reasons": "", "images_withheld": "no"}
    assert judge(measures, ["odd header"]) == {
        "verdict": "warn",
        "reasons": "odd header",
        "images_withheld": "no",
    }


@pytest.mark.parametrize(
    ("degrees", "shift"), [((0, 0, 0), (0, 6, 0)), ((8, 0, 0), (0, 0, 0)), ((0, 0, 180), (0, -40, 0))]
)
def test_a_planted_misregistration_fails(estimates, degrees, shift):
    corrected, tissues, warp = estimates
    wrong = replace(warp, affine=warp.affine @ rigid_motion(degrees, shift))
    row = judge(measure_scan(demo_head(2), False, corrected, tissues, wrong))
    assert row["verdict"] == "fail"
    assert "template" in row["reasons"]


def test_a_wrong_pose_is_named_and_its_images_are_withheld():
    row = examined(demo_head(2), Pose(rigid_motion((-75, 0, 0), (0, 10, -40)), False))
    assert (row["verdict"], row["images_withheld"]) == ("fail", "yes")
    assert "fitted at a wrong angle" in row["reasons"].split("; ")[0]
    assert "T2" not in row["reasons"]
    assert row["gm_wm_cnr"] is None


def test_a_whole_head_taken_as_stripped_is_named_and_its_images_are_withheld():
    row = examined(demo_head(2), STRIPPED)
    assert (row["verdict"], row["images_withheld"]) == ("fail", "yes")
    assert "whole head" in row["reasons"].split("; ")[0]


def test_a_mask_that_holds_an_eye_is_withheld(brain):
    row = examined(faults.stripped_but_an_eye(demo_head(2), brain), STRIPPED)
    assert (row["verdict"], row["images_withheld"]) == ("fail", "yes")
    assert row["reasons"].startswith("the mask spills into the face")


def test_a_mask_that_leaves_out_a_piece_of_the_brain_warns_and_says_where(estimates):
    corrected, tissues, warp = estimates
    x, y, z = faults.offsets(corrected)
    kept = (x + 55) ** 2 + (y + 30) ** 2 + (z - 35) ** 2 > 15**2
    cut = (image.with_data(image.data * kept) for image in (corrected, tissues))
    row = judge(measure_scan(demo_head(2), False, *cut, warp))
    assert row["verdict"] == "warn"
    assert re.match(
        "the mask cuts through the brain: look near the left .*(parietal|supramarginal)", row["reasons"]
    )


def test_a_coarse_scan_that_was_interpolated_to_1_mm_warns(demo_run, estimates, measures):
    sharp = demo_run.image(names.PREPROC_T1W)
    for brain, verdict in ((sharp, "pass"), (regrid(coarsen(sharp, 2), sharp.grid), "warn")):
        detail = fine_detail(Evidence(brain, True, brain, *estimates[1:]))
        assert judge(measures | {"fine_detail": detail})["verdict"] == verdict


def test_a_missing_cerebellum_is_named(estimates, brain):
    atlas = estimates[2].to_native(template.load_atlas(), brain.grid, "nearest")
    row = examined(faults.without_cerebellum(demo_head(2), brain, atlas), STRIPPED)
    assert row["verdict"] == "fail"
    assert row["reasons"].startswith("a part of the brain is missing: look near the cerebellum")


PLANTED = {
    "saturation": (partial(faults.saturated, share=0.08), "fail", "saturation"),
    "slight saturation": (partial(faults.saturated, share=0.008), "warn", "saturation"),
    "noise": (partial(faults.noisy, share=0.14), "fail", "noise"),
    "motion": (partial(faults.shaken, size=3), "fail", "motion has spread ghosts"),
    "slight motion": (partial(faults.shaken_and_noisy, size=1.2), "warn", "motion has brightened the air"),
    "noisy air": (partial(faults.shaken_and_noisy, size=0), "pass", "$"),
    "motion, stripped": (partial(faults.shaken_and_stripped, size=3), "fail", "motion has blurred"),
    "anisotropy": (faults.anisotropy, "fail", "the contrast is not T1-weighted"),
    "cavity": (faults.with_cavity, "warn", "there may be a cavity.* left .* MNI -"),
    "dark mass": (partial(faults.with_mass, level=0.65), "warn", "there may be a mass.* right .*frontal"),
    "bright mass": (partial(faults.with_mass, level=1.4), "warn", "there may be a mass.* right .*frontal"),
    "vessels": (faults.after_contrast, "pass", "$"),
}


def test_the_shading_of_an_array_coil_is_no_finding(brain):
    assert examined(faults.under_array_coil(demo_head(2), brain), WHOLE)["reasons"] == ""


@pytest.mark.parametrize(("plant", "verdict", "reason"), PLANTED.values(), ids=PLANTED)
def test_a_planted_fault_is_named_first(estimates, brain, plant, verdict, reason):
    """The clean scan's fit is kept, for speed. The benchmark runs the whole command."""
    (corrected, tissues, warp), head = estimates, plant(demo_head(2), brain)
    gain = head.with_data(head.data.clip(min=1) / brain.data.clip(min=1))
    gain = gain.crop(head.grid.box_around(corrected.grid.corners))
    row = judge(measure_scan(head, False, corrected.with_data(corrected.data * gain.data), tissues, warp))
    assert row["verdict"] == verdict, row["reasons"]
    assert row["images_withheld"] == ("yes" if plant is faults.anisotropy else "no")
    assert re.match(reason, row["reasons"])


def test_what_interpolation_leaves_in_cleared_air_is_not_taken_for_the_noise(estimates, brain):
    head = faults.noisy(demo_head(2), brain, 0.01)
    white = faults.white_level(brain)
    kept = ndimage.binary_dilation((head.data > 0.3 * white).any(0, keepdims=True), iterations=5)
    for trace in (0, 1e-4 * white):
        cleared = head.with_data(np.where(kept, head.data, trace))
        assert ghost_percent(Evidence(cleared, False, *estimates)) < 0.1


def test_a_diffusion_map_is_named_even_if_its_mask_holds_only_the_tracts(estimates, brain):
    corrected, tissues, warp = estimates
    tracts = corrected.with_data(corrected.data * (tissues.data[1] > 0.5))
    scan = Evidence(faults.anisotropy(demo_head(2), brain), True, tracts, tissues, warp)
    assert intensity_skew(scan) > 1.7
    assert intensity_skew(replace(scan, head=faults.stripped(demo_head(2), brain, 8))) < 1.2


def test_white_matter_that_was_made_even_does_not_count_as_saturation(estimates, brain):
    head = demo_head(2)
    even = head.with_data(np.where(brain.data > 0, faults.saturated(head, brain, 0.1).data, head.data))
    assert saturated_percent(Evidence(even, False, *estimates)) < 0.1


def test_vessels_that_are_cut_off_do_not_count_as_saturation(estimates):
    corrected, tissues, warp = estimates
    vessels = (corrected.data > 0) & (np.random.default_rng(0).random(corrected.grid.shape) < 0.04)
    bright = corrected.with_data(np.where(vessels, 2, corrected.data.clip(max=2)))
    assert saturated_percent(Evidence(bright, True, bright, tissues, warp)) < 0.1


def test_a_subdural_collection_as_bright_as_tissue_warns_and_says_where(brain):
    row = examined(faults.with_subdural(demo_head(2), brain, level=0.9), WHOLE)
    assert row["verdict"] == "warn"
    assert re.match("the brain lies far from the skull.* left ", row["reasons"])


def test_huge_ventricles_warn_and_are_named_before_any_failure_that_they_cause(brain):
    row = examined(faults.with_hydrocephalus(demo_head(2), brain), WHOLE)
    assert (row["verdict"], row["images_withheld"]) == ("warn", "no"), row["reasons"]
    for reasons in (row["reasons"], judge(row | {"t1_contrast": 0})["reasons"]):
        assert reasons.startswith("the lateral ventricles")


def test_images_are_withheld_unless_every_check_of_the_mask_was_made_and_passed(measures):
    for check in CHECKS:
        if check.withholds == "images":
            assert judge(measures | {check.measure: None})["images_withheld"] == "yes"


def test_a_check_needs_earlier_ones_and_explains_later_ones():
    names = [check.measure for check in CHECKS]
    for index, check in enumerate(CHECKS):
        assert set(check.needs) <= set(names[:index])
        assert set(check.explains) <= set(names[index + 1 :])


@pytest.mark.parametrize("margin_mm", [0, 100], ids=["stripped", "head"])
def test_a_brain_cut_off_by_zeros_is_told_from_a_whole_one(estimates, margin_mm):
    brain, tissues = (image.pad_to(demo_head(2).grid) for image in estimates[:2])
    whole = faults.stripped(demo_head(2), brain, margin_mm)
    assert cut_area(whole, tissues) < 10
    for cut in (faults.blanked(whole, brain, 2, high=50), faults.defaced(whole, brain, -25)):
        assert cut_area(cut, tissues.with_data(tissues.data * (cut.data > 0))) > 30


@pytest.mark.parametrize("value", [None, float("nan")])
def test_a_measure_that_could_not_be_taken_fails(measures, value):
    for check in (check for check in CHECKS if check.fails and not check.optional):
        row = judge(measures | {check.measure: value})
        assert row["verdict"] == "fail"
        assert row["reasons"].startswith(check.reason)


def test_the_manual_lists_every_check_as_its_record_has_it():
    rows = [
        f"| `{check.measure}` | {check.meaning} | {check.warns} | {check.fails} | "
        f"{'yes' if check.withholds == 'images' else ''} |"
        for check in CHECKS
    ]
    table = "\n".join(["|---|---|---|---|---|", *rows, "", ""])
    assert table in (REPOSITORY / "docs/outputs.md").read_text(encoding="utf-8"), f"It should read:\n{table}"
