"""Slices that are dropped, repeated or blank."""

import numpy as np
import pytest

from adflow.anatomy.conform import conform
from adflow.anatomy.quality.checks import CHECKS
from adflow.anatomy.quality.evidence import Evidence
from adflow.anatomy.quality.slices import missing_slices
from adflow.imaging import template
from adflow.imaging.image import save_image
from adflow.imaging.resample import resample
from tests import faults
from tests.datasets import demo_head

(CHECK,) = (check for check in CHECKS if check.measure == "missing_slices")


@pytest.fixture(scope="module")
def head():
    return demo_head(2)


@pytest.fixture(scope="module")
def brain(head):
    return resample(template.load_mask(), head.grid, mode="nearest")


def measured(head, brain):
    return missing_slices(Evidence(head, False, brain, tissues=None, warp=None))


@pytest.mark.parametrize(("axis", "plane"), [(0, "sagittal"), (1, "coronal"), (2, "axial")])
@pytest.mark.parametrize(
    ("fault", "count", "verdict"),
    [
        ("dropped", 0, "pass"),
        ("dropped", 1, "warn"),
        ("dropped", 4, "fail"),
        ("repeated", 1, "warn"),
        ("repeated", 3, "fail"),
        ("repeated", 8, "fail"),
        ("blank", 2, "fail"),
    ],
)
def test_one_faulty_slice_warns_and_more_fail(head, brain, axis, plane, fault, count, verdict):
    mask = brain if fault == "blank" else faults.with_slices(brain, brain, axis, **{fault: count})
    value = measured(faults.with_slices(head, brain, axis, **{fault: count}), mask)
    assert CHECK.verdict(value) == verdict
    assert verdict == "pass" or plane in value.detail


@pytest.mark.parametrize("step", [0.8, 1.15])
def test_resampling_by_nearest_neighbour_is_no_fault(head, brain, step):
    kept = np.arange(0, head.grid.shape[1], step).astype(int)
    assert measured(*(image.with_data(image.data[:, kept]) for image in (head, brain))) == 0


def test_stripes_of_interference_in_one_slice_are_no_gap(head, brain):
    striped = head.data.copy()
    striped[..., 40] *= 1 + 0.4 * np.sin(np.arange(head.grid.shape[1]) / 2)
    assert measured(head.with_data(striped), brain) == 0


@pytest.mark.parametrize("axis", range(3))
def test_one_blank_slice_is_filled_in_and_named(head, brain, axis, tmp_path):
    damaged = faults.with_slices(head, brain, axis, blank=1)
    filled, (remark,) = conform(save_image(damaged, tmp_path / "blank.nii"))
    sound, remarks = conform(save_image(head, tmp_path / "sound.nii"))
    blank = damaged.data != head.data
    assert not remarks
    assert "slice is missing" in remark
    assert np.abs(filled.data - sound.data)[blank].mean() < 0.1 * sound.data[blank].mean()
    assert measured(filled, brain) == 0
