"""Scans as users bring them: those that must give the clean result, and those that must not be trusted."""

import numpy as np
import pytest
from scipy.ndimage import binary_dilation, gaussian_filter

from adflow.bids import names
from adflow.bids.derivatives import error_note
from adflow.bids.names import Scan
from adflow.bids.tsv import read_tsv
from adflow.imaging.image import Image
from adflow.imaging.resample import regrid
from tests.datasets import Result, adflow, demo_head, make_dataset
from tests.planted import rigid_motion, shrink
from tests.scoring import correlation, region_ml

SWELLING = np.array([0, -15, 14]), np.diag([32.0, 44, 24]), 2.5
WARPED = names.in_space(names.MNI, names.PREPROC_T1W)


def hard_scans():
    head, random = demo_head(2), np.random.default_rng(0)
    data, (x, y, z) = head.data, np.indices(head.grid.shape) / 50 - 1
    tissue = binary_dilation(gaussian_filter(data, 1) > 150, iterations=2)
    return {
        "clean": head,
        "prone": Image(data, rigid_motion((100, 30, -60), (300, -300, 200)) @ head.affine),
        "biased": head.with_data((data * np.exp(0.4 * x + 0.3 * z - 0.3 * y**2)).astype(np.float32)),
        "mp2rage": head.with_data(
            np.where(tissue, data, random.uniform(0, 1000, data.shape)).astype(np.float32)
        ),
        "ventricles": shrink(head, *SWELLING),
        "t2": head.with_data(np.where(tissue, (900 - data).clip(min=50), 0).astype(np.float32)),
        "flair": head.with_data(
            np.interp(data, [0, 170, 480, 640, 1000], [0, 60, 600, 430, 500]).astype(np.float32)
        ),
        "half": head.crop((slice(0, 45), slice(0, 109), slice(0, 91))),
        "halfzeroed": head.with_data(data * (z < -0.1)),
        "topless": head.crop((slice(0, 91), slice(0, 109), slice(0, 64))),
        "slab": head.crop((slice(0, 91), slice(0, 109), slice(30, 50))),
        "noise": head.with_data(random.rayleigh(100, data.shape).astype(np.float32)),
        "drowned": head.with_data(np.abs(data + random.normal(0, 250, data.shape)).astype(np.float32)),
        "thick": regrid(head, head.grid.with_spacing((2, 2, 4))),
    }


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, images = tmp_path_factory.mktemp("hard"), hard_scans()
    bids = make_dataset(folder / "bids", {f"sub-{name}": image for name, image in images.items()})
    adflow(bids, folder / "out", "participant")
    return {name: Result(bids, folder / "out", Scan(f"sub-{name}")) for name in images}


@pytest.mark.parametrize(("name", "tolerance"), [("prone", 0.01), ("biased", 0.01), ("mp2rage", 0.03)])
def test_the_result_is_that_of_the_clean_scan(results, name, tolerance):
    result, clean = results[name], results["clean"]
    assert result.qc["verdict"] == "pass", result.qc["reasons"]
    for measure in ("gm_ml", "wm_ml"):
        assert float(result.qc[measure]) == pytest.approx(float(clean.qc[measure]), rel=tolerance)
    assert correlation(result.image(WARPED).data, clean.image(WARPED).data) > 0.98


def test_large_ventricles_are_a_finding_and_not_a_fault(results):
    assert results["ventricles"].qc["verdict"] == "pass"
    regions = results["clean"].image(names.REGIONS)
    before = regions.with_data(np.isin(regions.data, (41, 92)) + np.float32(1e-6))
    planted = shrink(before, *SWELLING, order=1).data.sum() / before.data.sum()
    measured = region_ml(results["ventricles"], 41, 92) / region_ml(results["clean"], 41, 92)
    assert planted > 1.8
    assert measured == pytest.approx(planted, rel=0.1)


@pytest.mark.parametrize("name", ["t2", "flair", "half", "halfzeroed", "topless", "slab", "noise", "drowned"])
def test_an_unusable_scan_is_refused_or_fails_and_has_no_prediction(results, name):
    result = results[name]
    if result.path(names.QC).exists():
        assert result.qc["verdict"] == "fail"
        assert [row["predicted"] for row in read_tsv(result.path(names.PREDICTIONS))] == ["n/a"]
    else:
        assert (
            error_note(result.out, result.scan)
            .read_text()
            .startswith(("no whole brain", "it cannot be aligned"))
        )
        assert not result.path(names.PREDICTIONS).exists()


def test_thick_slices_get_maps_but_no_prediction(results):
    result = results["thick"]
    assert result.qc["reasons"].startswith("the slices are too thick")
    assert result.image(WARPED).data.any()
    (row,) = read_tsv(result.path(names.PREDICTIONS))
    assert (row["status"], row["predicted"], row["p_AD"]) == ("failed_qc", "n/a", "n/a")


@pytest.mark.parametrize("name", ["t2", "half", "halfzeroed", "slab", "noise"])
def test_no_image_is_published_from_a_mask_that_may_hold_a_face(results, name):
    out = results[name].out
    assert list(out.glob(f"sub-{name}/anat/*.gz")) == []
    assert "data:image" not in (out / f"sub-{name}.html").read_text().partition("<body")[2]
